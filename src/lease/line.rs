//! The tasks of one client that wait for the same lock, and when they are sent away.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::{Grant, Reply, WaiterId};
use crate::{
    Error,
    protocol::time::{Moment, Timestamp},
};

/// How long a task that is out of time still waits while nobody seems to hold the lock. Without
/// this, rivals that split the vote on a free lock could all give up.
pub(super) const CONTEST: Duration = Duration::from_millis(100);
/// A contest also lasts for this many round trips, however long they take.
const CONTEST_ROUNDS: u32 = 8;

pub(super) struct Waiter {
    /// Cluster time at the call, if that was known.
    pub(super) ticket: Option<Timestamp>,
    pub(super) reply: Reply<Grant>,
}

/// The tasks that wait with equal requests.
#[derive(Default)]
pub(super) struct Line {
    pub(super) waiters: BTreeMap<WaiterId, Waiter>,
    /// Those that are out of time, and since when.
    pub(super) overdue: VecDeque<(Moment, WaiterId)>,
    /// How many contested verdicts there have been since nobody was out of time.
    contests: u32,
}

impl Line {
    pub(super) fn first(&self) -> Option<WaiterId> {
        self.waiters.keys().next().copied()
    }

    /// Gives `grant` to the first task that still waits. Returns whether there was one.
    pub(super) fn serve(&mut self, grant: &Grant) -> bool {
        std::iter::from_fn(|| self.waiters.pop_first())
            .any(|(_, waiter)| waiter.reply.send(Ok(grant.clone())).is_ok())
    }

    /// Sends away the tasks that have been out of time for at least `grace`.
    pub(super) fn dismiss(&mut self, now: Moment, grace: Duration, error: impl Fn() -> Error) {
        while let Some(&(since, id)) = self.overdue.front() {
            if since + grace > now && self.waiters.contains_key(&id) {
                break;
            }
            self.overdue.pop_front();
            if let Some(waiter) = self.waiters.remove(&id) {
                let _ = waiter.reply.send(Err(error()));
            }
        }
        if self.overdue.is_empty() {
            self.contests = 0;
        }
    }

    /// After a verdict that may change in a moment, sends away those whose contest is over.
    pub(super) fn contest(&mut self, now: Moment, error: impl Fn() -> Error) {
        self.contests = self.contests.saturating_add(1);
        let grace = if self.contests < CONTEST_ROUNDS { Duration::MAX } else { CONTEST };
        self.dismiss(now, grace, error);
    }
}
