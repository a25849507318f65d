//! The fence for PostgreSQL, on a [`tokio_postgres`] client.
//!
//! ```
//! use redfence::{Claim, Result, store::postgres};
//! use tokio_postgres::Client;
//!
//! /// Takes one item, if there is one. Pass `&guard` as the claim.
//! async fn buy(db: &mut Client, claim: impl Into<Claim>) -> Result<bool> {
//!     postgres::transaction(db, claim, async |tx| {
//!         let left: i64 = tx.query_one("SELECT items FROM stock", &[]).await?.get(0);
//!         if left > 0 {
//!             tx.execute("UPDATE stock SET items = $1", &[&(left - 1)]).await?;
//!         }
//!         Ok(left > 0)
//!     })
//!     .await
//! }
//! ```
//!
//! The fence is right at every isolation level. Above `READ COMMITTED`, one of two overlapping
//! transactions on a name fails to serialize: see [`is_retryable`].
//!
//! An entry locks its name's row until the transaction ends. So that a paused holder cannot keep
//! its successor waiting for ever, the entry sets `idle_in_transaction_session_timeout` to 60 s
//! for that transaction, unless the session has a value of its own.
//!
//! # Cancel safety
//!
//! Work that was already sent may still commit, and then it was checked. Other work rolls back.

use std::{mem, time::Duration};

use futures::join;
pub use tokio_postgres;
use tokio_postgres::{
    Client, GenericClient, IsolationLevel, Row, Statement, Transaction,
    error::SqlState,
    types::{ToSql, Type},
};

use super::{check_format, checked, micros, stale};
use crate::{Access, Claim, Error, Result, StoreError};

/// The SQL that [`install`] runs, for a migration tool.
pub const SCHEMA: &str = include_str!("postgres.sql");

/// Creates the fence's tables and functions, unless they are there. Call it at every start.
///
/// They go into the current schema, and are found through `search_path`.
pub async fn install(db: &mut Client) -> Result<()> {
    let tx = db.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await?;
    tx.batch_execute(SCHEMA).await?;
    check_format(tx.query_typed_one("SELECT format FROM redfence_meta", &[]).await?.try_get(0)?)?;
    Ok(tx.commit().await?)
}

/// Runs `work` in a fenced transaction, and commits if it returns `Ok`. The fence costs one round
/// trip.
///
/// What `work` returns was read behind the fence, so a later fenced transaction of the same holder
/// may write based on it. A reader cannot write, and does not keep other readers waiting.
pub async fn transaction<T, E: From<Error>>(
    db: &mut Client,
    claim: impl Into<Claim>,
    work: impl AsyncFnOnce(&Transaction<'_>) -> Result<T, E>,
) -> Result<T, E> {
    let claim = checked(claim.into())?;
    let tx = begin(db, &claim).await?;
    let value = work(&tx).await?;
    commit(tx, &claim).await?;
    Ok(value)
}

/// Runs one statement in a fenced transaction of its own, and returns how many rows it changed.
/// The fence costs no round trip. A reader cannot write.
pub async fn execute(
    db: &mut Client,
    claim: impl Into<Claim>,
    statement: &Statement,
    params: &[&(dyn ToSql + Sync)],
) -> Result<u64> {
    pipelined(db, &checked(claim.into())?, db.execute(statement, params)).await
}

/// Like [`execute`], but returns the statement's rows.
pub async fn query(
    db: &mut Client,
    claim: impl Into<Claim>,
    statement: &Statement,
    params: &[&(dyn ToSql + Sync)],
) -> Result<Vec<Row>> {
    pipelined(db, &checked(claim.into())?, db.query(statement, params)).await
}

/// Enters the fence in a transaction of your own, or outside any, in one round trip.
///
/// Call it before the first read, and in every transaction that writes. A refusal aborts the
/// transaction. An entry is undone with its transaction, and dropping a [`Transaction`] rolls it
/// back: commit even one that only read, or forget what it read. [`transaction`] does all this for
/// you.
pub async fn enter(db: &impl GenericClient, claim: impl Into<Claim>) -> Result<()> {
    raise_marks(db.client(), &checked(claim.into())?).await
}

/// Forgets the names that nobody has entered for `idle`, and returns how many there were.
///
/// A stale token is still refused afterwards. So may be a live one that is older than `idle`,
/// unless its holder keeps entering: choose a span well above the longest hold.
pub async fn prune(db: &impl GenericClient, idle: Duration) -> Result<u64> {
    let call = "SELECT redfence_prune($1 * interval '1 microsecond')";
    let row = db.query_typed_one(call, &[(&micros(idle), Type::INT8)]).await.map_err(explain)?;
    Ok(row.try_get::<_, i64>(0)?.unsigned_abs())
}

/// Whether `error` is a serialization failure or a deadlock, after which the same holder may run
/// its transaction again.
pub fn is_retryable(error: &Error) -> bool {
    let Error::Store(error) = error else { return false };
    matches!(
        error.downcast_ref().and_then(tokio_postgres::Error::code),
        Some(&SqlState::T_R_SERIALIZATION_FAILURE | &SqlState::T_R_DEADLOCK_DETECTED)
    )
}

async fn begin<'a>(db: &'a mut Client, claim: &Claim) -> Result<Transaction<'a>> {
    if claim.access == Access::Shared {
        enter_alone(db, claim).await?;
        return Ok(db.build_transaction().read_only(true).start().await?);
    }
    let tx = db.transaction().await?;
    raise_marks(tx.client(), claim).await?;
    Ok(tx)
}

