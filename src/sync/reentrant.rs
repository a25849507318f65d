//! A lock that its owner may take again. Re-entry is counted here, and costs no round trip.

use std::{
    fmt,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use foldhash::HashMap;
use tokio::{sync::watch, time::timeout};

use super::Lock;
use crate::{
    Client, Error, Guard, Result,
    lease::{Grant, Handle},
    protocol::terms::Request,
};

/// Who holds a reentrant lock. Async tasks have no thread to be known by, so the owner is a value
/// that is passed along. Its clones are the same owner.
#[derive(Clone, Default)]
pub struct Owner(Arc<Mutex<HashMap<(String, String), Slot>>>);

/// The owner's last grant of one name. Each task that is taking the lock has a receiver.
type Slot = watch::Sender<Option<Grant>>;

/// How long a task that was refused waits for another to pick up what may be the owner's grant.
const PICK_UP: Duration = Duration::from_millis(100);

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
        let (slot, mut grants) = self.slot(&handle.watcher.client, request.name());
        // Any of the owner's tasks may get the lock, for them all.
        let mut shared = pin!(async {
            loop {
                if let Some(grant) = grants.borrow_and_update().as_ref().and_then(Grant::share) {
                    return Guard::new(handle.clone(), request.clone(), grant);
                }
                let _ = grants.changed().await;
            }
        });
        let guard = tokio::select! {
            biased;
            guard = &mut shared => guard,
            acquired = handle.acquire(request, wait) => match acquired {
                Err(busy @ Error::Busy { .. }) if slot.receiver_count() > 1 => {
                    timeout(PICK_UP, shared).await.map_err(|_| busy)?
                }
                acquired => {
                    let guard = acquired?;
                    slot.send_replace(Some(guard.grant().clone()));
                    return Ok(guard);
                }
            },
        };
        if guard.is_held() { Ok(guard) } else { Err(guard.lost().await.into()) }
    }

    fn slot(&self, client: &str, name: &str) -> (Slot, watch::Receiver<Option<Grant>>) {
        let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if slots.len() == slots.capacity() {
            slots.retain(|_, slot| {
                slot.receiver_count() > 0 || slot.borrow().as_ref().is_some_and(|g| !g.is_over())
            });
            let kept = slots.len();
            slots.reserve(kept);
        }
        let slot = slots.entry((client.to_owned(), name.to_owned())).or_default();
        (slot.clone(), slot.subscribe())
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Owner").field(&Arc::as_ptr(&self.0)).finish()
    }
}
