//! The validity that a guard and the engine share.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{sync::Notify, time::timeout};

use super::table::LeaseId;
use crate::{
    Loss, Token, clock,
    protocol::{terms::Request, time::Moment},
    telemetry,
};

/// What the engine gives a task that has got the lock.
#[derive(Clone)]
pub(crate) struct Grant {
    pub(super) lease: LeaseId,
    pub(super) hold: Arc<Hold>,
    pub(super) token: Token,
    pub(super) permit: u16,
}

impl Grant {
    /// The same grant for one more guard, unless its last guard has gone or was downgraded.
    pub(crate) fn share(&self) -> Option<Self> {
        let mut state = self.hold.lock();
        (state.guards > 0 && !state.sealed).then(|| {
            state.guards += 1;
            self.clone()
        })
    }

    pub(crate) fn is_over(&self) -> bool {
        self.hold.lock().guards == 0
    }
}

pub(super) struct Hold {
    state: Mutex<State>,
    lost: Notify,
    /// What the log calls the lock if it is lost.
    about: (Arc<Request>, Token),
}

struct State {
    valid_until: Moment,
    lease: Duration,
    /// Why the lock is lost, or will be if `valid_until` passes.
    loss: Loss,
    guards: usize,
    sealed: bool,
    reported: bool,
    /// Whether a shortest hold applies: there is one, and a caller has got the guard.
    lingers: bool,
}

impl Hold {
    /// A hold with one guard.
    pub(super) fn new(
        about: (Arc<Request>, Token),
        valid_until: Moment,
        lease: Duration,
        lapse: Loss,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            valid_until,
            lease,
            loss: lapse,
            guards: 1,
            sealed: false,
            reported: false,
            lingers: false,
        });
        Arc::new(Self { state, lost: Notify::new(), about })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `change` only while the hold is valid. Everybody reads the clock under the mutex, so a
    /// hold that anybody has seen lapse can never be extended.
    fn while_valid<T>(&self, change: impl FnOnce(&mut State) -> T) -> Result<T, Loss> {
        let mut state = self.lock();
        if clock::now() < state.valid_until {
            return Ok(change(&mut state));
        }
        let is_news = state.guards > 0 && !std::mem::replace(&mut state.reported, true);
        let loss = state.loss.clone();
        drop(state);
        if is_news {
            telemetry::lost(self.about.0.name(), self.about.1, &loss);
        }
        Err(loss)
    }

    /// A loss is reported by whoever sees it first. This makes sure that somebody looks.
    pub(super) fn notice_loss(&self) {
        let _ = self.valid_until();
    }

    pub(super) fn valid_until(&self) -> Result<Moment, Loss> {
        self.while_valid(|state| state.valid_until)
    }

    pub(super) fn lease(&self) -> Duration {
        self.lock().lease
    }

    /// A renewal that completes after validity has ended counts for nothing.
    pub(super) fn extend(&self, valid_until: Moment, lease: Duration, lapse: Loss) {
        let _ = self.while_valid(|state| {
            state.valid_until = state.valid_until.max(valid_until);
            (state.lease, state.loss) = (lease, lapse);
        });
    }

    /// Notes what the holder will be told if validity runs out.
    pub(super) fn foresee(&self, lapse: Loss) {
        let _ = self.while_valid(|state| state.loss = lapse);
    }

    pub(super) fn lose(&self, loss: Loss) {
        let _ = self.while_valid(|state| (state.valid_until, state.loss) = (Moment::ORIGIN, loss));
        self.notice_loss();
        self.lost.notify_waiters();
    }

    /// Keeps its own time, so that the holder is told even if the engine is gone (P3).
    pub(super) async fn lost(&self) -> Loss {
        loop {
            let lost = self.lost.notified();
            match self.valid_until() {
                Ok(until) => drop(timeout(clock::nap_before(until), lost).await),
                Err(loss) => return loss,
            }
        }
    }

    pub(super) fn start_shortest_hold(&self) {
        self.lock().lingers = true;
    }

    pub(super) fn lingers(&self) -> bool {
        self.lock().lingers
    }

    /// Counts one guard less, and returns whether it was the last.
    pub(super) fn leave(&self) -> bool {
        let mut state = self.lock();
        state.guards -= 1;
        state.guards == 0
    }

    /// Lets no further guard share the hold, if it has only one.
    pub(super) fn seal(&self) -> bool {
        let mut state = self.lock();
        state.sealed = state.guards == 1;
        state.sealed
    }
}
