//! Single-decree Paxos on the next roster, among the ready members of the current one.
//!
//! An acceptor's state is part of its record, and each step is one compare-and-set. A node that
//! lost its state is not ready, so it is no acceptor.

use serde::{Deserialize, Serialize};

use super::{record::Record, roster::Roster};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Ballot {
    round: u64,
    proposer: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Acceptor {
    promised: Ballot,
    accepted: Option<(Ballot, Roster)>,
}

/// A ballot above all that these acceptors have promised.
pub(crate) fn ballot<'a>(acceptors: impl Iterator<Item = &'a Record>, proposer: u64) -> Ballot {
    let round = acceptors.map(|record| record.acceptor.promised.round).max().unwrap_or(0);
    Ballot { round: round.saturating_add(1), proposer }
}

/// Phase 1: the record after it has promised to take no lower ballot.
pub(crate) fn promise(record: &Record, ballot: Ballot) -> Option<Record> {
    (ballot > record.acceptor.promised).then(|| record.revise(|r| r.acceptor.promised = ballot))
}

/// The roster that may already have been chosen, which a proposer must prefer to its own.
pub(crate) fn unfinished<'a>(acceptors: impl Iterator<Item = &'a Record>) -> Option<&'a Roster> {
    let accepted = acceptors.filter_map(|record| record.acceptor.accepted.as_ref());
    accepted.max_by_key(|(ballot, _)| *ballot).map(|(_, roster)| roster)
}

/// Phase 2: the record after it has accepted `roster` under the ballot that it promised.
pub(crate) fn accept(promised: &Record, roster: &Roster) -> Record {
    promised.revise(|r| r.acceptor.accepted = Some((r.acceptor.promised, roster.clone())))
}
