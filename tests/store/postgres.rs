//! The PostgreSQL fence, at every isolation level.

use std::{error::Error as _, time::Duration};

use redfence::{Claim, Error, Result, store::postgres};
use tokio::time::{sleep, timeout};
use tokio_postgres::{Client, GenericClient, IsolationLevel, NoTls, error::SqlState};

use crate::{
    RUNTIME,
    conformance::{Session, Store},
    postgres_server::Database,
    reader, refusal, writer,
};

const LEVELS: [(&str, IsolationLevel); 3] = [
    ("read committed", IsolationLevel::ReadCommitted),
    ("repeatable read", IsolationLevel::RepeatableRead),
    ("serializable", IsolationLevel::Serializable),
];

mod read_committed {
    conformance!(super::Postgres<0, false>);
}

mod repeatable_read {
    conformance!(super::Postgres<1, false>);
}

mod serializable {
    conformance!(super::Postgres<2, false>);
}

mod pipelined {
    conformance!(super::Postgres<0, true>);
}

/// `LEVEL` is a place in `LEVELS`. `PIPELINED` uses `query` and `execute` for `transaction`.
struct Postgres<const LEVEL: usize = 0, const PIPELINED: bool = false>(Database);

struct Connection {
    db: Client,
    pipelined: bool,
}

