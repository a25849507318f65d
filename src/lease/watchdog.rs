//! Keeping a held lease alive. Each renewal also retakes the name on nodes that lack it, so a
//! lease spreads to every node and survives the next failure.

use std::{sync::Arc, time::Duration};

use super::{
    Grant,
    engine::Engine,
    fanout::Decision,
    hold::Hold,
    table::{Lease, LeaseId, Sent, Stage},
};
use crate::{
    Loss, NodeFailure,
    node::wire::{Kind, Op},
    protocol::{
        issuer::Range,
        roster::{Epoch, Roster},
        terms::{Mode, Request},
        time::{Moment, Timestamp},
        validity::Drift,
        vote::{Proposal, Verdict},
    },
    telemetry,
};

const FIRST_RETRY: Duration = Duration::from_millis(2);
const LONGEST_RETRY: Duration = Duration::from_millis(200);

/// How long after a grant it may still go from task to task, while other clients wait.
const PASSING_WINDOW: Duration = Duration::from_millis(5);

pub(super) struct Held {
    pub(super) hold: Arc<Hold>,
    /// The first is the present holder's.
    pub(super) tokens: Range,
    pub(super) permit: u16,
    pub(super) mode: Mode,
    pub(super) since: Timestamp,
    pub(super) granted: Moment,
    /// Validity is never extended past this, and this is why.
    end: Option<(Moment, Loss)>,
}

impl Held {
    /// The lease that a quorum of votes on `sent` gives, unless they left no validity.
    pub(super) fn new(
        request: &Arc<Request>,
        sent: Sent,
        permit: u16,
        drift: Drift,
        now: Moment,
    ) -> Option<Self> {
        let terms = &request.terms;
        let voted_until = drift.valid_until(sent.at, sent.span);
        let longest = terms.longest_hold.map(|hold| (sent.at + hold, Loss::LongestHold));
        let fixed = terms.fixed.then_some((voted_until, Loss::Expired));
        let end = longest.into_iter().chain(fixed).min_by_key(|(end, _)| *end);
        let (valid_until, lapse) = validity(voted_until, &end);
        (valid_until > now).then(|| Self {
            hold: Hold::new((request.clone(), sent.tokens.first), valid_until, sent.span, lapse),
            tokens: sent.tokens,
            permit,
            mode: terms.mode,
            since: sent.time,
            granted: now,
            end,
        })
    }

    pub(super) fn grant(&self, lease: LeaseId) -> Grant {
        Grant { lease, hold: self.hold.clone(), token: self.tokens.first, permit: self.permit }
    }

    /// Makes the lease over to another task of this client, under the next token of its range.
    /// Returns whether that is allowed.
    pub(super) fn pass_on(&mut self, request: &Arc<Request>, now: Moment) -> bool {
        let rest = self.tokens.rest().filter(|_| now < self.granted + PASSING_WINDOW);
        let Some((rest, valid_until)) = rest.zip(self.hold.valid_until().ok()) else {
            return false;
        };
        self.tokens = rest;
        self.hold =
            Hold::new((request.clone(), rest.first), valid_until, self.hold.lease(), not_renewed());
        true
    }

    fn has_reached_its_end(&self) -> bool {
        let end = self.end.as_ref().map_or(Moment::NEVER, |(end, _)| *end);
        self.hold.valid_until().map_or(true, |until| until >= end)
    }
}

fn not_renewed() -> Loss {
    Loss::NotRenewed { nodes: Vec::new() }
}

/// When validity ends, and why if it does.
fn validity(voted_until: Moment, end: &Option<(Moment, Loss)>) -> (Moment, Loss) {
    end.clone().filter(|(end, _)| *end <= voted_until).unwrap_or((voted_until, not_renewed()))
}

impl Lease {
    fn held(&mut self) -> &mut Held {
        match &mut self.stage {
            Stage::Holding(held) => held,
            _ => unreachable!("only a held lease is renewed"),
        }
    }
}

impl Engine {
    /// The lease to ask for: no longer than is needed for validity to last for `left`.
    pub(super) fn span(&self, lease: Duration, left: Option<Duration>) -> Duration {
        let enough = |left: Duration| self.drift.outlast(self.drift.outlast(left.min(lease)));
        left.map_or(lease, |left| lease.min(enough(left)))
    }

    /// Schedules the renewal of a lease that `sent` has just granted or renewed.
    pub(super) fn keep_alive(&mut self, mut lease: Box<Lease>, sent: Sent) {
        lease.setbacks = 0;
        if lease.held().end.is_none() || !lease.held().has_reached_its_end() {
            self.schedule.no_later_than(&mut lease, sent.renewal());
        }
        self.leases.insert(lease.id, lease);
    }

    pub(super) fn refresh(&mut self, id: LeaseId, mode: Mode) {
        let Some(lease) = self.leases.get_mut(&id) else { return };
        if let Stage::Holding(held) = &mut lease.stage {
            held.mode = mode;
            held.tokens.first = held.tokens.last;
            self.schedule.now(lease);
        }
    }

    /// Only a valid guard may renew, as that retakes the name wherever it is free.
    pub(super) fn renew(
        &mut self,
        lease: &mut Lease,
        roster: &Roster,
        sent: &mut Sent,
    ) -> Option<(Op, Option<Proposal>)> {
        let (op, request) = (lease.op(Kind::Renew), lease.request.clone());
        lease.epoch = Epoch::NONE;
        let held = lease.held();
        held.hold.valid_until().ok()?;
        let left = held.end.as_ref().map(|(end, _)| *end - sent.at);
        sent.span = self.span(request.terms.lease_under(roster.max_lease), left);
        let ttl = sent.span.max((held.granted + request.terms.shortest_hold) - sent.at);
        let Held { mode, permit, since, .. } = *held;
        Some((Op { mode, permit, since, token: held.tokens.last, ttl, ..op }, None))
    }

    pub(super) fn renewal_decided(
        &mut self,
        mut lease: Box<Lease>,
        sent: Sent,
        decision: Decision,
    ) {
        let held = lease.held();
        match decision.verdict {
            Verdict::Won { .. } => {
                let (until, lapse) =
                    validity(self.drift.valid_until(sent.at, sent.span), &held.end);
                held.hold.extend(until, sent.span, lapse);
                telemetry::renewed(lease.request.name());
                self.keep_alive(lease, sent);
            }
            Verdict::Revoked => {
                held.hold.lose(Loss::Broken);
                self.leases.insert(lease.id, lease);
            }
            _ => self.renewal_failed(lease, decision.blame),
        }
    }

    /// Tries again until validity ends.
    pub(super) fn renewal_failed(&mut self, mut lease: Box<Lease>, nodes: Vec<NodeFailure>) {
        telemetry::renewal_failed(lease.request.name(), &nodes);
        let held = lease.held();
        if !held.has_reached_its_end() {
            held.hold.foresee(Loss::NotRenewed { nodes });
        }
        if held.hold.valid_until().is_ok() {
            let longest = LONGEST_RETRY.min(held.hold.lease() / 10);
            let at = self.retry_at(&mut lease, FIRST_RETRY, longest);
            self.schedule.no_later_than(&mut lease, at);
        }
        self.leases.insert(lease.id, lease);
    }
}
