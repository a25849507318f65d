//! A lock that its owner may take again. Re-entry is counted here, and costs no round trip.

use std::{
    fmt,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use foldhash::HashMap;
use tokio::{sync::Mutex as AsyncMutex, time::timeout};

use super::Lock;
use crate::{
    Client, Error, Guard, Result, clock,
    lease::{Grant, Handle},
    protocol::terms::Request,
};

/// Who holds a reentrant lock. Async tasks have no thread to be known by, so the owner is a value
/// that is passed along. Its clones are the same owner.
#[derive(Clone, Default)]
pub struct Owner(Arc<Mutex<Slots>>);

/// For each client and name, the owner's last grant. A task that is getting one keeps it locked.
type Slots = HashMap<(String, String), Arc<AsyncMutex<Option<Grant>>>>;

impl Client {
    /// An exclusive lock that `owner` may take again while it holds it. Every guard of one hold has
    /// the same token and lease, and the last one to go releases the lock. Taking it again after it
    /// was lost fails with [`Error::Lost`].
    ///
    /// Cancelling a wait leaves the owner's other guards as they are: see [`Lock`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = redfence::testing::LocalCluster::start(3).await?;
    /// # let client = cluster.client().await?;
    /// let owner = redfence::Owner::new();
    /// let outer = client.reentrant("order:9", &owner).lock().await?;
    /// let inner = client.reentrant("order:9", &owner).lock().await?;
    /// assert_eq!(inner.token(), outer.token());
    /// inner.release().await?;
    /// assert!(client.mutex("order:9").try_lock().await.is_err());
    /// # Ok(()) }
    /// ```
    pub fn reentrant(&self, name: impl Into<String>, owner: &Owner) -> Lock {
        let mut lock = self.mutex(name);
        lock.owner = Some(owner.clone());
        lock
    }
}

impl Owner {
    /// An owner that is different from every other.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) async fn enter(
        &self,
        handle: &Arc<Handle>,
        request: &Arc<Request>,
        wait: Option<Duration>,
    ) -> Result<Guard> {
        let (began, slot) = (clock::now(), self.slot(&handle.watcher.client, request.name()));
        // Another of the owner's tasks may be about to get the lock, for both of them.
        let patience = wait.map_or(Duration::MAX, |wait| wait.max(handle.watcher.config.timeout));
        let busy = |_| Error::Busy { name: request.name().to_owned() };
        let mut slot = timeout(patience, slot.lock()).await.map_err(busy)?;

        if let Some(grant) = slot.as_ref().and_then(Grant::share) {
            let guard = Guard::new(handle.clone(), request.clone(), grant);
            return if guard.is_held() { Ok(guard) } else { Err(guard.lost().await.into()) };
        }
        let left = wait.map(|wait| wait.saturating_sub(clock::now() - began));
        let guard = handle.acquire(request, left).await?;
        *slot = Some(guard.grant().clone());
        Ok(guard)
    }

    fn slot(&self, client: &str, name: &str) -> Arc<AsyncMutex<Option<Grant>>> {
        let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if slots.len() == slots.capacity() {
            slots.retain(|_, slot| {
                let is_held = |grant: &Option<Grant>| grant.as_ref().is_some_and(|g| !g.is_over());
                Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|grant| is_held(&grant))
            });
            let kept = slots.len();
            slots.reserve(kept);
        }
        slots.entry((client.to_owned(), name.to_owned())).or_default().clone()
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Owner").field(&Arc::as_ptr(&self.0)).finish()
    }
}
