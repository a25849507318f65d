//! Keeps a crowd of one client's multi-locks off the nodes.
//!
//! Tasks wait as one only if their requests are equal. Transfers from one account to a thousand
//! others would be a thousand entries under its name, and each operation pays for all of them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many multi-locks of one client may wait on the nodes for one name.
const WIDTH: usize = 64;

#[derive(Default)]
pub(crate) struct Turnstiles(Mutex<HashMap<String, Arc<Semaphore>>>);

/// A place in the queue for one name's turnstile, or beyond it.
pub(super) struct Passage<'a> {
    turnstiles: &'a Turnstiles,
    name: &'a str,
    permit: Option<OwnedSemaphorePermit>,
}

impl Turnstiles {
    /// Waits in order of arrival. Names are sorted, so no two tasks wait for each other.
    pub(super) async fn pass<'a>(&'a self, names: &'a [String]) -> Vec<Passage<'a>> {
        let mut passages = Vec::with_capacity(names.len());
        for name in names {
            let mut passage = Passage { turnstiles: self, name, permit: None };
            let open = || Arc::new(Semaphore::new(WIDTH));
            let turnstile = self.lock().entry(name.clone()).or_insert_with(open).clone();
            passage.permit = turnstile.acquire_owned().await.ok();
            passages.push(passage);
        }
        passages
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Arc<Semaphore>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Passage<'_> {
    fn drop(&mut self) {
        self.permit = None;
        let mut turnstiles = self.turnstiles.lock();
        if turnstiles.get(self.name).is_some_and(|turnstile| Arc::strong_count(turnstile) == 1) {
            turnstiles.remove(self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn a_crowd_waits_for_its_name_alone_and_leaves_nothing_behind() {
        let turnstiles = Turnstiles::default();
        let [ab, bc, cd] = [["a", "b"], ["b", "c"], ["c", "d"]].map(|two| two.map(String::from));
        let mut inside = join_all((0..WIDTH).map(|_| turnstiles.pass(&bc))).await;
        tokio::task::yield_now().await;
        assert!(turnstiles.pass(&ab).now_or_never().is_none());
        assert!(turnstiles.pass(&cd[1..]).now_or_never().is_some());

        inside.pop();
        assert!(turnstiles.pass(&ab).now_or_never().is_some());
        drop(inside);
        assert!(turnstiles.lock().is_empty());
    }
}
