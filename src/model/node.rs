//! A node, as the Lua scripts make it behave for one exclusive lock.

use std::time::Duration;

use super::{
    client::Request,
    scenario::{Fault, Scenario},
    shared::Shared,
    survey::Look,
};
use crate::{
    Token,
    protocol::{
        record::{Phase, Record, Server},
        roster::{Epoch, Incarnation, Roster, Seat, Stamp},
    },
};

/// How a node loses its state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Loss {
    Flush,
    RestartEmpty,
    /// From a snapshot that was taken when the cluster was founded.
    RestartStale,
}

/// The states of `entries.lua` that a holder goes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum State {
    Granted,
    Copied,
    Held,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Entry {
    pub(super) state: State,
    pub(super) epoch: Epoch,
    token: Token,
    expiry: Duration,
}

/// A node's answer to an ask or a renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Vote {
    pub(super) granted: bool,
    pub(super) kept: bool,
    pub(super) floor: Token,
    /// A lease may have run out while the request was on its way.
    pub(super) outdated: bool,
}

/// What a copy takes from one node to another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Page {
    pub(super) entries: [Option<Entry>; 2],
    highest: Token,
}

/// A compare-and-set of a record, through a connection to one run of the server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Write {
    pub(super) node: usize,
    pub(super) run: u8,
    pub(super) old: Option<Shared<Record>>,
    pub(super) new: Content,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Content {
    Revised(Shared<Record>),
    /// The first record of an incarnation, which remembers this roster.
    Candidate(Shared<Roster>),
}

