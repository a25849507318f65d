//! One holder at a time.

use super::Lock;
use crate::{Client, protocol::terms::Terms};

impl Client {
    /// An exclusive lock. Clients get it in the order in which they asked, but the tasks of one
    /// client may pass it among themselves for a few milliseconds first.
    ///
    /// Cancelling a wait leaves nothing behind: see [`Lock`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = redfence::testing::LocalCluster::start(3).await?;
    /// # let client = cluster.client().await?;
    /// let guard = client.mutex("coupon:12345").lock().await?;
    /// assert!(client.mutex("coupon:12345").try_lock().await.is_err());
    /// guard.release().await?;
    /// # Ok(()) }
    /// ```
    pub fn mutex(&self, name: impl Into<String>) -> Lock {
        Lock::new(self, vec![name.into()], Terms::default())
    }

    /// An exclusive lock that goes strictly by order of arrival, across tasks and processes. It is
    /// the same lock as the [`mutex`](Self::mutex) of its name.
    ///
    /// Cancelling a wait gives up the place in the queue: see [`Lock`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = redfence::testing::LocalCluster::start(3).await?;
    /// # let client = cluster.client().await?;
    /// let first = client.fair_mutex("printer").lock().await?.token();
    /// let second = client.fair_mutex("printer").lock().await?.token();
    /// assert!(first < second);
    /// # Ok(()) }
    /// ```
    pub fn fair_mutex(&self, name: impl Into<String>) -> Lock {
        Lock::new(self, vec![name.into()], Terms { fair: true, ..Terms::default() })
    }
}
