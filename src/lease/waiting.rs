//! A bid that was refused: it takes a quorum of offers, or asks again at a hint or the next poll.

use std::time::Duration;

use super::{
    engine::Engine,
    line::CONTEST,
    table::{Lease, LeaseId, Sent},
};
use crate::{
    entropy,
    protocol::{
        issuer::Range,
        offer::{Offer, Offers},
        vote::Prospect,
    },
};

/// Before asking again, when an answer is expected to change in a moment.
pub(super) const SOON: Duration = Duration::from_millis(2);
/// Between polls at the head of the queue, with and without hints. Those behind poll less often.
const POLL_WITH_HINTS: Duration = Duration::from_millis(500);
const POLL_WITHOUT_HINTS: Duration = Duration::from_millis(10);
/// From this place on, a poll costs a node so much that it is put off for as long as is safe.
const FAR_BACK: u16 = 256;

/// A bid's last request, which stands in the queue on the nodes.
pub(super) struct Queued {
    sent: Sent,
    offers: Offers,
}

impl Queued {
    pub(super) fn new(sent: Sent) -> Box<Self> {
        Box::new(Self { sent, offers: Offers::for_batch(sent.seq) })
    }
}

impl Engine {
    /// An offer that completes no quorum is as good as a hint.
    pub(super) fn offered(&mut self, id: LeaseId, offer: &Offer, gate: &str) {
        self.fanout.issuer.observe(offer.token);
        let Some(mut lease) = self.leases.remove(&id) else { return };
        if let Some(sent) = self.count_offer(&mut lease, offer, gate) {
            self.schedule.never(&mut lease);
            self.win(lease, sent, offer.permit);
        } else {
            self.leases.insert(id, lease);
            self.hinted(id);
        }
    }

    /// The request that a quorum has granted, if it has. Validity counts from when that was sent.
    fn count_offer(&mut self, lease: &mut Lease, offer: &Offer, gate: &str) -> Option<Sent> {
        let bid = lease.bid();
        let Queued { sent, offers } = bid.queued.as_deref_mut()?;
        let (seat, quorum) = self.fanout.voter(sent.stamp, gate)?;
        // A guard starts with no less validity than renewal would leave it.
        let is_fit = bid.asked_for == bid.line.first() && self.now <= sent.renewal();
        if !is_fit || !offers.add(seat, offer, quorum) {
            return None;
        }
        let time = self.fanout.time(self.now)?.estimate();
        Some(Sent { tokens: Range::of(offer.token), time, ..*sent })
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

    /// Schedules the next request of a bid that was refused. Its entries last for `span`.
    pub(super) fn wait(&mut self, lease: &mut Lease, span: Duration, prospect: Prospect) {
        let poll = if self.fanout.gets_hints() { POLL_WITH_HINTS } else { POLL_WITHOUT_HINTS };
        let turns = 1 + u32::from(prospect.place);
        let longest = if prospect.place < FAR_BACK { span / 3 } else { span * 2 / 3 };
        let mut poll = entropy::jitter((poll * turns).min(longest));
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
}
