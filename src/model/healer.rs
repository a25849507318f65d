//! A healer that carries out a step one request at a time, while everything else goes on.

use std::time::Duration;

use super::{
    node::{self, Content, Node, Page, Write},
    scenario::{Fault, Scenario},
    shared::Shared,
    survey::Look,
};
use crate::protocol::{paxos, record::Record, roster::Roster};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Healer {
    pub(super) known: Shared<Roster>,
    pub(super) task: Task,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Task {
    Idle,
    /// What it has seen so far, by node.
    Looking(Vec<Option<Look>>),
    Writing(Vec<Write>),
    /// Phase 1 of Paxos.
    Promising {
        round: u64,
        wanted: Shared<Roster>,
        pending: Vec<Write>,
        promised: Vec<Write>,
    },
    /// Phase 2, or a founding: `value` is chosen once `missing` more writes have taken effect.
    Choosing {
        value: Shared<Roster>,
        missing: usize,
        pending: Vec<Write>,
    },
    Copying(Transfer),
}

/// A copy between two places of the roster that the healer knows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Transfer {
    pub(super) source: usize,
    pub(super) target: usize,
    /// Once it has been read.
    pub(super) page: Option<Page>,
    /// Notes on the target that the source is done.
    pub(super) then: Write,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Move {
    Write {
        node: usize,
    },
    /// Goes on to phase 2 with the promises that it has.
    Propose,
    Read,
    Merge,
}

impl Healer {
    pub(super) fn is_within(&self, scenario: &Scenario) -> bool {
        let Task::Promising { round, wanted, .. } = &self.task else { return true };
        *round <= scenario.rounds && wanted.stamp.epoch.0 <= scenario.epochs
    }

    /// What it can do next. The first is what an orderly healer does.
    pub(super) fn moves(&self, nodes: &[Node]) -> Vec<Move> {
        let writes = |pending: &[Write]| -> Vec<_> {
            let due = pending.iter().filter(|write| nodes[write.node].takes(write));
            due.map(|write| Move::Write { node: write.node }).collect()
        };
        match &self.task {
            Task::Idle | Task::Looking(_) => Vec::new(),
            Task::Writing(pending) | Task::Choosing { pending, .. } => writes(pending),
            Task::Promising { pending, promised, .. } => {
                let mut moves = writes(pending);
                moves.extend((promised.len() >= self.known.majority()).then_some(Move::Propose));
                moves
            }
            Task::Copying(Transfer { page: None, .. }) => vec![Move::Read],
            Task::Copying(_) => vec![Move::Merge],
        }
    }

    /// Returns the roster that the move has got chosen, if any.
    pub(super) fn make(
        &mut self,
        scenario: &Scenario,
        next: Move,
        nodes: &mut [Node],
        now: Duration,
    ) -> Option<Shared<Roster>> {
        let mut send = |pending: &mut Vec<Write>, node: usize| {
            let write = pending.remove(pending.iter().position(|w| w.node == node).unwrap());
            nodes[node].write(&write, now);
            write
        };
        match (&mut self.task, next) {
            (Task::Writing(pending), Move::Write { node }) => drop(send(pending, node)),
            (Task::Promising { pending, promised, .. }, Move::Write { node }) => {
                promised.push(send(pending, node));
                promised.sort_by_key(|write| write.node);
            }
            (Task::Promising { wanted, promised, .. }, Move::Propose) => {
                self.task = propose(scenario, wanted, promised, self.known.majority());
            }
            (Task::Choosing { value, missing, pending }, Move::Write { node }) => {
                send(pending, node);
                *missing -= 1;
                if *missing == 0 {
                    *self = Self { known: value.clone(), task: Task::Idle };
                    return Some(self.known.clone());
                }
            }
            (Task::Copying(transfer), _) => {
                self.task = transfer.advance(scenario, &self.known, nodes, now);
            }
            (task, _) => unreachable!("{next:?} is no move of {task:?}"),
        }
        None
    }

    /// Drops the writes that are bound to fail, and a task that cannot succeed without them.
    pub(super) fn prune(&mut self, nodes: &[Node]) {
        let (pending, needed) = match &mut self.task {
            Task::Writing(pending) => (pending, 1),
            Task::Promising { pending, promised, .. } => {
                (pending, self.known.majority().saturating_sub(promised.len()))
            }
            Task::Choosing { pending, missing, .. } => (pending, *missing),
            _ => return,
        };
        pending.retain(|write| nodes[write.node].may_take(write));
        if pending.len() < needed {
            self.task = Task::Idle;
        }
    }
}

fn propose(scenario: &Scenario, wanted: &Roster, promised: &[Write], needed: usize) -> Task {
    fn record(write: &Write) -> &Shared<Record> {
        let Content::Revised(record) = &write.new else { unreachable!("a promise is a revision") };
        record
    }
    let unfinished = paxos::unfinished(promised.iter().map(|write| &**record(write)));
    let value = unfinished.filter(|_| !scenario.has(Fault::OwnRoster)).unwrap_or(wanted);
    let accept = |write: &Write| Write {
        old: Some(record(write).clone()),
        new: Content::revised(paxos::accept(record(write), value)),
        ..*write
    };
    let pending = promised.iter().map(accept).collect();
    Task::Choosing { value: value.clone().into(), missing: needed, pending }
}

impl Transfer {
    /// Reads the page, or merges it. The task ends if the node is no longer behind its gate.
    fn advance(
        &self,
        scenario: &Scenario,
        roster: &Roster,
        nodes: &mut [Node],
        now: Duration,
    ) -> Task {
        let seat = &roster.seats[if self.page.is_some() { self.target } else { self.source }];
        let node = &mut nodes[node::number(seat)];
        if !node.admits(roster.stamp, &seat.incarnation) {
            return Task::Idle;
        }
        let Some(page) = &self.page else {
            return Task::Copying(Self {
                page: Some(node.page(roster.stamp.epoch)),
                ..self.clone()
            });
        };
        if !(scenario.has(Fault::NoMerge) && roster.leaving.is_some()) {
            node.merge(scenario, page, now);
        }
        Task::Writing(vec![self.then.clone()])
    }
}
