//! The locks that are measured.

use std::time::Duration;

use redfence::{Client, Config, Guard, Owner};
use serde::{Deserialize, Serialize};

use crate::load::{Load, Locker, Outcome, work};

/// Which lock a worker uses, and on which nodes.
#[derive(Clone, Serialize, Deserialize)]
pub struct System {
    pub kind: Kind,
    pub urls: Vec<String>,
    pub ca_file: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Rslock,
    Mutex,
    /// A mutex whose guard is dropped, so that the release is not awaited.
    Dropped,
    Fair,
    Read,
    Semaphore,
    Multi,
    Striped,
    Reentrant,
}

impl System {
    pub fn new(kind: Kind, urls: Vec<String>) -> Self {
        Self { kind, urls, ca_file: None }
    }

    pub async fn work(self, load: &Load) -> Outcome<()> {
        if self.kind == Kind::Rslock {
            return work(vec![Rslock(rslock::LockManager::new(self.urls)); load.tasks], load).await;
        }
        let config = self.ca_file.iter().fold(Config::new(&self.urls)?, Config::tls_ca_file);
        let client = Client::connect(config).await?;
        let locker = |_| Redfence { client: client.clone(), kind: self.kind, owner: Owner::new() };
        work((0..load.tasks).map(locker).collect(), load).await?;
        client.shutdown().await;
        Ok(())
    }
}

#[derive(Clone)]
struct Redfence {
    client: Client,
    kind: Kind,
    owner: Owner,
}

impl Locker for Redfence {
    type Guard = Guard;

    async fn lock(&mut self, name: &str) -> Outcome<Guard> {
        let client = &self.client;
        let lock = match self.kind {
            Kind::Rslock | Kind::Mutex | Kind::Dropped => client.mutex(name),
            Kind::Fair => client.fair_mutex(name),
            Kind::Read => client.rw_lock(name).read(),
            Kind::Semaphore => client.semaphore(name, 8),
            Kind::Multi => client.multi([format!("{name}:from"), format!("{name}:to")]),
            Kind::Striped => client.striped("bench").get(name),
            Kind::Reentrant => client.reentrant(name, &self.owner),
        };
        Ok(lock.lock().await?)
    }

    async fn unlock(&mut self, guard: Guard) -> Outcome<()> {
        if self.kind != Kind::Dropped {
            guard.release().await?;
        }
        Ok(())
    }
}

/// rslock with its default retries, and the same lease.
#[derive(Clone)]
struct Rslock(rslock::LockManager);

impl Locker for Rslock {
    type Guard = rslock::Lock;

    async fn lock(&mut self, name: &str) -> Outcome<rslock::Lock> {
        Ok(self.0.acquire_no_guard(name.as_bytes(), Duration::from_secs(30)).await?)
    }

    async fn unlock(&mut self, guard: rslock::Lock) -> Outcome<()> {
        self.0.unlock(&guard).await;
        Ok(())
    }
}
