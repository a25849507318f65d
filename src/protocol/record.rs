//! What a node stores about its own place in the cluster.
//!
//! A record changes only by compare-and-set on its revision. So the node needs no logic of its
//! own: clients work out each change here, and it takes effect only on the state that they saw.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    paxos::{self, Acceptor},
    roster::{Epoch, Incarnation, Roster, Seat},
    token::Token,
};

/// What a server says about itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Server {
    pub(crate) run_id: String,
    /// Its `master_replid2` unless that is zero. A replica gets a new one when it is promoted.
    pub(crate) promotion: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// Emptied and given a nonce, but in no roster yet.
    Candidate,
    /// In the roster. It hears releases and takes a copy, but has no vote and is never a source.
    Learner,
    Ready,
    /// A tombstone, which points clients to the roster that left the node out.
    Retired,
}

/// How far a copy has come. It is stored on its target, so that any client can go on with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The nonces of the sources that were read to the end.
    pub(crate) done: Vec<u64>,
    /// The nonce of the source that is being read, and the cursor of its scan.
    pub(crate) reading: Option<(u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) incarnation: Incarnation,
    /// The server's `promotion` when the incarnation began.
    pub(crate) promotion: Option<String>,
    /// Counts the changes of this incarnation's record.
    pub(crate) revision: u64,
    pub(crate) phase: Phase,
    /// The roster that a member has installed, or that another node remembers.
    pub(crate) roster: Option<Roster>,
    /// The agreement on the roster after that one.
    pub(crate) acceptor: Acceptor,
    pub(crate) copy: Progress,
}

impl Record {
    /// The first record of a new incarnation. Writing it empties the node.
    pub(crate) fn candidate(server: &Server, nonce: u64, remembered: Option<&Roster>) -> Self {
        Self {
            incarnation: Incarnation { run_id: server.run_id.clone(), nonce },
            promotion: server.promotion.clone(),
            revision: 0,
            phase: Phase::Candidate,
            roster: remembered.cloned(),
            acceptor: Acceptor::default(),
            copy: Progress::default(),
        }
    }

    /// Whether a record that was read from a node holds only sound rosters.
    pub(crate) fn is_sound(&self) -> bool {
        self.roster.iter().chain(paxos::unfinished([self].into_iter())).all(Roster::is_sound)
    }

    /// The next revision, after `change`.
    pub(crate) fn revise(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = self.clone();
        next.revision = next.revision.saturating_add(1);
        change(&mut next);
        next
    }

    /// The roster in which this node is a learner or ready.
    pub(crate) fn installed(&self) -> Option<&Roster> {
        self.roster.as_ref().filter(|_| matches!(self.phase, Phase::Learner | Phase::Ready))
    }

    /// Brings the node into the epoch of a roster that names it, which fences the requests of
    /// earlier epochs. A founding member has nothing to learn.
    pub(crate) fn install(&self, roster: &Roster, seat: &Seat) -> Self {
        let copy_holds = self.phase == Phase::Learner
            && roster.leaving.is_none()
            && self.roster.as_ref().is_some_and(|old| {
                old.stamp.epoch.0 + 1 == roster.stamp.epoch.0
                    && old.seats.len() == roster.seats.len()
            });
        self.revise(|next| {
            if next.phase == Phase::Candidate {
                let founder = seat.admitted == Epoch::FIRST;
                next.phase = if founder { Phase::Ready } else { Phase::Learner };
            }
            if !copy_holds {
                next.copy = Progress::default();
            }
            next.roster = Some(roster.clone());
            next.acceptor = Acceptor::default();
        })
    }

    /// Has a node outside the roster remember it.
    pub(crate) fn remember(&self, roster: &Roster) -> Self {
        self.revise(|next| next.roster = Some(roster.clone()))
    }

    pub(crate) fn retire(&self, roster: &Roster) -> Self {
        Self { phase: Phase::Retired, ..self.remember(roster) }
    }

    /// Whether the copy has read enough of the roster's nodes to have every lease and token.
    pub(crate) fn has_copy(&self, roster: &Roster) -> bool {
        let read = |seat: &&Seat| self.copy.done.contains(&seat.incarnation.nonce);
        roster.seats.iter().filter(read).count() >= roster.cover()
    }

    /// Notes that `source` was read up to `cursor`, or to its end if that is `None`. A learner
    /// whose copy is whole becomes ready.
    pub(crate) fn copied(&self, roster: &Roster, source: u64, cursor: Option<u64>) -> Self {
        self.revise(|next| {
            next.copy.reading = cursor.map(|cursor| (source, cursor));
            if cursor.is_none() {
                next.copy.done.push(source);
            }
            if next.has_copy(roster) {
                next.phase = Phase::Ready;
            }
        })
    }
}

/// One look at a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Observation {
    pub(crate) server: Server,
    pub(crate) record: Option<Record>,
    /// How long the node has been in its phase and epoch, by its own clock. `None` if that clock
    /// has stepped back past the start.
    pub(crate) age: Option<Duration>,
    /// The highest token that the node has seen.
    pub(crate) highest: Token,
}

/// What a node is to a roster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Standing {
    Ready,
    Learner,
    /// Intact and in the roster, which it has yet to install.
    Behind,
    /// Fit to be put in the next roster.
    Candidate,
    /// A member of an earlier roster that has not heard that it was left out.
    Dropped,
    Retired,
    /// Its state cannot be trusted, for this reason.
    Lost(&'static str),
    /// A living member of another cluster. It is never overwritten.
    Foreign,
}

impl Observation {
    /// The node's record, if it has kept all its state since that was first written.
    pub(crate) fn intact(&self) -> Result<&Record, &'static str> {
        let record = self.record.as_ref().ok_or("it is empty")?;
        if record.incarnation.run_id != self.server.run_id {
            Err("it restarted with old state")
        } else if self.server.promotion.is_some() && self.server.promotion != record.promotion {
            Err("it has been a replica")
        } else {
            Ok(record)
        }
    }

    /// The node's standing in `roster`, which is at least as new as any that the node holds.
    pub(crate) fn standing(&self, roster: Option<&Roster>) -> Standing {
        let record = match self.intact() {
            Ok(record) => record,
            Err(reason) => return Standing::Lost(reason),
        };
        let seat = roster.and_then(|roster| roster.seat_of(&record.incarnation));
        let Some(installed) = record.installed() else {
            return match (record.phase, seat) {
                (Phase::Retired, _) => Standing::Retired,
                (_, Some(_)) => Standing::Behind,
                (_, None) => Standing::Candidate,
            };
        };
        let Some(roster) = roster.filter(|roster| roster.cluster == installed.cluster) else {
            return Standing::Foreign;
        };
        let admission = |seat: Option<&Seat>| seat.map(|seat| seat.admitted);
        if installed.stamp.generation != roster.stamp.generation
            || seat.is_none()
            || admission(seat) != admission(installed.seat_of(&record.incarnation))
        {
            Standing::Dropped
        } else if installed.stamp < roster.stamp {
            Standing::Behind
        } else if record.phase == Phase::Ready {
            Standing::Ready
        } else {
            Standing::Learner
        }
    }
}
