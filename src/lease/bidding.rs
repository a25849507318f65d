//! Waiting for a lock. The tasks of one client that want the same lock stand in one line, and one
//! bid on the nodes stands for them all.

use std::{
    collections::{BTreeMap, VecDeque, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use super::{
    Grant, Reply, WaiterId,
    engine::Engine,
    fanout::Decision,
    table::{Lease, LeaseId, Sent, Stage},
    watchdog::Held,
};
use crate::{
    Error, Failure, entropy, limits,
    node::wire::{Kind, Op},
    protocol::{
        quorum::Seats,
        roster::{Roster, Stamp},
        terms::{Mode, Request},
        time::{Moment, Timestamp},
        vote::{Proposal, Prospect, Verdict},
    },
};

/// How long a task that is out of time still waits while nobody seems to hold the lock. Without
/// this, rivals that split the vote on a free lock could all give up.
const CONTEST: Duration = Duration::from_millis(100);
/// A contest also lasts for this many round trips, however long they take.
const CONTEST_ROUNDS: u32 = 8;
/// Before asking again, when an answer is expected to change in a moment.
const SOON: Duration = Duration::from_millis(2);
/// Between polls at the head of the queue, with and without hints. Those behind poll less often.
const POLL_WITH_HINTS: Duration = Duration::from_millis(500);
const POLL_WITHOUT_HINTS: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_millis(200);
/// The most times that a grant is handed from task to task.
const PASSES: usize = 255;

struct Waiter {
    /// Cluster time at the call, if that was known.
    ticket: Option<Timestamp>,
    reply: Reply<Grant>,
}

/// The tasks that wait with equal requests.
#[derive(Default)]
pub(super) struct Line {
    waiters: BTreeMap<WaiterId, Waiter>,
    /// Those that are out of time, and since when.
    overdue: VecDeque<(Moment, WaiterId)>,
    /// How many contested verdicts there have been since nobody was out of time.
    contests: u32,
}

impl Line {
    /// Gives `grant` to the first task that still waits. Returns whether there was one.
    pub(super) fn serve(&mut self, grant: &Grant) -> bool {
        std::iter::from_fn(|| self.waiters.pop_first())
            .any(|(_, waiter)| waiter.reply.send(Ok(grant.clone())).is_ok())
    }

    /// Sends away the tasks that have been out of time for at least `grace`.
    fn dismiss(&mut self, now: Moment, grace: Duration, error: impl Fn() -> Error) {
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
    fn contest(&mut self, now: Moment, error: impl Fn() -> Error) {
        self.contests = self.contests.saturating_add(1);
        let grace = if self.contests < CONTEST_ROUNDS { Duration::MAX } else { CONTEST };
        self.dismiss(now, grace, error);
    }
}

#[derive(Default)]
pub(super) struct Bid {
    pub(super) line: Line,
    /// Whether the last verdict was that somebody holds the lock.
    is_held: bool,
    /// How many nodes have granted, or called, since the last request.
    favour: usize,
    hinted: bool,
    /// The grants of the last request, if they lack only a higher token.
    confirms: Option<(Stamp, Seats)>,
    /// The permit to prefer, once the nodes have disagreed.
    permit: Option<u16>,
}

impl Lease {
    pub(super) fn bid(&mut self) -> &mut Bid {
        match &mut self.stage {
            Stage::Bidding(bid) => bid,
            _ => unreachable!("a line's lease is bidding"),
        }
    }

    fn busy(&self) -> impl Fn() -> Error + use<> {
        let request = self.request.clone();
        move || Error::Busy { name: request.name().to_owned() }
    }
}

impl Engine {
    pub(super) fn join(
        &mut self,
        request: Arc<Request>,
        id: WaiterId,
        patient: bool,
        reply: Reply<Grant>,
    ) {
        self.ticket = self.ticket.or_else(|| Some(self.fanout.time(self.now)?.estimate()));
        let waiter = Waiter { ticket: self.ticket, reply };
        let next = self.next_id();
        match self.lines.entry(request) {
            Entry::Occupied(line) => {
                let (request, lease) = (line.key().clone(), self.leases.get_mut(line.get()));
                lease.expect("a line has a lease").bid().line.waiters.insert(id, waiter);
                if !patient {
                    self.hurry(&request, id);
                }
            }
            Entry::Vacant(vacant) => {
                let request = vacant.key().clone();
                vacant.insert(next);
                let mut line = Line::default();
                line.waiters.insert(id, waiter);
                if !patient {
                    line.overdue.push_back((self.now, id));
                }
                let mut lease = self.new_bid(request, line);
                self.schedule.now(&mut lease);
                self.leases.insert(lease.id, lease);
            }
        }
    }

    fn new_bid(&mut self, request: Arc<Request>, line: Line) -> Box<Lease> {
        let id = self.new_id();
        // Requests with equal terms and one name each differ in that name, or they would be in one
        // line. So no two leases of a cohort meet on the nodes.
        let owner = match &self.cohort {
            _ if request.names.len() > 1 => {
                self.cohort = None;
                id
            }
            Some((owner, first)) if first.terms == request.terms => *owner,
            _ => self.cohort.insert((id, request.clone())).0,
        };
        Lease::new(id, owner, request, Stage::Bidding(Bid { line, ..Bid::default() }))
    }

    /// Starts another bid for those who are left in a line, or ends the line.
    fn rebid(&mut self, request: &Arc<Request>, line: Line, at: Moment, setbacks: u32) {
        if line.waiters.is_empty() {
            self.lines.remove(request);
            return;
        }
        let mut lease = self.new_bid(request.clone(), line);
        lease.setbacks = setbacks;
        self.schedule.at(&mut lease, at);
        self.lines.insert(request.clone(), lease.id);
        self.leases.insert(lease.id, lease);
    }

    /// Takes a line's lease out of the table.
    pub(super) fn take_bid(&mut self, request: &Request) -> Option<Box<Lease>> {
        self.leases.remove(self.lines.get(request)?)
    }

    /// Puts a bid back, or withdraws it if nobody waits any more.
    pub(super) fn keep_bid(&mut self, mut lease: Box<Lease>) {
        if lease.bid().line.waiters.is_empty() {
            self.withdraw(lease, self.now);
        } else {
            self.leases.insert(lease.id, lease);
        }
    }

    /// Releases a bid on all nodes. Those who still wait keep their tickets, and bid again `at`.
    fn withdraw(&mut self, mut lease: Box<Lease>, at: Moment) {
        let line = std::mem::take(&mut lease.bid().line);
        self.rebid(&lease.request, line, at, lease.setbacks);
        self.begin_release(lease, None);
    }

    pub(super) fn fail_line(&mut self, mut lease: Box<Lease>, error: &Error) {
        for (_, waiter) in std::mem::take(&mut lease.bid().line.waiters) {
            let _ = waiter.reply.send(Err(error.clone()));
        }
        self.keep_bid(lease);
    }

    pub(super) fn hurry(&mut self, request: &Request, waiter: WaiterId) {
        let Some(mut lease) = self.take_bid(request) else { return };
        let (busy, is_asking) = (lease.busy(), lease.awaited.is_some());
        let bid = lease.bid();
        bid.line.overdue.push_back((self.now, waiter));
        if bid.is_held && !bid.hinted && !is_asking && self.fanout.has_quorum() {
            bid.line.dismiss(self.now, Duration::ZERO, busy);
        } else if !is_asking {
            self.schedule.no_later_than(&mut lease, self.now + SOON);
        }
        self.keep_bid(lease);
    }

    pub(super) fn cancel(&mut self, request: &Request, waiter: WaiterId) {
        let Some(mut lease) = self.take_bid(request) else { return };
        lease.bid().line.waiters.remove(&waiter);
        self.keep_bid(lease);
    }

    pub(super) fn hinted(&mut self, id: LeaseId) {
        let Some(mut lease) = self.leases.remove(&id) else { return };
        let bid = lease.bid();
        (bid.hinted, bid.favour) = (true, bid.favour + 1);
        if lease.awaited.is_none() {
            self.follow_hints(&mut lease);
        }
        self.leases.insert(id, lease);
    }

    /// A release reaches the nodes one after another. Asking before a quorum has called would
    /// waste a round trip.
    fn follow_hints(&mut self, lease: &mut Lease) {
        if lease.bid().favour >= self.fanout.needed() {
            self.schedule.now(lease);
        } else {
            self.schedule.no_later_than(lease, self.now + SOON);
        }
    }

    pub(super) fn ask(
        &mut self,
        lease: &mut Lease,
        roster: &Roster,
        sent: &mut Sent,
    ) -> Option<(Op, Option<Proposal>)> {
        let (op, owner, request) = (lease.op(Kind::Ask), lease.owner, lease.request.clone());
        let (terms, epoch) = (&request.terms, roster.stamp.epoch);
        if lease.born.is_none() {
            lease.epoch = epoch;
        }
        let bid = lease.bid();
        (bid.favour, bid.hinted) = (0, false);
        let ticket = *bid.line.waiters.first_entry()?.get_mut().ticket.get_or_insert(sent.time);

        if terms.allows_hand_off() && bid.line.waiters.len() > 1 {
            let passes = PASSES.min(4 * (bid.line.waiters.len() - 1));
            sent.tokens = self.fanout.issuer.reserve(sent.tokens.first, passes, sent.time);
        }
        let confirms = bid.confirms.take().filter(|&(stamp, _)| stamp == sent.stamp);
        let confirms = confirms.map(|(_, seats)| seats).unwrap_or_default();
        // Rivals that prefer different permits seldom split the vote.
        let any_permit = || (ticket.0 as u64).wrapping_add(owner.0) % u64::from(terms.count);
        let permit =
            if terms.mode == Mode::Permit { bid.permit.unwrap_or(any_permit() as u16) } else { 0 };

        sent.span = self.span(terms.lease_under(roster.max_lease), terms.longest_hold);
        let (token, ttl) = (sent.tokens.last, sent.span.max(terms.shortest_hold));
        let op = Op { epoch, permit, ticket, token, since: sent.time, ttl, ..op };
        Some((op, Some(Proposal { token: sent.tokens.first, confirms })))
    }

    pub(super) fn bid_decided(&mut self, mut lease: Box<Lease>, sent: Sent, decision: Decision) {
        let request = lease.request.clone();
        let name = || request.name().to_owned();
        lease.bid().is_held = false;
        match decision.verdict {
            Verdict::Won { permit } => self.win(lease, sent, permit),
            Verdict::Confirm { permit, granted } => {
                let bid = lease.bid();
                (bid.permit, bid.confirms) = (Some(permit), Some((sent.stamp, granted)));
                self.schedule.now(&mut lease);
                self.keep_bid(lease);
            }
            Verdict::Split { permit } if lease.bid().permit.is_none() => {
                lease.bid().permit = Some(permit);
                self.schedule.now(&mut lease);
                self.keep_bid(lease);
            }
            // Only a fresh start gets out of these.
            Verdict::Split { .. } | Verdict::Revoked => {
                let busy = lease.busy();
                lease.bid().line.contest(self.now, busy);
                let at = self.retry_at(&mut lease, SOON, LONGEST_RETRY);
                self.withdraw(lease, at);
            }
            Verdict::Busy { firm, granted, prospect } => {
                let (busy, bid) = (lease.busy(), lease.bid());
                (bid.is_held, bid.favour) = (firm, bid.favour + granted);
                if firm && !bid.hinted {
                    bid.line.dismiss(self.now, Duration::ZERO, busy);
                } else {
                    bid.line.contest(self.now, busy);
                }
                self.wait(&mut lease, sent.span, prospect);
                self.keep_bid(lease);
            }
            Verdict::Mismatch(theirs) => {
                let ours = request.terms.count;
                self.fail_line(lease, &Error::CountMismatch { name: name(), ours, theirs });
            }
            Verdict::Full => {
                self.fail_line(lease, &Error::QueueFull { name: name(), limit: limits::ENTRIES });
            }
            Verdict::NoQuorum { firm } => {
                let error = self.no_quorum(decision);
                self.bid_without_quorum(lease, error, firm);
            }
        }
    }

    /// Schedules the next request of a bid that was refused. Its entries last for `span`.
    fn wait(&mut self, lease: &mut Lease, span: Duration, prospect: Prospect) {
        let poll = if self.fanout.gets_hints() { POLL_WITH_HINTS } else { POLL_WITHOUT_HINTS };
        let turns = 1 + u32::from(prospect.place);
        let mut poll = entropy::jitter((poll * turns).min(span / 3));
        if prospect.place == 0 {
            // Nobody announces that a dead holder's lease has ended.
            poll = poll.min(prospect.frees_in.saturating_add(SOON).max(POLL_WITHOUT_HINTS));
        }
        let bid = lease.bid();
        let at = if !bid.line.overdue.is_empty() {
            self.retry_at(lease, SOON, poll.min(CONTEST / 4))
        } else if bid.is_held {
            lease.setbacks = 0;
            self.now + poll
        } else {
            // In a busy queue somebody is nearly always about to take the lock.
            self.retry_at(lease, CONTEST / 2 * turns, poll)
        };
        self.schedule.at(lease, at);
        if lease.bid().hinted {
            self.follow_hints(lease);
        }
    }

    /// A bid that cannot reach a quorum gives up its places, where it could only block others.
    /// While the roster changes it keeps them, and nobody is sent away for up to a timeout.
    pub(super) fn bid_without_quorum(&mut self, mut lease: Box<Lease>, error: Error, firm: bool) {
        let error = match (&self.fault, error) {
            (Some(fault), _) => return self.fail_line(lease, &fault.clone()),
            (None, error @ Error::Auth { .. }) => return self.fail_line(lease, &error),
            (None, error) => error,
        };
        let grace = if firm { Duration::ZERO } else { self.timeout };
        lease.bid().line.dismiss(self.now, grace, || error.clone());
        if firm {
            let at = self.retry_at(&mut lease, SOON, LONGEST_RETRY);
            self.withdraw(lease, at);
        } else {
            let at = self.retry_at(&mut lease, SOON, CONTEST / 2);
            self.schedule.at(&mut lease, at);
            self.keep_bid(lease);
        }
    }

    pub(super) fn retry_at(&self, lease: &mut Lease, first: Duration, longest: Duration) -> Moment {
        lease.setbacks += 1;
        self.now + entropy::backoff(lease.setbacks - 1, first, longest)
    }

    fn win(&mut self, mut lease: Box<Lease>, sent: Sent, permit: u16) {
        let Some(held) = Held::new(&lease.request, sent, permit, self.drift, self.now) else {
            return self.bid_without_quorum(lease, self.too_slow(), true);
        };
        let mut line = std::mem::take(&mut lease.bid().line);
        let grant = held.grant(lease.id);
        let is_unwanted = if lease.request.terms.mode == Mode::Shared {
            // The readers that are in line share the lease. Later ones queue behind any writer.
            while !line.waiters.is_empty()
                && let Some(share) = grant.share()
            {
                if !line.serve(&share) {
                    share.hold.leave();
                }
            }
            grant.hold.leave()
        } else {
            !line.serve(&grant)
        };

        // Permits go to one task after another, and that is no reason to send any away.
        let grace =
            if lease.request.terms.mode == Mode::Permit { self.timeout } else { Duration::ZERO };
        if !line.overdue.is_empty() {
            line.dismiss(self.now, grace, lease.busy());
        }
        self.rebid(&lease.request, line, self.now, 0);

        lease.stage = Stage::Holding(held);
        if is_unwanted {
            self.abandon(lease);
        } else {
            self.keep_alive(lease, sent);
        }
    }

    /// The error for a quorum of votes that left no validity.
    fn too_slow(&self) -> Error {
        let seats = self.view.members().len();
        let late = |place| self.view.blame(place, Failure::TooSlow);
        Error::NoQuorum {
            needed: self.fanout.needed(),
            seats,
            nodes: (0..seats).map(late).collect(),
        }
    }
}
