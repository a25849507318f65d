//! What the examples share: a cluster of their own, and a fenced SQLite database.
#![allow(dead_code, reason = "no example uses all of it")]

use std::{
    env,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use redfence::{Client, Config, Guard, store::sqlite, testing::LocalCluster};
use rusqlite::{Connection, Transaction};
use tempfile::TempDir;
use tokio::{process::Command, task};

/// Five Redis servers and a database, all gone when this is dropped.
pub struct Stage {
    pub client: Client,
    pub db: Database,
    pub cluster: LocalCluster,
    dir: TempDir,
}

impl Stage {
    /// Starts the servers, and creates the database from `schema`.
    pub async fn start(schema: &str) -> Result<Self> {
        let cluster = LocalCluster::start(5).await?;
        let dir = TempDir::new()?;
        let db = Database::open(&dir.path().join("example.db"))?;
        db.0.lock().unwrap().execute_batch(schema)?;
        Ok(Self { client: cluster.client().await?, db, cluster, dir })
    }

    /// This program again, as another process that can [`join`] the stage.
    pub fn child(&self) -> Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        command.env("REDFENCE_NODES", self.cluster.urls().join(","));
        command.env("EXAMPLE_DATABASE", self.dir.path().join("example.db"));
        command.kill_on_drop(true);
        Ok(command)
    }
}

/// The parent's cluster and database, if this process was started by [`Stage::child`].
pub async fn join() -> Result<Option<(Client, Database)>> {
    let Some(path) = env::var_os("EXAMPLE_DATABASE") else { return Ok(None) };
    Ok(Some((Client::connect(Config::from_env()?).await?, Database::open(path.as_ref())?)))
}

/// One SQLite connection, which tasks share. SQLite blocks, so calls leave the async threads free
/// to renew leases.
#[derive(Clone)]
pub struct Database(Arc<Mutex<Connection>>);

impl Database {
    fn open(path: &Path) -> Result<Self> {
        let db = Connection::open(path)?;
        db.busy_timeout(Duration::from_secs(60))?;
        db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
        sqlite::install(&db)?;
        Ok(Self(Arc::new(Mutex::new(db))))
    }

    /// Runs `work` in a transaction behind the fence.
    pub fn fenced<T>(
        &self,
        guard: &Guard,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T>,
    ) -> redfence::Result<T> {
        self.with(|db| sqlite::transaction(db, guard, |tx| Ok(work(tx)?)))
    }

    /// Runs `work` in a transaction that goes around the fence.
    pub fn unfenced<T>(
        &self,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T>,
    ) -> redfence::Result<T> {
        self.with(|db| {
            let tx = db.transaction()?;
            let value = work(&tx)?;
            tx.commit()?;
            Ok(value)
        })
    }

    /// The one number that `query` selects.
    pub fn number(&self, query: &str) -> redfence::Result<i64> {
        self.unfenced(|tx| tx.query_row(query, [], |row| row.get(0)))
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> T) -> T {
        task::block_in_place(|| work(&mut self.0.lock().unwrap()))
    }
}
