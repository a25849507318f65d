//! A client that asks for the lock, confirms its token and renews.

use std::time::Duration;

use super::{
    node::Vote,
    scenario::{DRIFT, Fault, Scenario},
    shared::Shared,
};
use crate::{
    Token,
    protocol::{
        issuer::Issuer,
        quorum::Seats,
        roster::{Roster, Stamp},
        time::{Moment, Timestamp},
        vote::{Answer, Proposal, Prospect, Tally, Turnout, Verdict},
    },
};

/// A request to all nodes, and the votes on it so far.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Request {
    pub(super) roster: Shared<Roster>,
    pub(super) renews: bool,
    pub(super) sent: Duration,
    pub(super) token: Token,
    pub(super) confirms: Seats,
    /// The highest token that any client had been granted when this was sent.
    pub(super) after: Token,
    /// By place in the roster.
    pub(super) votes: [Option<Vote>; 5],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Guard {
    pub(super) token: Token,
    valid_until: Moment,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Client {
    /// How many more it may send.
    asks: u8,
    confirmations: u8,
    renewals: u8,
    /// Only a valid one.
    pub(super) guard: Option<Guard>,
    pub(super) request: Option<Request>,
    /// The grants of the last request, if they lack only a confirmation.
    pub(super) confirms: Option<(Stamp, Seats)>,
    /// What its issuer knows.
    highest: Token,
}

impl Request {
    fn verdict(&self, scenario: &Scenario) -> Option<Verdict> {
        let (mut turnout, mut tally) = (Turnout::new(self.roster.quorum()), Tally::default());
        let refusal = Answer::Held(Prospect { place: 0, frees_in: Duration::ZERO });
        for (seat, vote) in self.votes.iter().enumerate() {
            let Some(Vote { granted, kept, floor, outdated }) = *vote else { continue };
            turnout.voted.insert(seat);
            turnout.floors[seat] = if outdated { Token::MAX } else { floor };
            tally.add(seat, if granted { Answer::Granted { permit: 0, kept } } else { refusal });
        }
        let proposal = Proposal { token: self.token, confirms: self.confirms };
        let proposes = !self.renews && !scenario.has(Fault::Counters);
        tally.verdict(&turnout, proposes.then_some(proposal))
    }
}

impl Client {
    pub(super) fn new(scenario: &Scenario, me: usize) -> Self {
        let Scenario { asks, confirmations, renewals, .. } = scenario;
        let (asks, confirmations, renewals) = (asks[me], confirmations[me], renewals[me]);
        Self { asks, confirmations, renewals, ..Self::default() }
    }

    pub(super) fn may_send(&self) -> bool {
        match self.guard {
            Some(_) => self.renewals > 0,
            None => self.asks > 0 || self.confirms.is_some(),
        }
    }

    fn may_confirm(&self) -> bool {
        self.asks + self.confirmations > 0
    }

    /// Sends a renewal if it has a guard, and otherwise an ask. The request before it is lost.
    ///
    /// The second client's idea of cluster time is a little ahead of the first's. So one order of
    /// the two puts the floors to the test, and the other the entries.
    pub(super) fn send(&mut self, me: usize, roster: Shared<Roster>, now: Duration, after: Token) {
        let confirms = self.confirms.take().filter(|&(stamp, _)| stamp == roster.stamp);
        let (token, after) = if let Some(guard) = self.guard {
            self.renewals -= 1;
            (guard.token, Token::default())
        } else {
            *(if self.asks > 0 { &mut self.asks } else { &mut self.confirmations }) -= 1;
            let mut issuer = Issuer::default();
            issuer.observe(self.highest);
            let token = issuer.propose(Timestamp(now.as_micros() as i64 + 1 + 10 * me as i64));
            self.observe(token);
            (token, after)
        };
        self.request = Some(Request {
            roster,
            renews: self.guard.is_some(),
            sent: now,
            token,
            confirms: confirms.map(|(_, seats)| seats).unwrap_or_default(),
            after,
            votes: Default::default(),
        });
    }

    /// A client that will not ask again forgets its tokens, which makes for fewer states.
    fn observe(&mut self, token: Token) {
        self.highest = if self.may_confirm() { self.highest.max(token) } else { Token::default() };
    }

    /// Counts a vote. Returns the request if it has won the lock.
    pub(super) fn count(
        &mut self,
        scenario: &Scenario,
        place: usize,
        vote: Vote,
        now: Duration,
    ) -> Option<Request> {
        self.observe(vote.floor);
        let request = self.request.as_mut()?;
        request.votes[place] = Some(vote);
        let verdict = request.verdict(scenario)?;
        let mut request = self.request.take()?;
        let valid_until = DRIFT.valid_until(Moment::ORIGIN + request.sent, scenario.lease);
        match verdict {
            Verdict::Confirm { granted, .. } if self.may_confirm() => {
                self.confirms = Some((request.roster.stamp, granted));
                None
            }
            Verdict::Won { .. } if Moment::ORIGIN + now < valid_until => {
                if scenario.has(Fault::Counters) {
                    request.token = request.votes.iter().flatten().map(|vote| vote.floor).max()?;
                }
                self.guard = Some(Guard { token: request.token, valid_until });
                (!request.renews).then_some(request)
            }
            _ => None,
        }
    }

    /// A client whose guard lapses stops there, as if it had died.
    pub(super) fn watch_clock(&mut self, now: Duration) {
        if self.guard.is_some_and(|guard| guard.valid_until <= Moment::ORIGIN + now) {
            *self = Self::default();
        }
    }

    pub(super) fn release(&mut self) {
        (self.guard, self.request, self.confirms) = (None, None, None);
    }
}