pub async fn connect(database: &Database) -> Client {
    let (client, connection) = tokio_postgres::connect(&database.url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// A database with a fence and the user's number.
async fn prepare() -> (Database, Client) {
    let database = Database::create();
    let mut db = connect(&database).await;
    db.batch_execute("CREATE TABLE data AS SELECT 0::bigint AS value").await.unwrap();
    postgres::install(&mut db).await.unwrap();
    (database, db)
}

async fn number(db: &impl GenericClient, query: &str) -> Result<i64> {
    Ok(db.query_one(query, &[]).await?.get(0))
}

/// Runs `work` as a user would: again after each serialization failure.
fn retried<T>(mut work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    loop {
        match RUNTIME.block_on(work()) {
            Err(error) if postgres::is_retryable(&error) => {}
            other => return other,
        }
    }
}

impl<const LEVEL: usize, const PIPELINED: bool> Store for Postgres<LEVEL, PIPELINED> {
    const ROLLS_BACK: bool = true;

    fn create() -> Self {
        Self(RUNTIME.block_on(prepare()).0)
    }

    fn connect(&self) -> impl Session {
        let db = RUNTIME.block_on(connect(&self.0));
        let set = format!("SET default_transaction_isolation = '{}'", LEVELS[LEVEL].0);
        RUNTIME.block_on(db.batch_execute(&set)).unwrap();
        Connection { db, pipelined: PIPELINED }
    }
}

impl Connection {
    fn update(&mut self, claim: &Claim, sql: &str, value: i64) -> Result<()> {
        let db = &mut self.db;
        let changed = retried(async || {
            if self.pipelined {
                let update = db.prepare(sql).await?;
                return postgres::execute(db, claim.clone(), &update, &[&value]).await;
            }
            postgres::transaction(db, claim.clone(), async |tx| {
                Ok(tx.execute(sql, &[&value]).await?)
            })
            .await
        })?;
        assert_eq!(changed, 1);
        Ok(())
    }
}

impl Session for Connection {
    fn install(&mut self) -> Result<()> {
        RUNTIME.block_on(postgres::install(&mut self.db))
    }

    fn enter(&mut self, claim: Claim) -> Result<()> {
        retried(async || {
            let entered = postgres::enter(&self.db, claim.clone()).await;
            let report = format!("{entered:?}");
            assert!(!report.contains("deadlock"), "{report}");
            entered
        })
    }

    fn read(&mut self, claim: Claim) -> Result<i64> {
        let (db, sql) = (&mut self.db, "SELECT value FROM data");
        retried(async || {
            if self.pipelined {
                let select = db.prepare(sql).await?;
                return Ok(postgres::query(db, claim.clone(), &select, &[]).await?[0].get(0));
            }
            postgres::transaction(db, claim.clone(), async |tx| number(tx, sql).await).await
        })
    }

    fn write(&mut self, claim: Claim, value: i64) -> Result<()> {
        self.update(&claim, "UPDATE data SET value = $1", value)
    }

    fn fail(&mut self, claim: Claim) -> Result<()> {
        self.update(&claim, "UPDATE data SET value = value / $1", 0)
    }

    fn prune(&mut self, idle: Duration) -> Result<u64> {
        retried(async || postgres::prune(&self.db, idle).await)
    }

    fn value(&mut self) -> i64 {
        RUNTIME.block_on(number(&self.db, "SELECT value FROM data")).unwrap()
    }

    fn names(&mut self) -> i64 {
        RUNTIME.block_on(number(&self.db, "SELECT count(*) FROM redfence_marks")).unwrap()
    }

    fn set_format(&mut self, format: i64) {
        let update = "UPDATE redfence_meta SET format = $1";
        RUNTIME.block_on(self.db.execute(update, &[&format])).unwrap();
    }

    fn remove_fence(&mut self) {
        let drop = "DROP FUNCTION redfence_enter, redfence_enter_all, redfence_prune;
                    DROP TABLE redfence_meta, redfence_marks;
                    DROP SEQUENCE redfence_floor";
        RUNTIME.block_on(self.db.batch_execute(drop)).unwrap();
    }
}

/// Returns once some session of `database` waits for a lock.
async fn somebody_waits(database: &Database) {
    let db = connect(database).await;
    let waiting = "SELECT count(*) FROM pg_stat_activity
                   WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let wait = async {
        while number(&db, waiting).await.unwrap() == 0 {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(Duration::from_secs(60), wait).await.expect("nobody waits for a lock");
}

#[tokio::test]
async fn a_successor_sees_the_write_in_flight_or_fails_to_serialize() {
    let (database, mut old) = prepare().await;
    let mut new = connect(&database).await;
    for (round, (name, level)) in (1..).zip(LEVELS) {
        let in_flight = old.transaction().await.unwrap();
        postgres::enter(&in_flight, writer(name, 1)).await.unwrap();
        in_flight.execute("UPDATE data SET value = $1", &[&round]).await.unwrap();

        let tx = new.build_transaction().isolation_level(level).start().await.unwrap();
        let (entered, ()) = tokio::join!(postgres::enter(&tx, writer(name, 2)), async {
            somebody_waits(&database).await;
            in_flight.commit().await.unwrap();
        });
        if matches!(level, IsolationLevel::ReadCommitted) {
            entered.unwrap();
            assert_eq!(number(&tx, "SELECT value FROM data").await.unwrap(), round);
        } else {
            let error = entered.unwrap_err();
            assert!(postgres::is_retryable(&error), "{error}");
            assert!(error.to_string().contains("could not serialize"), "{error}");
            let source: &tokio_postgres::Error = error.source().unwrap().downcast_ref().unwrap();
            assert_eq!(source.code(), Some(&SqlState::T_R_SERIALIZATION_FAILURE));
        }
    }
}

#[tokio::test]
async fn an_old_snapshot_does_not_hide_a_name_that_was_entered_and_pruned() {
    let (database, other) = prepare().await;
    let mut stale = connect(&database).await;
    for (token, (name, level)) in (1..).zip(LEVELS) {
        let tx = stale.build_transaction().isolation_level(level).start().await.unwrap();
        number(&tx, "SELECT value FROM data").await.unwrap();
        postgres::enter(&other, writer(name, token + 1)).await.unwrap();
        assert_eq!(postgres::prune(&other, Duration::ZERO).await.unwrap(), 1);
        assert_eq!(refusal(postgres::enter(&tx, writer(name, token)).await).2, token + 1);
    }
}

#[tokio::test]
async fn an_entry_that_waits_for_a_prune_is_judged_by_the_new_floor() {
    let (database, mut pruner) = prepare().await;
    let stale = connect(&database).await;
    postgres::enter(&pruner, writer("a", 9)).await.unwrap();

    // Holding the row first makes the entry start before the floor rises.
    let tx = pruner.transaction().await.unwrap();
    tx.batch_execute("SELECT FROM redfence_marks FOR UPDATE").await.unwrap();
    let (entered, ()) = tokio::join!(postgres::enter(&stale, writer("a", 8)), async {
        somebody_waits(&database).await;
        assert_eq!(postgres::prune(&tx, Duration::ZERO).await.unwrap(), 1);
        tx.commit().await.unwrap();
    });
    assert_eq!(refusal(entered).2, 9);
}

#[tokio::test]
async fn pruning_passes_over_a_name_in_use_and_never_lowers_the_floor() {
    let (database, mut holder) = prepare().await;
    let pruner = connect(&database).await;
    postgres::enter(&holder, writer("in use", 5)).await.unwrap();
    postgres::enter(&holder, writer("idle", 9)).await.unwrap();

    let tx = holder.transaction().await.unwrap();
    postgres::enter(&tx, writer("in use", 5)).await.unwrap();
    assert_eq!(postgres::prune(&pruner, Duration::ZERO).await.unwrap(), 1);
    tx.commit().await.unwrap();
    // Its own marks count, although the floor is now above them.
    postgres::enter(&holder, writer("in use", 5)).await.unwrap();

    assert_eq!(postgres::prune(&pruner, Duration::ZERO).await.unwrap(), 1);
    assert_eq!(refusal(postgres::enter(&holder, writer("idle", 8)).await).2, 9);
}

#[tokio::test]
async fn a_refusal_that_is_ignored_still_stops_the_transaction() {
    let (_database, mut db) = prepare().await;
    postgres::enter(&db, writer("a", 2)).await.unwrap();
    let tx = db.transaction().await.unwrap();
    tx.batch_execute("UPDATE data SET value = 1").await.unwrap();
    refusal(postgres::enter(&tx, writer("a", 1)).await);
    let _ = tx.commit().await;
    assert_eq!(number(&db, "SELECT value FROM data").await.unwrap(), 0);
}

#[tokio::test]
async fn a_read_whose_entry_was_rolled_back_is_not_returned() {
    let (_database, mut db) = prepare().await;
    let read = postgres::transaction(&mut db, writer("a", 2), async |tx| {
        let value = number(tx, "SELECT value FROM data").await;
        let _swallowed = tx.batch_execute("SELECT 1 / 0").await;
        value
    });
    assert!(matches!(read.await, Err(Error::Store(_))));
    postgres::enter(&db, writer("a", 1)).await.unwrap();
}

#[tokio::test]
async fn a_reader_blocks_nobody_and_is_refused_if_a_writer_overtakes_it() {
    let (database, mut slow) = prepare().await;
    let other = connect(&database).await;
    let read = postgres::transaction(&mut slow, reader("a", 1), async |tx| {
        postgres::enter(&other, reader("a", 2)).await?;
        postgres::enter(&other, writer("a", 3)).await?;
        number(tx, "SELECT value FROM data").await
    });
    assert_eq!(refusal(read.await), ("a".into(), 1, 3));
}

#[tokio::test]
async fn a_fenced_transaction_may_idle_for_a_minute_by_default() {
    let (_database, mut db) = prepare().await;
    let limit = "SELECT setting::bigint FROM pg_settings
                 WHERE name = 'idle_in_transaction_session_timeout'";
    let inside = postgres::transaction(&mut db, writer("a", 1), async |tx| number(tx, limit).await);
    assert_eq!(inside.await.unwrap(), 60_000);
    assert_eq!(number(&db, limit).await.unwrap(), 0);
}

#[tokio::test]
async fn a_holder_paused_in_a_transaction_is_cut_off_and_its_write_undone() {
    let (database, paused) = prepare().await;
    let mut successor = connect(&database).await;
    // One request, so that a slow machine cannot trip the timeout before the pause.
    let begin = "SET idle_in_transaction_session_timeout = '200ms';
                 BEGIN; SELECT redfence_enter('a', 1); UPDATE data SET value = 1";
    paused.batch_execute(begin).await.unwrap();

    let read = postgres::transaction(&mut successor, writer("a", 2), async |tx| {
        number(tx, "SELECT value FROM data").await
    });
    let read = timeout(Duration::from_secs(50), read).await.expect("the session's limit was lost");
    assert_eq!(read.unwrap(), 0);
    paused.batch_execute("COMMIT").await.unwrap_err();
}

#[tokio::test]
async fn a_cancelled_transaction_rolls_back_and_frees_the_name() {
    let (database, mut db) = prepare().await;
    let (wrote, has_written) = tokio::sync::oneshot::channel();
    let work = postgres::transaction(&mut db, writer("a", 2), async |tx| {
        tx.batch_execute("UPDATE data SET value = 1").await?;
        wrote.send(()).unwrap();
        std::future::pending::<Result<()>>().await
    });
    tokio::select! {
        ended = work => panic!("{ended:?}"),
        _ = has_written => {}
    }
    postgres::enter(&connect(&database).await, writer("a", 1)).await.unwrap();
    assert_eq!(number(&db, "SELECT value FROM data").await.unwrap(), 0);
}

/// The driver sends a request at its first poll, so a write that lands needed no reply before it.
#[tokio::test]
async fn a_single_statement_is_sent_whole_at_the_first_poll() {
    let (_database, mut db) = prepare().await;
    let update = db.prepare("UPDATE data SET value = $1").await.unwrap();
    for (token, value) in [(2, 7_i64), (1, 8)] {
        let params: &[&(dyn tokio_postgres::types::ToSql + Sync)] = &[&value];
        let write = postgres::execute(&mut db, writer("a", token), &update, params);
        assert!(futures::FutureExt::now_or_never(write).is_none());
        assert_eq!(number(&db, "SELECT value FROM data").await.unwrap(), 7);
    }
}

#[tokio::test]
async fn a_fenced_transaction_can_be_spawned() {
    let (_database, mut db) = prepare().await;
    let task = tokio::spawn(async move {
        postgres::transaction(&mut db, writer("a", 1), async |tx| {
            Ok::<_, Error>(tx.execute("UPDATE data SET value = 1", &[]).await?)
        })
        .await
    });
    assert_eq!(task.await.unwrap().unwrap(), 1);
}