impl Content {
    /// Records are compared whole. Their revisions would only tell equal states apart.
    pub(super) fn revised(record: Record) -> Self {
        Self::Revised(Record { revision: 0, ..record }.into())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Node {
    pub(super) record: Option<Shared<Record>>,
    /// One for each client.
    pub(super) entries: [Option<Entry>; 2],
    run: u8,
    /// How many incarnations it has begun, which makes its nonces unique.
    lives: u8,
    /// When it became a candidate.
    since: Duration,
    floor: Token,
    highest: Token,
    /// Requests that were sent before this are outdated.
    lapsed: Duration,
}

/// Nodes are numbered, and the number is the address.
pub(super) fn number(seat: &Seat) -> usize {
    usize::from(seat.address.as_bytes()[0] - b'0')
}

pub(super) fn server(node: usize, run: u8) -> Server {
    Server { run_id: format!("{node}.{run}"), promotion: None }
}

impl Node {
    pub(super) fn enlist(&mut self, node: usize, remembered: Option<&Roster>, now: Duration) {
        self.lives += 1;
        let nonce = 100 * node as u64 + u64::from(self.lives);
        self.record = Some(Record::candidate(&server(node, self.run), nonce, remembered).into());
        (self.entries, self.floor) = (Default::default(), self.highest);
        (self.since, self.lapsed) = (now, Duration::ZERO);
    }

    pub(super) fn lose(&mut self, scenario: &Scenario, loss: Loss, snapshot: &Self) {
        let (record, run) = match loss {
            _ if scenario.has(Fault::VotesAtOnce) => (self.record.take(), self.run),
            Loss::Flush => (None, self.run),
            Loss::RestartEmpty => (None, self.run + 1),
            Loss::RestartStale => (snapshot.record.clone(), self.run + 1),
        };
        *self = Self { record, run, lives: self.lives, ..Self::default() };
    }

    pub(super) fn look(&self, now: Duration) -> Look {
        let (run, record, highest) = (self.run, self.record.clone(), self.highest);
        Look { run, record, highest, age: now - self.since }
    }

    /// The record, unless it is from an earlier run.
    fn intact(&self) -> Option<&Record> {
        let run = |record: &Record| record.incarnation.run_id.as_bytes()[2] - b'0';
        self.record.as_deref().filter(|record| run(record) == self.run)
    }

    /// The roster in which the node is ready.
    pub(super) fn ready_in(&self) -> Option<&Roster> {
        self.intact().filter(|record| record.phase == Phase::Ready)?.installed()
    }

    /// Whether a request for this stamp and incarnation gets through the gate.
    pub(super) fn admits(&self, stamp: Stamp, incarnation: &Incarnation) -> bool {
        let own = self.intact().filter(|record| record.incarnation.nonce == incarnation.nonce);
        own.and_then(Record::installed).is_some_and(|roster| roster.stamp == stamp)
    }

    pub(super) fn votes(&self, scenario: &Scenario, stamp: Stamp, seat: &Seat) -> bool {
        self.ready_in().is_some_and(|own| {
            let stamp = if scenario.has(Fault::NoNewEpoch) { own.stamp } else { stamp };
            self.admits(stamp, &seat.incarnation)
        })
    }

    /// Whether `write` would take effect now.
    pub(super) fn takes(&self, write: &Write) -> bool {
        self.run == write.run && self.record == write.old
    }

    /// Whether it ever could. A record never comes back, but a flush brings back the lack of one.
    pub(super) fn may_take(&self, write: &Write) -> bool {
        self.takes(write) || self.run == write.run && write.old.is_none()
    }

    /// `record.lua`.
    pub(super) fn write(&mut self, write: &Write, now: Duration) {
        match &write.new {
            Content::Candidate(remembered) => self.enlist(write.node, Some(remembered), now),
            Content::Revised(record) => {
                if let Some(roster) = record.installed() {
                    self.raise_floor(roster.stamp.generation.floor);
                    self.since = Duration::ZERO;
                }
                self.record = Some(record.clone());
            }
        }
    }

    fn raise_floor(&mut self, token: Token) {
        self.floor = self.floor.max(token);
        self.highest = self.highest.max(token);
    }

    /// Takes out a client's entry, which leaves its token in the floor.
    pub(super) fn remove(&mut self, client: usize) -> Option<Entry> {
        self.entries[client].take().inspect(|entry| self.raise_floor(entry.token))
    }

    pub(super) fn has_expired(&self, now: Duration) -> bool {
        self.entries.iter().flatten().any(|entry| entry.expiry <= now)
    }

    /// Removes what had expired when the request was `sent`.
    pub(super) fn sweep(&mut self, sent: Duration) {
        for client in 0..self.entries.len() {
            let Some(entry) = self.entries[client].filter(|e| e.expiry <= sent) else { continue };
            self.remove(client);
            self.lapsed = self.lapsed.max(entry.expiry);
        }
    }

    /// `ask` and `renew` in `operations.lua`.
    pub(super) fn vote(&mut self, scenario: &Scenario, client: usize, request: &Request) -> Vote {
        let outdated = request.sent < self.lapsed && !scenario.has(Fault::LateAsksCount);
        self.sweep(request.sent);
        let own = self.remove(client);
        let was = |state| own.is_some_and(|own| own.state == state);
        let granted = self.entries[1 - client].is_none()
            || request.renews && own.is_some()
            || scenario.has(Fault::CopyVotes) && was(State::Copied);
        let counts = scenario.has(Fault::Counters);
        let token = if counts { self.highest.plus(1) } else { request.token };
        if granted {
            let (state, epoch) = match request.renews {
                true => (State::Held, Epoch::NONE),
                false => (State::Granted, request.roster.stamp.epoch),
            };
            let expiry = own.map_or(Duration::ZERO, |own| own.expiry);
            let expiry = expiry.max(request.sent + scenario.lease);
            self.entries[client] = Some(Entry { state, epoch, token, expiry });
            self.highest = self.highest.max(token);
        }
        let floor = if counts && granted { token } else { self.floor };
        Vote { granted, kept: granted && was(State::Granted), floor, outdated }
    }

    /// `portable` in `topology::copy`.
    pub(super) fn page(&self, epoch: Epoch) -> Page {
        let portable = |entry: Option<Entry>| {
            let entry = entry.filter(|e| e.state != State::Granted || e.epoch != epoch)?;
            Some(Entry { state: State::Copied, epoch: Epoch::NONE, ..entry })
        };
        Page { entries: self.entries.map(portable), highest: self.highest }
    }

    /// `merge` in `operations.lua`.
    pub(super) fn merge(&mut self, scenario: &Scenario, page: &Page, now: Duration) {
        self.raise_floor(page.highest);
        if !scenario.has(Fault::CopyForgetsLapses) {
            self.lapsed = self.lapsed.max(now);
        }
        for (client, new) in page.entries.into_iter().enumerate() {
            let Some(new) = new else { continue };
            if let Some(rival) = &mut self.entries[1 - client] {
                rival.state = rival.state.max(State::Copied);
            }
            let own = &mut self.entries[client];
            let old = own.unwrap_or(new);
            let (state, token) = (old.state.max(new.state), old.token.max(new.token));
            *own = Some(Entry { state, token, expiry: old.expiry.max(new.expiry), ..new });
        }
        self.sweep(now);
    }
}