async fn commit(tx: Transaction<'_>, claim: &Claim) -> Result<()> {
    let db = tx.client();
    // After an error that the caller swallowed, a bare COMMIT rolls back and reports success.
    let commit = db.batch_execute("SELECT; COMMIT");
    let (committed, still_fenced) = join!(commit, async {
        match claim.access {
            Access::Exclusive => Ok(()),
            // A reader held no row, so a later writer may have come in since its first entry.
            Access::Shared => enter_alone(db, claim).await,
        }
    });
    committed?;
    // It owns no memory, and its drop would send a needless ROLLBACK.
    mem::forget(tx);
    still_fenced
}

/// Commits an entry at `READ COMMITTED`, where readers cannot make each other fail.
async fn enter_alone(db: &Client, claim: &Claim) -> Result<()> {
    let (begun, entered, committed) = join!(
        db.batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED"),
        raise_marks(db, claim),
        db.batch_execute("COMMIT"),
    );
    begun?;
    entered?;
    Ok(committed?)
}

/// Sends a whole fenced transaction before any reply is read.
///
/// The driver queues a request when it is first polled, and `join!` polls in order. That holds for
/// `request` only if its statement is prepared. The callers' `&mut Client` keeps other requests out.
async fn pipelined<T>(
    db: &Client,
    claim: &Claim,
    request: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    let restrict = async {
        match claim.access {
            Access::Exclusive => Ok(()),
            Access::Shared => db.batch_execute("SET TRANSACTION READ ONLY").await,
        }
    };
    let (begun, entered, restricted, reply, committed) = join!(
        db.batch_execute("BEGIN"),
        raise_marks(db, claim),
        restrict,
        request,
        db.batch_execute("COMMIT"),
    );
    begun?;
    entered?;
    restricted?;
    let reply = reply?;
    committed?;
    Ok(reply)
}

async fn raise_marks(db: &Client, claim: &Claim) -> Result<()> {
    let names: Vec<_> = claim.names.iter().map(String::as_bytes).collect();
    let params: [(&(dyn ToSql + Sync), _); 3] = [
        (&names, Type::BYTEA_ARRAY),
        (&claim.token.get(), Type::INT8),
        (&(claim.access == Access::Shared), Type::BOOL),
    ];
    match db.query_typed("SELECT redfence_enter_all($1, $2, $3)", &params).await {
        Ok(_) => Ok(()),
        Err(error) => Err(refusal(&error, claim).unwrap_or_else(|| explain(error))),
    }
}

fn refusal(error: &tokio_postgres::Error, claim: &Claim) -> Option<Error> {
    let error = error.as_db_error().filter(|error| error.code().code() == "RF001")?;
    let (index, seen) = error.detail()?.split_once(' ')?;
    Some(stale(claim, index.parse().ok()?, seen.parse().ok()?))
}

/// The error of a call to one of the fence's functions.
fn explain(error: tokio_postgres::Error) -> Error {
    if error.code() == Some(&SqlState::UNDEFINED_FUNCTION) {
        return Error::Config(
            "there is no fence on the search_path: call `redfence::store::postgres::install`"
                .into(),
        );
    }
    error.into()
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Store(StoreError::new(error))
    }
}
