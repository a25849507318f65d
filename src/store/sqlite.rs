//! The fence for SQLite, on a [`rusqlite`] connection.
//!
//! ```
//! use redfence::{Claim, Result, store::sqlite};
//! use rusqlite::Connection;
//!
//! /// Takes one item, if there is one. Pass `&guard` as the claim.
//! fn buy(db: &mut Connection, claim: impl Into<Claim>) -> Result<bool> {
//!     sqlite::transaction(db, claim, |tx| {
//!         let left: i64 = tx.query_row("SELECT items FROM stock", [], |row| row.get(0))?;
//!         if left > 0 {
//!             tx.execute("UPDATE stock SET items = ?1", [left - 1])?;
//!         }
//!         Ok(left > 0)
//!     })
//! }
//! ```
//!
//! Every function here blocks, as `rusqlite` does. SQLite has one writer at a time, so a holder
//! that pauses inside a transaction makes all others fail with `SQLITE_BUSY` until it wakes or dies.

use std::time::{Duration, SystemTime};

pub use rusqlite;
use rusqlite::{
    Connection, OptionalExtension, Transaction, TransactionBehavior, TransactionState, params,
};

use super::{FORMAT, check_format, checked, micros, stale};
use crate::{Access, Claim, Error, Result, StoreError};

// Names are blobs, because SQLite's handling of text with NUL in it is undefined.
const TABLES: &str = "
    CREATE TABLE redfence_meta (format INTEGER NOT NULL, floor INTEGER NOT NULL);
    CREATE TABLE redfence_marks (
        name BLOB PRIMARY KEY,
        writer INTEGER NOT NULL,
        highest INTEGER NOT NULL,
        entered_us INTEGER NOT NULL
    ) WITHOUT ROWID;";

/// Creates the fence's two tables, unless they are there. Call it at every start.
pub fn install(db: &Connection) -> Result<()> {
    atomically(db, || {
        if !is_installed(db)? {
            db.execute_batch(TABLES)?;
            db.execute("INSERT INTO redfence_meta VALUES (?1, 0)", [FORMAT])?;
        }
        floor(db).map(drop)
    })
}

/// Runs `work` in a fenced transaction, and commits if it returns `Ok`.
///
/// What `work` returns was read behind the fence, so a later fenced transaction of the same holder
/// may write based on it. A reader cannot write, and does not keep other readers waiting.
pub fn transaction<T, E: From<Error>>(
    db: &mut Connection,
    claim: impl Into<Claim>,
    work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
) -> Result<T, E> {
    let claim = checked(claim.into())?;
    if claim.access == Access::Shared {
        enter_claim(db, &claim)?;
        let value = read_only(db, work)?;
        // A later writer may have come in since the first entry.
        enter_claim(db, &claim)?;
        return Ok(value);
    }
    let tx = begin(db, TransactionBehavior::Immediate)?;
    raise_marks(&tx, &claim)?;
    let value = work(&tx)?;
    tx.commit().map_err(Error::from)?;
    Ok(value)
}

/// Enters the fence in a transaction of your own, or outside any.
///
/// Call it before the first read, and in every transaction that writes. An entry is undone with its
/// transaction, and dropping a [`Transaction`] rolls it back: commit even one that only read, or
/// forget what it read. On an error, drop the transaction. [`transaction`] does all this for you.
pub fn enter(db: &Connection, claim: impl Into<Claim>) -> Result<()> {
    enter_claim(db, &checked(claim.into())?)
}

/// Forgets the names that nobody has entered for `idle`, and returns how many there were.
///
/// A stale token is still refused afterwards. So may be a live one that is older than `idle`,
/// unless its holder keeps entering: choose a span well above the longest hold.
pub fn prune(db: &Connection, idle: Duration) -> Result<u64> {
    // A mark from the future stays: in the floor, it would refuse every new name.
    const IDLE: &str = "FROM redfence_marks WHERE max(entered_us, highest) <= ?1";
    let cutoff_us = now_us() - micros(idle);
    atomically(db, || {
        lock_fence(db)?;
        let highest = format!("SELECT coalesce(max(highest), 0) {IDLE}");
        let raise = format!("UPDATE redfence_meta SET floor = max(floor, ({highest}))");
        db.execute(&raise, [cutoff_us])?;
        Ok(db.execute(&format!("DELETE {IDLE}"), [cutoff_us])? as u64)
    })
}

