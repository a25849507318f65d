//! Up to N holders. A majority of per-node counts would admit too many, so each permit is an
//! exclusive lock of its own, on which a quorum must agree.

use super::Lock;
use crate::{
    Client, limits,
    protocol::terms::{Mode, check_count},
};

impl Client {
    /// A lock that up to `permits` holders have at once. Each guard is one permit, with a
    /// [fence name](crate::Guard::fence_name) of its own. A client that gives another number than
    /// the present holders gets [`Error::CountMismatch`](crate::Error::CountMismatch).
    ///
    /// Cancelling a wait takes no permit with it: see [`Lock`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = redfence::testing::LocalCluster::start(3).await?;
    /// # let client = cluster.client().await?;
    /// let exports = client.semaphore("exports", 2);
    /// let (one, other) = (exports.lock().await?, exports.lock().await?);
    /// assert_ne!(one.fence_name(), other.fence_name());
    /// assert!(exports.try_lock().await.is_err());
    /// # Ok(()) }
    /// ```
    pub fn semaphore(&self, name: impl Into<String>, permits: usize) -> Lock {
        let mut lock = self.mutex(name).with(|terms| {
            (terms.mode, terms.count) = (Mode::Permit, permits as u16);
        });
        lock.flaw = check_count("permits", permits, limits::PERMITS).err().map(Box::new);
        lock
    }
}
