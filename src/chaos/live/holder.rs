//! A guard whose life goes into the history.
//!
//! The recorded span lies inside the true one: the clock is read before the guard, and an end is
//! recorded before it is brought about. So an overlap in the history is a real one.

use std::{pin::pin, time::Duration};

use tokio::time::sleep;

use super::recorder::Recorder;
use crate::{
    Claim, Guard, Result,
    chaos::history::{Event, GuardId, Kind, Time},
};

/// Between two looks at the validity: much less than a renewal adds to it.
const LOOK: Duration = Duration::from_millis(25);
/// Two readings of one validity differ by the time between two looks at the clock.
const JITTER: Duration = Duration::from_millis(2);

pub(super) struct Holder<'a> {
    pub id: GuardId,
    guard: Guard,
    recorder: &'a Recorder,
    until: Time,
    lost: bool,
    /// Whether the guard had any validity left when it arrived.
    pub arrived_valid: bool,
}

impl<'a> Holder<'a> {
    pub fn new(id: GuardId, kind: Kind, guard: Guard, asked: Time, recorder: &'a Recorder) -> Self {
        let (at, until) = validity(&guard, recorder);
        let claim = guard.claim();
        recorder.record_at(at, Event::Granted { guard: id, kind, claim, asked, until });
        Self { id, guard, recorder, until, lost: false, arrived_valid: at < until }
    }

    pub fn claim(&self) -> Claim {
        self.guard.claim()
    }

    /// Records renewals and a loss while `work` runs. It runs on after a loss, as that of a paused
    /// holder would, so that only the fence can stop it.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        while !self.lost {
            tokio::select! {
                biased;
                _ = self.guard.lost() => {
                    self.recorder.record(Event::Lost { guard: self.id });
                    self.lost = true;
                }
                done = &mut work => return done,
                () = sleep(LOOK) => self.look(),
            }
        }
        work.await
    }

    pub fn downgrade(&mut self) -> Result<()> {
        self.recorder.record(Event::Downgraded { guard: self.id });
        self.guard.downgrade()
    }

    /// Gives the guard back, for the caller to release or drop.
    pub fn end(mut self) -> Guard {
        self.look();
        self.recorder.record(Event::Released { guard: self.id });
        self.guard
    }

    fn look(&mut self) {
        let (at, until) = validity(&self.guard, self.recorder);
        if until > at && (self.lost || until.since(self.until) > JITTER) {
            self.recorder.record_at(at, Event::Renewed { guard: self.id, until });
            self.until = until;
        }
    }
}

fn validity(guard: &Guard, recorder: &Recorder) -> (Time, Time) {
    let now = recorder.now();
    (now, Time(now.0 + Time::from(guard.remaining()).0))
}