fn enter_claim(db: &Connection, claim: &Claim) -> Result<()> {
    atomically(db, || raise_marks(db, claim))
}

/// Judges every name before it raises any, so that a refusal leaves nothing to undo.
fn raise_marks(db: &Connection, claim: &Claim) -> Result<()> {
    let floor = lock_fence(db)?;
    let token = claim.token.get();
    let mut read =
        db.prepare_cached("SELECT writer, highest FROM redfence_marks WHERE name = ?1")?;
    let mut raised = Vec::with_capacity(claim.names.len());
    for (index, name) in claim.names.iter().enumerate() {
        let marks = read.query_row([name.as_bytes()], |row| row.try_into()).optional()?;
        let (writer, highest): (i64, i64) = marks.unwrap_or((floor, floor));
        let (seen, writer) = match claim.access {
            Access::Exclusive => (highest, token),
            Access::Shared => (writer, writer),
        };
        if token < seen {
            return Err(stale(claim, index, seen));
        }
        raised.push((name, writer, highest.max(token)));
    }

    let mut write = db.prepare_cached("REPLACE INTO redfence_marks VALUES (?1, ?2, ?3, ?4)")?;
    let entered_us = now_us();
    for (name, writer, highest) in raised {
        write.execute(params![name.as_bytes(), writer, highest, entered_us])?;
    }
    Ok(())
}

/// Takes the database's write lock, and returns the floor.
fn lock_fence(db: &Connection) -> Result<i64> {
    // A deferred transaction waits for the lock only if it writes before it reads.
    let lock = db.prepare_cached("UPDATE redfence_meta SET floor = floor WHERE 0");
    match lock.and_then(|mut lock| lock.execute([])) {
        Ok(_) => floor(db),
        Err(_) if matches!(is_installed(db), Ok(false)) => Err(Error::Config(
            "the database has no fence: call `redfence::store::sqlite::install`".into(),
        )),
        Err(error) => Err(error.into()),
    }
}

fn floor(db: &Connection) -> Result<i64> {
    let mut read = db.prepare_cached("SELECT format, floor FROM redfence_meta")?;
    let (format, floor) = read.query_row([], |row| row.try_into())?;
    check_format(format)?;
    Ok(floor)
}

fn is_installed(db: &Connection) -> Result<bool> {
    // `table_exists` answers from a cached schema, which misses another connection's install.
    Ok(db.prepare("SELECT 1 FROM sqlite_schema WHERE name = 'redfence_meta'")?.exists([])?)
}

fn read_only<T, E: From<Error>>(
    db: &Connection,
    work: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
) -> Result<T, E> {
    let tx = begin(db, TransactionBehavior::Deferred)?;
    let value = work(&tx)?;
    if tx.transaction_state(None::<&str>).map_err(Error::from)? == TransactionState::Write {
        return Err(Error::Invalid("a reader cannot write: take the write lock".into()).into());
    }
    Ok(value)
}

/// Runs `work` in the caller's transaction, or else in one of its own.
fn atomically<T>(db: &Connection, work: impl FnOnce() -> Result<T>) -> Result<T> {
    if !db.is_autocommit() {
        return work();
    }
    let tx = begin(db, TransactionBehavior::Immediate)?;
    let value = work()?;
    tx.commit()?;
    Ok(value)
}

fn begin(db: &Connection, behavior: TransactionBehavior) -> Result<Transaction<'_>> {
    Ok(Transaction::new_unchecked(db, behavior)?)
}

/// The wall clock decides only when a name is pruned, never whether a token passes.
fn now_us() -> i64 {
    micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Store(StoreError::new(error))
    }
}
