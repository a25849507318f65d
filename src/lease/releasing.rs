//! Ending a lease: by passing it to the next task of this client, or by telling every node.

use std::{sync::Arc, time::Duration};

use super::{
    Reply,
    engine::Engine,
    fanout::Decision,
    table::{Lease, LeaseId, Sent, Stage},
};
use crate::{
    Loss, Result,
    node::wire::{Kind, Op},
    protocol::{
        terms::{Mode, Request, Terms},
        time::Moment,
        vote::{Proposal, Verdict},
    },
};

const FIRST_RETRY: Duration = Duration::from_millis(2);
const LONGEST_RETRY: Duration = Duration::from_millis(50);

pub(super) struct Release {
    op: Op,
    /// The end of the shortest hold, until which the entries stay and block.
    linger_until: Moment,
    began: Moment,
    reply: Option<Reply<()>>,
}

impl Engine {
    /// The last guard of a lease has gone.
    pub(super) fn release(&mut self, id: LeaseId, reply: Option<Reply<()>>) {
        let Some(mut lease) = self.leases.remove(&id) else { return };
        let Stage::Holding(held) = &mut lease.stage else {
            self.leases.insert(id, lease);
            return;
        };
        if let Some(mut next) = self.take_bid(&lease.request) {
            let passed =
                held.pass_on(&lease.request, self.now) && next.bid().line.serve(&held.grant(id));
            if !passed && lease.request.terms.mode == Mode::Exclusive {
                // Its request can follow the release in one batch, and need not wait for a hint.
                next.awaited = None;
                self.schedule.now(&mut next);
            }
            lease.has_heir = next.born.is_none();
            self.keep_bid(next);
            if passed {
                self.leases.insert(id, lease);
                return reply.into_iter().for_each(|reply| drop(reply.send(Ok(()))));
            }
        }
        self.begin_release(lease, reply);
    }

    /// Releases a grant that reached no task, and so has no shortest hold.
    pub(super) fn abandon(&mut self, lease: Box<Lease>) {
        let op = lease.op(Kind::Release);
        self.send_release(lease, op, Moment::ORIGIN, None);
    }

    pub(super) fn begin_release(&mut self, mut lease: Box<Lease>, reply: Option<Reply<()>>) {
        let (op, shortest_hold) = (lease.op(Kind::Release), lease.request.terms.shortest_hold);
        match &lease.stage {
            Stage::Holding(held)
                if held.granted + shortest_hold > self.now && held.hold.lingers() =>
            {
                let (mode, permit, since) = (held.mode, held.permit, held.since);
                let op = Op { mode, permit, since, token: held.tokens.last, ..op };
                let linger_until = held.granted + shortest_hold;
                self.send_release(lease, op, linger_until, reply);
            }
            _ if lease.born.is_none() => self.schedule.never(&mut lease),
            _ => self.send_release(lease, op, Moment::ORIGIN, reply),
        }
    }

    /// A node has an entry of a lease that is over: a copy brought it back, or a release was lost.
    pub(super) fn release_stray(&mut self, owner: LeaseId, name: String) {
        self.cohort = None;
        let request = Arc::new(Request { names: vec![name], terms: Terms::default() });
        let lease = Lease::new(self.new_id(), owner, request, Stage::Bidding(Default::default()));
        self.abandon(lease);
    }

    fn send_release(
        &mut self,
        mut lease: Box<Lease>,
        op: Op,
        linger_until: Moment,
        reply: Option<Reply<()>>,
    ) {
        let op = Op { epoch: lease.epoch, ..op };
        lease.stage = Stage::Releasing(Release { op, linger_until, began: self.now, reply });
        (lease.awaited, lease.setbacks) = (None, 0);
        self.schedule.now(&mut lease);
        self.leases.insert(lease.id, lease);
    }

    /// A release that frees the name brings the token for whoever is next, unless the nodes cannot
    /// know yet who that is.
    pub(super) fn let_go(&self, lease: &Lease, sent: &Sent) -> Option<(Op, Option<Proposal>)> {
        let Stage::Releasing(Release { op, linger_until, .. }) = lease.stage else { return None };
        let op = match linger_until - self.now {
            Duration::ZERO if !lease.has_heir => {
                Op { token: sent.tokens.first, since: sent.time, ..op }
            }
            ttl => Op { ttl, ..op },
        };
        Some((op, None))
    }

    /// Nodes that missed the release are still owed it afterwards: see `link`.
    pub(super) fn release_decided(&mut self, mut lease: Box<Lease>, decision: Decision) {
        let Stage::Releasing(release) = &lease.stage else { return };
        let result = match decision.verdict {
            Verdict::Won { .. } => Ok(()),
            Verdict::Revoked => Err(Loss::Broken.into()),
            Verdict::NoQuorum { firm: false } if self.now < release.began + self.timeout => {
                let at = self.retry_at(&mut lease, FIRST_RETRY, LONGEST_RETRY);
                self.schedule.at(&mut lease, at);
                self.leases.insert(lease.id, lease);
                return;
            }
            _ => Err(self.view.short_of_quorum(decision.blame)),
        };
        self.finish_release(lease, result);
    }

    pub(super) fn finish_release(&mut self, lease: Box<Lease>, result: Result<()>) {
        if let Stage::Releasing(Release { reply: Some(reply), .. }) = lease.stage {
            let _ = reply.send(result);
        }
    }
}
