//! The engine's leases, and when each has its next operation.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::{bidding::Bid, releasing::Release, watchdog::Held};
use crate::{
    node::wire::{Kind, Op},
    protocol::{
        issuer::Range,
        roster::{Epoch, Stamp},
        terms::Request,
        time::{Moment, Timestamp},
    },
    telemetry,
};

/// Never used twice by one client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LeaseId(pub(super) u64);

/// One owner's entries on the nodes, from the first request to the release.
pub(super) struct Lease {
    pub(super) id: LeaseId,
    /// What the nodes call the owner. Leases that begin together, with equal terms and different
    /// names, share the id of the first, so that their entries are equal and batch well.
    pub(super) owner: LeaseId,
    pub(super) request: Arc<Request>,
    pub(super) stage: Stage,
    /// The batch that first carried an operation.
    pub(super) born: Option<u64>,
    /// Copies made in later epochs than this may include the entries.
    pub(super) epoch: Epoch,
    /// The last operation, while it has no verdict. Verdicts on earlier ones are ignored.
    pub(super) awaited: Option<Sent>,
    /// How many operations in a row have failed.
    pub(super) setbacks: u32,
    /// Whether the next task in its line has a ticket that the nodes have not seen.
    pub(super) has_heir: bool,
    turn: Turn,
}

pub(super) enum Stage {
    Bidding(Bid),
    Holding(Held),
    Releasing(Release),
}

/// An operation that is on its way.
#[derive(Clone, Copy)]
pub(super) struct Sent {
    pub(super) seq: u64,
    pub(super) stamp: Stamp,
    /// Before the request left.
    pub(super) at: Moment,
    pub(super) time: Timestamp,
    /// The lease that a quorum of votes gives.
    pub(super) span: Duration,
    pub(super) tokens: Range,
}

impl Sent {
    /// When a lease that this operation gave is due to be renewed.
    pub(super) fn renewal(&self) -> Moment {
        self.at + self.span / 3
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Now,
    At(Moment),
    Never,
}

impl Lease {
    pub(super) fn new(
        id: LeaseId,
        owner: LeaseId,
        request: Arc<Request>,
        stage: Stage,
    ) -> Box<Self> {
        let (born, epoch, awaited, turn) = (None, Epoch::NONE, None, Turn::Never);
        let (setbacks, has_heir) = (0, false);
        Box::new(Self { id, owner, request, stage, born, epoch, awaited, setbacks, has_heir, turn })
    }

    pub(super) fn is_due(&self, now: Moment) -> bool {
        self.turn <= Turn::At(now)
    }

    /// An operation on this lease, with what every kind has in common.
    pub(super) fn op(&self, kind: Kind) -> Op {
        let terms = &self.request.terms;
        Op { kind, serial: self.owner.0, mode: terms.mode, count: terms.count, ..Op::default() }
    }
}

/// Each lease has at most one turn. The operation is made up when the turn comes, from the stage
/// that the lease is in by then.
#[derive(Default)]
pub(super) struct Schedule {
    due: VecDeque<LeaseId>,
    timers: BTreeSet<(Moment, LeaseId)>,
}

impl Schedule {
    pub(super) fn now(&mut self, lease: &mut Lease) {
        self.set(lease, Turn::Now);
    }

    pub(super) fn at(&mut self, lease: &mut Lease, moment: Moment) {
        self.set(lease, Turn::At(moment));
    }

    pub(super) fn no_later_than(&mut self, lease: &mut Lease, moment: Moment) {
        self.set(lease, lease.turn.min(Turn::At(moment)));
    }

    pub(super) fn never(&mut self, lease: &mut Lease) {
        self.set(lease, Turn::Never);
    }

    fn set(&mut self, lease: &mut Lease, turn: Turn) {
        match std::mem::replace(&mut lease.turn, turn) {
            old if old == turn => return,
            Turn::At(moment) => drop(self.timers.remove(&(moment, lease.id))),
            Turn::Now | Turn::Never => {}
        }
        self.put_back(lease);
    }

    /// Keeps the turn of a lease that was popped, and could not take it.
    pub(super) fn put_back(&mut self, lease: &Lease) {
        match lease.turn {
            Turn::Now => self.due.push_back(lease.id),
            Turn::At(moment) => drop(self.timers.insert((moment, lease.id))),
            Turn::Never => {}
        }
    }

    pub(super) fn next_timer(&self) -> Moment {
        self.timers.first().map_or(Moment::NEVER, |&(moment, _)| moment)
    }

    pub(super) fn has_due(&self, now: Moment) -> bool {
        !self.due.is_empty() || self.next_timer() <= now
    }

    /// A lease whose turn may have come. Timers go first, so that no flood of new requests can
    /// keep a holder from renewing.
    pub(super) fn pop(&mut self, now: Moment) -> Option<LeaseId> {
        if self.next_timer() <= now {
            self.timers.pop_first().map(|(_, lease)| lease)
        } else {
            self.due.pop_front()
        }
    }

    /// Uses up the turn of a lease that is due.
    pub(super) fn take(&mut self, lease: &mut Lease, now: Moment) {
        if let (Turn::At(due), Stage::Holding(held)) = (lease.turn, &lease.stage) {
            telemetry::watchdog_ticked(lease.request.name(), now - due, held.hold.lease());
        }
        self.never(lease);
    }
}
