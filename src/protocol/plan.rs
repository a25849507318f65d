//! What to do next to bring the nodes in line with the roster.
//!
//! The plan depends on nothing but what the nodes store, so any client can finish what another
//! began. It keeps one invariant: for every valid guard, and for the highest token, the ready
//! seats that lack it are a minority.

use std::time::Duration;

use super::{
    paxos,
    quorum::majority,
    record::{Observation, Record, Standing},
    roster::{Generation, Recruit, Roster},
    time::Timestamp,
    token::Token,
    validity::Drift,
};

/// One step. Numbers are places in the list of nodes that the plan was made for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// Nothing is wrong, or nothing can be done about it until more nodes answer.
    Rest,
    /// Write these records.
    Install(Vec<(usize, Record)>),
    /// Make candidates of these nodes, which have no vote.
    Enlist(Vec<usize>),
    /// Propose this roster for the next epoch.
    Agree(Roster),
    /// Merge what `source` has, from `cursor` on, into `target`.
    Copy { target: usize, source: usize, cursor: u64 },
    /// No quorum is intact. Make candidates of these nodes, which ends their votes.
    Dissolve(Vec<usize>),
    /// Every node is a candidate, but a lease from before may run this much longer.
    Wait(Duration),
    /// Found a new generation on the candidates.
    Found,
}

/// The next step for `roster`. `nodes` has what was seen in each seat.
pub(crate) fn next(roster: &Roster, nodes: &[Option<&Observation>], drift: Drift) -> Step {
    let survey = Survey { roster, nodes };
    let behind = survey.with(Standing::Behind);
    let installs: Vec<_> = behind
        .filter_map(|(place, record)| {
            Some((place, record.install(roster, roster.seat_of(&record.incarnation)?)))
        })
        .collect();
    if !installs.is_empty() {
        return Step::Install(installs);
    }
    if survey.with(Standing::Ready).count() >= roster.majority() {
        return survey.change(drift).or_else(|| survey.copy()).unwrap_or(Step::Rest);
    }
    let everyone: Option<Vec<_>> = nodes.iter().copied().collect();
    let refound =
        |everyone: Vec<_>| refound(Some(roster), &everyone, drift.outlast(roster.horizon));
    survey.copy().or_else(|| everyone.map(refound)).unwrap_or(Step::Rest)
}

struct Survey<'a> {
    roster: &'a Roster,
    nodes: &'a [Option<&'a Observation>],
}

impl<'a> Survey<'a> {
    fn standings(&self) -> impl Iterator<Item = (usize, &'a Observation, Standing)> {
        self.nodes
            .iter()
            .enumerate()
            .filter_map(|(place, &node)| Some((place, node?, node?.standing(Some(self.roster)))))
    }

    fn with(&self, wanted: Standing) -> impl Iterator<Item = (usize, &'a Record)> {
        let nodes = self.standings().filter(move |&(.., standing)| standing == wanted);
        nodes.filter_map(|(place, node, _)| Some((place, node.record.as_ref()?)))
    }

    /// The ready nodes that stay, if a seat is leaving.
    fn stayers(&self) -> impl Iterator<Item = (usize, &'a Record)> {
        let leaver = self.roster.leaver();
        self.with(Standing::Ready).filter(move |&(place, _)| leaver.is_some_and(|l| l != place))
    }

