//! Coupons in SQLite.
//!
//! SQLite has one writer, so one thread owns the connection. It commits together whichever steps
//! are waiting, each of a different request, and answers them after the commit.

use std::{
    iter,
    sync::mpsc,
    thread::{self, JoinHandle},
};

use redfence::{
    Claim, Error, Result,
    store::sqlite::{self as fence, rusqlite::Connection},
};
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::coupons::{COUNT, Counts, Coupons, ISSUE, READ, TABLES, WRITES};
use crate::cli::exit;

/// Runs in a transaction, and returns what to do once that has ended.
type Step = Box<dyn FnOnce(&Connection) -> Answer + Send>;
type Answer = Box<dyn FnOnce(Result<()>)>;

pub struct Sqlite {
    steps: mpsc::Sender<Step>,
    writer: JoinHandle<()>,
    _directory: TempDir,
}

impl Sqlite {
    pub fn create(coupons: i64) -> exit::Result<Self> {
        let directory = TempDir::with_prefix("redfence-demo-")?;
        let db = set_up(&directory, coupons)?;
        let (steps, waiting) = mpsc::channel();
        let writer = thread::spawn(move || write(&db, &waiting));
        Ok(Self { steps, writer, _directory: directory })
    }

    async fn step<T: Send + 'static>(
        &self,
        claim: Option<Claim>,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let _ = self.steps.send(Box::new(move |db| {
            let entered = claim.map_or(Ok(()), |claim| fence::enter(db, claim));
            let result = entered.and_then(|()| work(db));
            Box::new(move |committed| drop(answer.send(committed.and(result))))
        }));
        answered
            .await
            .unwrap_or_else(|_| Err(Error::Config("SQLite cannot begin a transaction".into())))
    }
}

fn set_up(directory: &TempDir, coupons: i64) -> Result<Connection> {
    let db = Connection::open(directory.path().join("coupons.db"))?;
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
    db.execute_batch(TABLES)?;
    db.execute(ISSUE, [coupons])?;
    fence::install(&db)?;
    Ok(db)
}

fn write(db: &Connection, waiting: &mpsc::Receiver<Step>) {
    while let Ok(first) = waiting.recv() {
        let Ok(transaction) = db.unchecked_transaction() else { continue };
        let steps = iter::once(first).chain(waiting.try_iter());
        let answers: Vec<_> = steps.map(|step| step(&transaction)).collect();
        let committed = transaction.commit().map_err(Error::from);
        answers.into_iter().for_each(|answer| answer(committed.clone()));
    }
}

impl Coupons for Sqlite {
    const NAME: &str = "SQLite";
    const TASKS: u16 = 512;

    async fn is_used(&self, coupon: i64, claim: Option<Claim>) -> Result<bool> {
        self.step(claim, move |db| {
            Ok(db.prepare_cached(READ)?.query_one([coupon], |row| row.get(0))?)
        })
        .await
    }

    async fn redeem(&self, coupon: i64, claim: Option<Claim>) -> Result<()> {
        self.step(claim, move |db| {
            for write in WRITES {
                db.prepare_cached(write)?.execute([coupon])?;
            }
            Ok(())
        })
        .await
    }

    async fn count(&self) -> Result<Counts> {
        let count = self.step(None, |db| Ok(db.query_one(COUNT, [], |row| row.try_into())?));
        let (coupons, redeemed, double_redemptions) = count.await?;
        Ok(Counts { coupons, redeemed, double_redemptions })
    }

    async fn remove(self) -> Result<()> {
        drop(self.steps);
        let _ = self.writer.join();
        Ok(())
    }
}
