//! Sending each batch to every node, and turning the replies into verdicts.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use super::{
    link::{Landing, Link},
    table::LeaseId,
};
use crate::{
    Config, Failure, NodeFailure, Token,
    node::{
        refusal,
        wire::{Batch, Field, Kind, Op, Reception},
    },
    protocol::{
        issuer::Issuer,
        quorum::Quorum,
        roster::{Roster, Stamp},
        terms::Request,
        time::{Bounds, Moment, Reading},
        vote::{Proposal, Tally, Turnout, Verdict},
    },
    telemetry,
    topology::View,
};

/// How many batches may await their quorum. Beyond that, operations gather for the next batch.
pub(super) const WINDOW: usize = 4;

/// One lease's operation in a batch.
#[derive(Clone)]
pub(super) struct Item {
    pub(super) lease: LeaseId,
    pub(super) request: Arc<Request>,
    pub(super) op: Op,
    pub(super) proposal: Option<Proposal>,
    /// The batch that carried the lease's first operation.
    pub(super) born: u64,
}

pub(super) struct Decision {
    pub(super) lease: LeaseId,
    pub(super) seq: u64,
    pub(super) verdict: Verdict,
    /// The nodes that did not count, where a caller may be told of them.
    pub(super) blame: Vec<NodeFailure>,
}

/// A batch that still has operations without a verdict.
struct Round {
    seq: u64,
    items: Arc<Vec<Item>>,
    /// For each item, its answers until it has a verdict.
    tallies: Vec<Option<Tally>>,
    turnout: Turnout,
    addresses: Arc<[String]>,
    failures: Vec<(usize, Failure)>,
    /// Why single operations failed, on seats that voted.
    troubles: Vec<(usize, Failure)>,
}

pub(super) struct Fanout {
    pub(super) issuer: Issuer,
    pub(super) decisions: VecDeque<Decision>,
    pub(super) plain_keys: bool,
    client: String,
    timeout: Duration,
    roster: Option<Arc<Roster>>,
    /// One for each seat of the roster.
    links: Vec<Link>,
    addresses: Arc<[String]>,
    rounds: VecDeque<Round>,
    /// Cluster time, as last told by a quorum.
    clock: Option<Reading>,
    seq: u64,
}

impl Fanout {
    pub(super) fn new(client: String, config: &Config) -> Self {
        Self {
            issuer: Issuer::default(),
            decisions: VecDeque::new(),
            client,
            plain_keys: config.plain_keys,
            timeout: config.timeout,
            roster: None,
            links: Vec::new(),
            addresses: Arc::default(),
            rounds: VecDeque::new(),
            clock: None,
            seq: 0,
        }
    }

    /// Takes up the roster and the connections that the watcher has now.
    pub(super) fn follow(&mut self, view: &View) {
        let Some(roster) = &view.roster else { return };
        let mut old = std::mem::take(&mut self.links);
        let mut landings = Vec::new();
        for (place, seat) in roster.seats.iter().enumerate() {
            let kept = old.iter().position(|link| link.serves(&seat.incarnation));
            let mut link = kept.map_or_else(|| Link::new(seat, self.seq), |at| old.swap_remove(at));
            landings.extend(link.follow(roster.stamp, view.route(place)));
            self.links.push(link);
        }
        landings.extend(old.iter_mut().flat_map(|link| link.abandon(Failure::Changing)));
        landings.into_iter().for_each(|landing| self.count(landing));
        self.addresses =
            (0..self.links.len()).map(|place| view.address(place).to_owned()).collect();
        self.roster = Some(roster.clone());
    }

    pub(super) fn needed(&self) -> usize {
        crate::protocol::quorum::majority(self.links.len())
    }

    /// The seat that is ready behind `gate`, and the quorum that it counts in, if `stamp` is in force.
    pub(super) fn voter(&self, stamp: Stamp, gate: &str) -> Option<(usize, Quorum)> {
        let roster = self.roster.as_ref().filter(|roster| roster.stamp == stamp)?;
        Some((self.links.iter().position(|link| link.gate() == gate)?, roster.quorum()))
    }

    pub(super) fn has_quorum(&self) -> bool {
        self.links.iter().filter_map(Link::connection).count() >= self.needed()
    }

    pub(super) fn gets_hints(&self) -> bool {
        self.links.iter().filter_map(Link::connection).all(|connection| connection.is_listening())
    }

    pub(super) fn has_room(&self) -> bool {
        self.rounds.iter().filter(|round| !round.turnout.is_in()).count() < WINDOW
    }

    pub(super) fn is_idle(&self) -> bool {
        self.links.iter().all(Link::is_idle)
    }

    pub(super) fn time(&mut self, now: Moment) -> Option<Bounds> {
        let clocks = self.links.iter().filter_map(|link| Some(link.connection()?.clock()));
        self.clock = Reading::cluster(clocks, self.needed(), now).or(self.clock);
        Some(self.clock?.at(now))
    }

    pub(super) fn next_seq(&mut self) -> u64 {
        self.seq += 1;
        self.seq
    }