    /// A step towards another roster, which takes a quorum of ready nodes.
    fn change(&self, drift: Drift) -> Option<Step> {
        let roster = self.roster;
        if let Some(unfinished) = paxos::unfinished(self.with(Standing::Ready).map(|(_, r)| r)) {
            return Some(Step::Agree(unfinished.clone()));
        }

        let lost = self.standings().filter(|(.., standing)| needs_enlisting(*standing));
        let lost: Vec<_> = lost.map(|(place, ..)| place).collect();
        if !lost.is_empty() {
            return Some(Step::Enlist(lost));
        }

        let recruits: Vec<_> = self
            .with(Standing::Candidate)
            .map(|(place, record)| (place, recruit(&roster.seats[place].address, record)))
            .collect();
        if !recruits.is_empty() {
            return Some(Step::Agree(roster.admit(recruits)));
        }

        let all_besides = |old| self.with(Standing::Ready).filter(|&(at, _)| at != old).count();
        if let Some(old) = roster.predecessor()
            && all_besides(old) == roster.seats.len() - 1
        {
            return Some(Step::Agree(roster.drain(old)));
        }

        let drained = self.stayers().filter(|(_, record)| record.has_copy(roster)).count();
        if drained >= majority(roster.seats.len() - 1) {
            return Some(Step::Agree(roster.remove()));
        }

        let outlasted = |node: &Observation| node.age >= Some(drift.outlast(roster.horizon));
        let settled = self.standings().filter(|&(_, n, s)| s == Standing::Ready && outlasted(n));
        if roster.horizon > roster.max_lease && settled.count() >= roster.majority() {
            return Some(Step::Agree(roster.settle()));
        }
        None
    }

    /// The next part of a copy: to a learner, or to a node that stays while another leaves.
    fn copy(&self) -> Option<Step> {
        let roster = self.roster;
        if self.with(Standing::Ready).count() < roster.cover() {
            return None;
        }
        let undrained = self.stayers().filter(|(_, record)| !record.has_copy(roster));
        let (target, record) = self.with(Standing::Learner).chain(undrained).next()?;
        let cursor_of = |nonce| record.copy.reading.filter(|r| r.0 == nonce).map(|r| r.1);
        // Go on where the last client stopped. A target that is a source costs no reading.
        let (source, nonce) = self
            .with(Standing::Ready)
            .map(|(place, source)| (place, source.incarnation.nonce))
            .filter(|(_, nonce)| !record.copy.done.contains(nonce))
            .max_by_key(|&(place, nonce)| (cursor_of(nonce).is_some(), place == target))?;
        Some(Step::Copy { target, source, cursor: cursor_of(nonce).unwrap_or(0) })
    }
}

/// Whether a node needs a new incarnation before it can take a seat.
pub(crate) fn needs_enlisting(standing: Standing) -> bool {
    matches!(standing, Standing::Lost(_) | Standing::Dropped | Standing::Retired)
}

pub(crate) fn recruit(address: &str, candidate: &Record) -> Recruit {
    Recruit { address: address.to_owned(), incarnation: candidate.incarnation.clone() }
}

/// The next step towards a new generation on all of `nodes`, which waits until each has been a
/// candidate for `wait`. By then every guard that any of them voted for is invalid (P1).
pub(crate) fn refound(remembered: Option<&Roster>, nodes: &[&Observation], wait: Duration) -> Step {
    if nodes.iter().any(|node| node.standing(remembered) == Standing::Foreign) {
        return Step::Rest;
    }
    let waiting =
        |node: &Observation| node.standing(remembered) == Standing::Candidate && node.age.is_some();
    let others: Vec<_> = (0..nodes.len()).filter(|&place| !waiting(nodes[place])).collect();
    if !others.is_empty() {
        return Step::Dissolve(others);
    }

    // A newer roster may have a longer horizon, which every client that could found must know.
    let records = nodes.iter().filter_map(|node| node.record.as_ref()).enumerate();
    let lessons: Vec<_> = records
        .filter(|(_, record)| record.roster.as_ref() != remembered)
        .filter_map(|(place, record)| Some((place, record.remember(remembered?))))
        .collect();
    if !lessons.is_empty() {
        return Step::Install(lessons);
    }

    let waited = nodes.iter().filter_map(|node| node.age).min().unwrap_or_default();
    if waited < wait { Step::Wait(wait - waited) } else { Step::Found }
}

/// A generation whose tokens are above all earlier ones: those that the nodes kept, and by way of
/// the clock those that they lost (P2).
pub(crate) fn generation(
    remembered: Option<&Roster>,
    nodes: &[&Observation],
    now: Timestamp,
    id: u64,
) -> Generation {
    let earlier = remembered.map(|roster| roster.stamp.generation.floor.plus(1));
    let found = nodes.iter().map(|node| node.highest).chain(earlier);
    Generation { floor: found.fold(Token::saturating(now.0), Token::max), id }
}
