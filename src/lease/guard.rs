//! What a holder has in its hands.

use std::{fmt, sync::Arc, time::Duration};

use tokio::sync::oneshot;
use tracing::Instrument;

use super::{Command, Grant, Handle};
use crate::{
    Access, Claim, Error, Loss, Result, Token, clock,
    protocol::terms::{Mode, Request},
    telemetry::Holding,
};

/// A held lock. It is renewed in the background, and released when it is dropped.
///
/// A guard can stop being valid at any time, and a process can be paused between checking it and
/// writing. So pass [`token`](Self::token) to storage, and stop work on [`lost`](Self::lost).
#[must_use = "the lock is released when the guard is dropped"]
pub struct Guard {
    handle: Arc<Handle>,
    request: Arc<Request>,
    grant: Grant,
    mode: Mode,
    /// The fence name of a permit.
    permit_name: Option<String>,
    released: bool,
    holding: Holding,
}

impl Guard {
    pub(crate) fn new(handle: Arc<Handle>, request: Arc<Request>, grant: Grant) -> Self {
        let mode = request.terms.mode;
        let permit_name =
            (mode == Mode::Permit).then(|| format!("{}#permit:{}", request.name(), grant.permit));
        if !request.terms.shortest_hold.is_zero() {
            grant.hold.start_shortest_hold();
        }
        let holding = Holding::begin(&request, grant.token);
        Self { handle, request, grant, mode, permit_name, released: false, holding }
    }

    pub(crate) fn grant(&self) -> &Grant {
        &self.grant
    }

    /// The fencing token. It is above that of every earlier holder that this one excludes.
    pub fn token(&self) -> Token {
        self.grant.token
    }

    /// The name to fence on: the lock's own, `NAME#permit:3` for a semaphore or `NAME#stripe:3`
    /// for a striped lock. For a multi-lock it is the first name; [`claim`](Self::claim) has all.
    pub fn fence_name(&self) -> &str {
        self.permit_name.as_deref().unwrap_or(self.request.name())
    }

    /// What to show to a storage fence.
    pub fn claim(&self) -> Claim {
        Claim {
            names: self.permit_name.clone().map_or_else(|| self.request.names.clone(), |n| vec![n]),
            token: self.token(),
            access: if self.mode == Mode::Shared { Access::Shared } else { Access::Exclusive },
        }
    }

    /// The lease that is in force. It is renewed when a third of it has passed.
    pub fn lease(&self) -> Duration {
        self.grant.hold.lease()
    }

    /// Whether the guard is valid, by the clock at this moment. Once false, it stays false.
    pub fn is_held(&self) -> bool {
        self.grant.hold.valid_until().is_ok()
    }

    /// How long the guard stays valid if no further renewal succeeds.
    pub fn remaining(&self) -> Duration {
        self.grant.hold.valid_until().map_or(Duration::ZERO, |until| until - clock::now())
    }

    /// Completes when the guard stops being valid, and says why.
    ///
    /// # Cancel safety
    ///
    /// Cancelling has no effect.
    pub async fn lost(&self) -> Loss {
        self.grant.hold.lost().await
    }

    /// Runs `work` while the guard is valid. On loss `work` is dropped, and the loss is returned.
    ///
    /// # Cancel safety
    ///
    /// Cancelling drops `work`, and keeps the lock.
    pub async fn protect<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            loss = self.lost() => Err(loss.into()),
            done = work.instrument(self.holding.span.clone()) => Ok(done),
        }
    }

    /// Turns a write guard into a read guard, with no gap in which a writer could get in. The
    /// token stays the same. Fails for a permit, and for a reentrant lock that is held twice.
    pub fn downgrade(&mut self) -> Result<()> {
        self.grant.hold.valid_until()?;
        if self.mode == Mode::Shared {
            return Ok(());
        }
        if self.mode == Mode::Permit || !self.grant.hold.seal() {
            return Err(Error::Invalid(
                "only the one guard of a write lock can be downgraded".into(),
            ));
        }
        self.mode = Mode::Shared;
        self.refresh();
        Ok(())
    }

    /// Renews now.
    pub(crate) fn refresh(&self) {
        self.handle.send(Command::Refresh { lease: self.grant.lease, mode: self.mode });
    }

    /// Releases the lock, and waits until a quorum has heard of it.
    ///
    /// [`Error::Lost`] says that the guard was no longer valid; a later holder is not disturbed.
    /// After [`Error::NoQuorum`] the lock frees when the nodes are back, or its lease ends.
    ///
    /// # Cancel safety
    ///
    /// The lock is released even if this future is cancelled, or never polled.
    pub async fn release(mut self) -> Result<()> {
        self.grant.hold.valid_until()?;
        self.released = true;
        if !self.grant.hold.leave() {
            return Ok(());
        }
        let (reply, done) = oneshot::channel();
        self.handle.send(Command::Release { lease: self.grant.lease, reply: Some(reply) });
        done.await.unwrap_or(Err(Error::Shutdown))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if self.released {
            return;
        }
        self.grant.hold.notice_loss();
        if self.grant.hold.leave() {
            self.handle.send(Command::Release { lease: self.grant.lease, reply: None });
        }
    }
}

impl From<&Guard> for Claim {
    fn from(guard: &Guard) -> Self {
        guard.claim()
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("name", &self.fence_name())
            .field("token", &self.token())
            .field("remaining", &self.remaining())
            .finish_non_exhaustive()
    }
}
