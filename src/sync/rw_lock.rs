//! Many readers, or one writer.

use super::Lock;
use crate::{Client, protocol::terms::Mode};

/// A read-write lock, from [`Client::rw_lock`].
#[derive(Clone, Debug)]
pub struct RwLock(Lock);

impl Client {
    /// A lock for many readers or one writer. Readers that come after a waiting writer queue behind
    /// it. Its write side is the [`mutex`](Self::mutex) of the same name.
    ///
    /// Cancelling a wait lets in those who queued behind it: see [`Lock`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = redfence::testing::LocalCluster::start(3).await?;
    /// # let client = cluster.client().await?;
    /// let prices = client.rw_lock("prices");
    /// let mut guard = prices.write().lock().await?;
    /// guard.downgrade()?;
    /// let _another_reader = prices.read().lock().await?;
    /// assert!(prices.write().try_lock().await.is_err());
    /// # Ok(()) }
    /// ```
    pub fn rw_lock(&self, name: impl Into<String>) -> RwLock {
        RwLock(self.mutex(name))
    }
}

impl RwLock {
    /// The side that readers share.
    pub fn read(&self) -> Lock {
        self.0.clone().with(|terms| terms.mode = Mode::Shared)
    }

    /// The exclusive side.
    pub fn write(&self) -> Lock {
        self.0.clone()
    }
}
