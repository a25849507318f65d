//! Asking for a lock. The tasks of one client that want the same lock stand in one line, and one
//! bid on the nodes stands for them all.

use std::{collections::hash_map::Entry, sync::Arc, time::Duration};

use super::{
    Grant, Reply, WaiterId,
    engine::Engine,
    fanout::Decision,
    line::{CONTEST, Line, Waiter},
    table::{Lease, Sent, Stage},
    waiting::{Queued, SOON},
    watchdog::Held,
};
use crate::{
    Error, Failure, entropy, limits,
    node::wire::{Kind, Op},
    protocol::{
        quorum::Seats,
        roster::{Roster, Stamp},
        terms::{Mode, Request},
        time::Moment,
        vote::{Proposal, Verdict},
    },
};

const LONGEST_RETRY: Duration = Duration::from_millis(200);
/// The most times that a grant is passed from task to task.
const PASSES: usize = 255;

#[derive(Default)]
pub(super) struct Bid {
    pub(super) line: Line,
    /// Whether the last verdict was that somebody holds the lock.
    pub(super) is_held: bool,
    /// How many nodes have granted, or called, since the last request.
    pub(super) favour: usize,
    pub(super) hinted: bool,
    /// The task whose ticket the last request had.
    pub(super) asked_for: Option<WaiterId>,
    /// The last request, once it has been refused.
    pub(super) queued: Option<Box<Queued>>,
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
        (bid.favour, bid.hinted, bid.queued) = (0, false, None);
        bid.asked_for = bid.line.first();
        let ticket = *bid.line.waiters.first_entry()?.get_mut().ticket.get_or_insert(sent.time);

        let will_pass = terms.allows_passing() && bid.line.waiters.len() > 1;
        if will_pass {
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
        // An offer brings one token for one name, on an old request, and looks at no plain key.
        let takes_offers = !will_pass
            && request.names.len() == 1
            && !terms.counts_from_the_grant()
            && !self.fanout.plain_keys;
        let op = Op { epoch, takes_offers, permit, ticket, token, since: sent.time, ttl, ..op };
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
                bid.queued = Some(Queued::new(sent));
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
                let error = self.view.short_of_quorum(decision.blame);
                self.bid_without_quorum(lease, error, firm);
            }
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
        let at = self.retry_at(&mut lease, SOON, if firm { LONGEST_RETRY } else { CONTEST / 2 });
        lease.bid().line.dismiss(self.now, grace, || error.clone());
        if firm {
            self.withdraw(lease, at);
        } else {
            self.schedule.at(&mut lease, at);
            self.keep_bid(lease);
        }
    }

    pub(super) fn retry_at(&self, lease: &mut Lease, first: Duration, longest: Duration) -> Moment {
        lease.setbacks += 1;
        self.now + entropy::backoff(lease.setbacks - 1, first, longest)
    }

    pub(super) fn win(&mut self, mut lease: Box<Lease>, sent: Sent, permit: u16) {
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
        let late = |place| self.view.blame(place, Failure::TooSlow);
        self.view.short_of_quorum((0..self.view.members().len()).map(late).collect())
    }
}
