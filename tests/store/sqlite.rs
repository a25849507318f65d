//! The SQLite fence.

use std::{error::Error as _, time::Duration};

use redfence::{Claim, Error, Result, store::sqlite};
use rusqlite::{Connection, ErrorCode};
use tempfile::TempDir;

use crate::{
    conformance::{Session, Store},
    reader, refusal, writer,
};

conformance!(Sqlite);

struct Sqlite(TempDir);

impl Sqlite {
    fn open(&self) -> Connection {
        let db = Connection::open(self.0.path().join("test.db")).unwrap();
        db.busy_timeout(Duration::from_secs(60)).unwrap();
        db.pragma_update(None, "synchronous", "OFF").unwrap();
        db
    }
}

impl Store for Sqlite {
    const ROLLS_BACK: bool = true;

    fn create() -> Self {
        let store = Self(TempDir::new().unwrap());
        let db = store.open();
        db.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE data AS SELECT 0 AS value")
            .unwrap();
        sqlite::install(&db).unwrap();
        store
    }

    fn connect(&self) -> impl Session {
        self.open()
    }
}

fn number(db: &Connection, query: &str) -> Result<i64> {
    Ok(db.query_row(query, [], |row| row.get(0))?)
}

impl Session for Connection {
    fn install(&mut self) -> Result<()> {
        sqlite::install(self)
    }

    fn enter(&mut self, claim: Claim) -> Result<()> {
        sqlite::enter(self, claim)
    }

    fn read(&mut self, claim: Claim) -> Result<i64> {
        sqlite::transaction(self, claim, |tx| number(tx, "SELECT value FROM data"))
    }

    fn write(&mut self, claim: Claim, value: i64) -> Result<()> {
        sqlite::transaction(self, claim, |tx| {
            tx.execute("UPDATE data SET value = ?1", [value])?;
            Ok(())
        })
    }

    fn fail(&mut self, claim: Claim) -> Result<()> {
        sqlite::transaction(self, claim, |tx| {
            Ok(tx.execute_batch("UPDATE data SET value = -1; DELETE FROM nowhere")?)
        })
    }

    fn prune(&mut self, idle: Duration) -> Result<u64> {
        sqlite::prune(self, idle)
    }

    fn value(&mut self) -> i64 {
        number(self, "SELECT value FROM data").unwrap()
    }

    fn names(&mut self) -> i64 {
        number(self, "SELECT count(*) FROM redfence_marks").unwrap()
    }

    fn set_format(&mut self, format: i64) {
        self.execute("UPDATE redfence_meta SET format = ?1", [format]).unwrap();
    }

    fn remove_fence(&mut self) {
        self.execute_batch("DROP TABLE redfence_meta; DROP TABLE redfence_marks").unwrap();
    }
}

#[test]
fn an_entry_shares_the_fate_of_the_callers_transaction() {
    let store = Sqlite::create();
    let mut db = store.open();
    let tx = db.transaction().unwrap();
    sqlite::enter(&tx, writer("a", 9)).unwrap();
    tx.rollback().unwrap();

    let tx = db.transaction().unwrap();
    sqlite::enter(&tx, writer("a", 5)).unwrap();
    tx.commit().unwrap();
    assert_eq!(refusal(db.enter(writer("a", 4))).2, 5);
}

#[test]
fn a_holder_paused_in_a_transaction_makes_its_successor_busy() {
    let store = Sqlite::create();
    let (mut paused, mut successor) = (store.open(), store.open());
    successor.busy_timeout(Duration::ZERO).unwrap();
    let tx = paused.transaction().unwrap();
    sqlite::enter(&tx, writer("a", 1)).unwrap();

    let error = successor.read(writer("a", 2)).unwrap_err();
    let source: &rusqlite::Error = error.source().unwrap().downcast_ref().unwrap();
    assert_eq!(source.sqlite_error_code(), Some(ErrorCode::DatabaseBusy));

    tx.execute("UPDATE data SET value = 1", []).unwrap();
    tx.commit().unwrap();
    assert_eq!(successor.read(writer("a", 2)).unwrap(), 1);
}

#[test]
fn a_reader_blocks_nobody_and_is_refused_if_a_writer_overtakes_it() {
    let store = Sqlite::create();
    let (mut slow, mut other) = (store.open(), store.open());
    let read = sqlite::transaction(&mut slow, reader("a", 1), |tx| {
        other.read(reader("a", 2))?;
        other.write(writer("a", 3), 7)?;
        number(tx, "SELECT value FROM data")
    });
    assert_eq!(refusal(read), ("a".into(), 1, 3));
}

#[test]
fn a_format_raised_by_another_process_stops_entries() {
    let store = Sqlite::create();
    let mut db = store.open();
    db.enter(writer("a", 1)).unwrap();
    store.open().set_format(2);
    assert!(matches!(db.enter(writer("a", 1)), Err(Error::Config(_))));
}
