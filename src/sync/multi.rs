//! Several names at once. Every node orders waiters by the same tickets, and a later ticket gives
//! way to an earlier one, so multi-locks cannot deadlock each other.

use std::collections::BTreeSet;

use super::Lock;
use crate::{Client, limits, protocol::terms::Terms};

impl Client {
    /// An exclusive lock on all of `names` or none, under one token. Their order does not matter,
    /// and a name that is given twice counts once.
    ///
    /// Cancelling a wait releases the names that had been granted: see [`Lock`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = redfence::testing::LocalCluster::start(3).await?;
    /// # let client = cluster.client().await?;
    /// let guard = client.multi(["account:7", "account:3"]).lock().await?;
    /// assert_eq!(guard.claim().names, ["account:3", "account:7"]);
    /// assert!(client.mutex("account:3").try_lock().await.is_err());
    /// # Ok(()) }
    /// ```
    pub fn multi(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Lock {
        let mut distinct = BTreeSet::new();
        // One name past the limit is enough to be refused.
        for name in names {
            distinct.insert(name.into());
            if distinct.len() > limits::MULTI_NAMES {
                break;
            }
        }
        Lock::new(self, distinct.into_iter().collect(), Terms::default())
    }
}
