//! The engine's traffic with one incarnation of one node: the batches in flight, and the releases
//! that the node missed.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::future::BoxFuture;

use super::{
    fanout::{Item, WINDOW},
    room::Room,
};
use crate::{
    Failure, clock,
    node::{
        Connection,
        wire::{Kind, Op, Reception, Reply},
    },
    protocol::{
        roster::{Incarnation, Seat, Stamp},
        time::Moment,
    },
};

/// A node that has this many operations to answer is dropped, and brought up to date later.
const BACKLOG: usize = 64 * 1024;
/// Releases beyond this many are forgotten. Their entries expire.
const OWED: usize = 2 * BACKLOG;
/// Before offering releases again to a node that did not take them.
const OWED_RETRY: Duration = Duration::from_millis(50);

/// How a batch ended on one node.
pub(super) struct Landing {
    pub(super) seq: u64,
    pub(super) seat: usize,
    pub(super) reply: Result<Reply, Failure>,
}

struct Flight {
    seq: u64,
    /// The node's place in the roster that the batch was sent under.
    seat: usize,
    sent: Moment,
    items: Arc<Vec<Item>>,
    reply: BoxFuture<'static, Result<Reply, Failure>>,
}

pub(super) struct Link {
    incarnation: Incarnation,
    gate: String,
    route: Result<Connection, Failure>,
    flights: VecDeque<Flight>,
    backlog: usize,
    /// The last batch that may have taken effect. Leases born after it have no entry here.
    reached: u64,
    /// Whether batches may be stalled on an older connection.
    resumed: bool,
    /// Releases, and when each was first sent.
    owed: VecDeque<(Item, Moment)>,
    repay_at: Moment,
}

impl Link {
    /// A copy may bring the node any lease that was born up to batch `seq`.
    pub(super) fn new(seat: &Seat, seq: u64) -> Self {
        Self {
            incarnation: seat.incarnation.clone(),
            gate: String::new(),
            route: Err(Failure::Connecting),
            flights: VecDeque::new(),
            backlog: 0,
            reached: seq,
            resumed: false,
            owed: VecDeque::new(),
            repay_at: Moment::ORIGIN,
        }
    }

    pub(super) fn serves(&self, incarnation: &Incarnation) -> bool {
        self.incarnation == *incarnation
    }

    pub(super) fn gate(&self) -> &str {
        &self.gate
    }

    pub(super) fn connection(&self) -> Option<&Connection> {
        self.route.as_ref().ok()
    }

    pub(super) fn failure(&self) -> Option<&Failure> {
        self.route.as_ref().err()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.route.is_err() || self.flights.is_empty() && self.owed.is_empty()
    }

    pub(super) fn follow(
        &mut self,
        stamp: Stamp,
        route: Result<&Connection, Failure>,
    ) -> Vec<Landing> {
        self.gate = Connection::gate(stamp, &self.incarnation);
        self.repay_at = Moment::ORIGIN;
        // Votes count only from the very server that was admitted.
        let route = route.and_then(|connection| match connection.failure() {
            Some(failure) => Err(failure.clone()),
            None if connection.run_id() != self.incarnation.run_id => Err(Failure::Changing),
            None => Ok(connection),
        });
        match route {
            Ok(new) if self.connection().is_some_and(|old| old.is(new)) => Vec::new(),
            Ok(new) => {
                let landings = self.abandon(Failure::Connecting);
                self.route = Ok(new.clone());
                landings
            }
            Err(failure) => self.abandon(failure),
        }
    }

    /// Lets go of the connection. What was in flight may or may not take effect.
    pub(super) fn abandon(&mut self, failure: Failure) -> Vec<Landing> {
        self.route = Err(failure.clone());
        let flights = std::mem::take(&mut self.flights);
        flights.into_iter().map(|flight| self.land(flight, Err(failure.clone()), true)).collect()
    }

    pub(super) fn send(
        &mut self,
        client: &str,
        batch: &[u8],
        seq: u64,
        seat: usize,
        sent: Moment,
        items: &Arc<Vec<Item>>,
    ) {
        let Ok(connection) = &self.route else { return self.owe(items, sent) };
        let reply = connection.send(&self.gate, client, batch, self.resumed);
        self.backlog += items.len();
        self.flights.push_back(Flight { seq, seat, sent, items: items.clone(), reply });
    }

    pub(super) fn poll_reply(&mut self, cx: &mut Context<'_>) -> Poll<Landing> {
        let Some(flight) = self.flights.front_mut() else { return Poll::Pending };
        let reply = ready!(flight.reply.as_mut().poll(cx));
        let Some(flight) = self.flights.pop_front() else { return Poll::Pending };
        let is_unknown = matches!(reply, Err(Failure::Connecting));
        if is_unknown {
            // A broken connection fails each request at once. Retrying on it would never yield,
            // and so never let the watcher replace it.
            self.route = Err(Failure::Connecting);
        }
        Poll::Ready(self.land(flight, reply, is_unknown))
    }

    fn land(&mut self, flight: Flight, reply: Result<Reply, Failure>, is_unknown: bool) -> Landing {
        self.backlog -= flight.items.len();
        let is_taken = reply.as_ref().is_ok_and(|reply| reply.reception != Reception::Refused);
        if is_taken || is_unknown {
            self.reached = self.reached.max(flight.seq);
            self.resumed = is_unknown;
        } else {
            self.repay_at = clock::now() + OWED_RETRY;
        }
        if !is_taken {
            self.owe(&flight.items, flight.sent);
        }
        Landing { seq: flight.seq, seat: flight.seat, reply }
    }

    fn owe(&mut self, items: &[Item], sent: Moment) {
        let missed = items.iter().filter(|i| i.op.kind == Kind::Release && i.born <= self.reached);
        let room = OWED - self.owed.len();
        self.owed.extend(missed.take(room).map(|item| (item.clone(), sent)));
    }

    /// Drops a node that is too slow, so that it costs neither time nor memory.
    pub(super) fn enforce_limits(&mut self, now: Moment, timeout: Duration) -> Vec<Landing> {
        let is_late = self.flights.front().is_some_and(|flight| flight.sent + timeout <= now);
        let is_swamped = self.backlog > BACKLOG || self.flights.len() >= Connection::IN_FLIGHT;
        match &self.route {
            Ok(connection) if is_late || is_swamped => {
                connection.fail(Failure::Timeout);
                self.abandon(Failure::Timeout)
            }
            _ => Vec::new(),
        }
    }

    fn can_repay(&self) -> bool {
        self.route.is_ok() && !self.owed.is_empty() && self.flights.len() <= WINDOW
    }

    /// The next batch of missed releases, if it is time for one.
    pub(super) fn take_owed(&mut self, now: Moment) -> Option<Vec<Item>> {
        if !self.can_repay() || now < self.repay_at {
            return None;
        }
        let (mut items, mut room) = (Vec::new(), Room::default());
        while !room.is_full()
            && self.owed.front().is_some_and(|(item, _)| room.admit(&item.request.names))
            && let Some((item, sent)) = self.owed.pop_front()
        {
            let ttl = item.op.ttl.saturating_sub(now - sent);
            items.push(Item { op: Op { ttl, ..item.op }, ..item });
        }
        Some(items)
    }

    pub(super) fn next_deadline(&self, timeout: Duration) -> Moment {
        let late = self.flights.front().map_or(Moment::NEVER, |flight| flight.sent + timeout);
        if self.can_repay() { late.min(self.repay_at) } else { late }
    }
}