    pub(super) fn send(&mut self, roster: &Roster, seq: u64, now: Moment, mut items: Vec<Item>) {
        // Releases go first, so that a name can pass from one lease to the next within a batch.
        items.sort_unstable_by_key(|item| (item.op.kind, item.lease));
        let mut round = Round {
            seq,
            tallies: vec![Some(Tally::default()); items.len()],
            items: Arc::new(items),
            turnout: Turnout::new(roster.quorum()),
            addresses: self.addresses.clone(),
            failures: Vec::new(),
            troubles: Vec::new(),
        };
        for (seat, link) in self.links.iter().enumerate() {
            if let Some(failure) = link.failure() {
                round.fail(seat, failure.clone());
            }
        }

        let mut items = round.items.clone();
        let is_hopeless = round.turnout.is_in();
        if is_hopeless {
            // A grant on a minority would only be in the way.
            items =
                Arc::new(items.iter().filter(|i| i.op.kind == Kind::Release).cloned().collect());
            round.decide(&mut self.decisions);
        } else {
            self.rounds.push_back(round);
        }
        let Some(batch) = self.encode(roster, seq, now, &items) else { return };
        for (seat, link) in self.links.iter_mut().enumerate() {
            link.send(&self.client, &batch, seq, seat, now, &items);
        }
    }

    fn encode(&self, roster: &Roster, seq: u64, now: Moment, items: &[Item]) -> Option<Vec<u8>> {
        let time = self.clock.filter(|_| !items.is_empty())?.at(now);
        let mut batch = Batch::with_capacity(items.len());
        for Item { op, request, .. } in items {
            let value = request.terms.value.as_deref().unwrap_or_default().as_bytes();
            request.names.iter().for_each(|name| batch.push(*op, value, Field::lock(name)));
        }
        Some(batch.finish(seq, roster, time, self.plain_keys))
    }

    /// Takes in the replies that have come. Ready if there were any.
    pub(super) fn poll_replies(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut poll = Poll::Pending;
        for place in 0..self.links.len() {
            while let Poll::Ready(landing) = self.links[place].poll_reply(cx) {
                self.count(landing);
                poll = Poll::Ready(());
            }
        }
        poll
    }

    /// Gives up on nodes that are too slow, and sends the others the releases that they missed.
    pub(super) fn tick(&mut self, now: Moment) {
        for place in 0..self.links.len() {
            for landing in self.links[place].enforce_limits(now, self.timeout) {
                self.count(landing);
            }
            let Some(items) = self.links[place].take_owed(now) else { continue };
            let seq = self.next_seq();
            let batch = self.roster.as_ref().and_then(|r| self.encode(r, seq, now, &items));
            if let Some(batch) = batch {
                self.links[place].send(&self.client, &batch, seq, place, now, &Arc::new(items));
            }
        }
    }

    pub(super) fn next_deadline(&self) -> Moment {
        self.links
            .iter()
            .map(|link| link.next_deadline(self.timeout))
            .min()
            .unwrap_or(Moment::NEVER)
    }

    fn count(&mut self, Landing { seq, seat, reply }: Landing) {
        if let Ok(reply) = &reply {
            self.issuer.observe(reply.floor);
        }
        let Ok(at) = self.rounds.binary_search_by_key(&seq, |round| round.seq) else { return };
        let round = &mut self.rounds[at];
        match reply {
            Ok(reply) if matches!(reply.reception, Reception::Voted | Reception::Outdated) => {
                round.turnout.voted.insert(seat);
                // No token is above the largest, so such grants go through a confirmation.
                let is_outdated = reply.reception == Reception::Outdated;
                round.turnout.floors[seat] = if is_outdated { Token::MAX } else { reply.floor };
                round.troubles.extend(reply.trouble.clone().map(|text| (seat, refusal(text))));
                let mut answers = reply.answers();
                for (item, tally) in round.items.iter().zip(&mut round.tallies) {
                    for answer in answers.by_ref().take(item.request.names.len()) {
                        tally.iter_mut().for_each(|tally| tally.add(seat, answer));
                    }
                }
            }
            Ok(_) => round.fail(seat, Failure::Changing),
            Err(failure) => round.fail(seat, failure),
        }
        if round.turnout.is_in() && round.decide(&mut self.decisions) {
            self.rounds.remove(at);
        }
    }
}

impl Round {
    fn fail(&mut self, seat: usize, failure: Failure) {
        telemetry::batch_failed(&self.addresses[seat], &failure);
        self.turnout.failed.insert(seat);
        if failure.is_passing() {
            self.turnout.changing.insert(seat);
        }
        self.failures.push((seat, failure));
    }

    /// Hands out every verdict that is certain. Returns whether all are.
    fn decide(&mut self, decisions: &mut VecDeque<Decision>) -> bool {
        let mut is_over = true;
        for (at, item) in self.items.iter().enumerate() {
            let Some(tally) = &self.tallies[at] else { continue };
            let Some(verdict) = tally.verdict(&self.turnout, item.proposal) else {
                is_over = false;
                continue;
            };
            let blame = match (verdict, item.op.kind) {
                (Verdict::NoQuorum { .. }, _) | (Verdict::Busy { .. }, Kind::Renew) => {
                    self.blame(tally)
                }
                _ => Vec::new(),
            };
            decisions.push_back(Decision { lease: item.lease, seq: self.seq, verdict, blame });
            self.tallies[at] = None;
        }
        is_over
    }

    fn blame(&self, tally: &Tally) -> Vec<NodeFailure> {
        let refusals = tally.refused().iter().map(|seat| {
            let broken = || match self.troubles.iter().find(|(other, _)| *other == seat) {
                Some((_, trouble)) => trouble.clone(),
                None => Failure::Server("it could not carry out the operation".into()),
            };
            (seat, if tally.failed().contains(seat) { broken() } else { Failure::Taken })
        });
        let mut nodes: Vec<_> = self.failures.iter().cloned().chain(refusals).collect();
        nodes.sort_by_key(|&(seat, _)| seat);
        let blame = |(seat, failure): (usize, _)| NodeFailure {
            address: self.addresses[seat].clone(),
            failure,
        };
        nodes.into_iter().map(blame).collect()
    }
}
