//! From what a healer saw to the requests that it sends, as in `topology::steps`.

use std::{sync::Mutex, time::Duration};

use foldhash::HashMap;

use super::{
    healer::{Healer, Task, Transfer},
    node::{self, Content, Write},
    scenario::{Change, DRIFT, Fault, Scenario},
    shared::Shared,
};
use crate::{
    Token,
    protocol::{
        choice, paxos,
        plan::{self, Step},
        record::{Observation, Record, Standing},
        roster::Roster,
        time::Timestamp,
    },
};

/// An `Observation` that is cheap to keep.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Look {
    pub(super) run: u8,
    pub(super) record: Option<Shared<Record>>,
    pub(super) age: Duration,
    pub(super) highest: Token,
}

/// All that a healer's next step depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Survey {
    pub(super) healer: usize,
    pub(super) known: Shared<Roster>,
    /// By node.
    pub(super) looks: Vec<Option<Look>>,
    /// Whether to propose the operator's next change, and not to follow the plan.
    pub(super) operates: bool,
    pub(super) now: Duration,
}

/// What came of each survey so far. Many states share one.
#[derive(Default)]
pub(super) struct Plans(Mutex<HashMap<Survey, Healer>>);

impl Survey {
    /// The healer once it has made up its mind.
    pub(super) fn conclude(self, scenario: &Scenario) -> Healer {
        let mut plans = scenario.plans.0.lock().unwrap();
        plans.entry(self).or_insert_with_key(|survey| survey.plan(scenario)).clone()
    }

    fn plan(&self, scenario: &Scenario) -> Healer {
        let observe = |(node, look): (usize, &Option<Look>)| {
            let Look { run, record, age, highest } = look.clone()?;
            let (server, record) = (node::server(node, run), record.as_deref().cloned());
            Some(Observation { server, record, age: Some(age), highest })
        };
        let seen: Vec<_> = self.looks.iter().enumerate().map(observe).collect();
        let members = |roster: &Roster| -> Vec<_> {
            roster.seats.iter().map(|seat| seen[node::number(seat)].as_ref()).collect()
        };
        let nodes = seen.iter().flatten();
        let roster = choice::roster(Some(&self.known), &members(&self.known), nodes, true).unwrap();

        let (members, roster) = (members(roster), Shared::from(roster.clone()));
        let view = View { survey: self, seen: &seen, members, roster };
        let step = match self.operates {
            true => view.next_change(scenario).map_or(Step::Rest, Step::Agree),
            false => plan::next(&view.roster, &view.members, DRIFT),
        };
        let shirks = scenario.has(Fault::NoRefounding) && matches!(step, Step::Dissolve(_));
        Healer { task: if shirks { Task::Idle } else { view.task(step) }, known: view.roster }
    }
}

struct View<'a> {
    survey: &'a Survey,
    /// By node.
    seen: &'a [Option<Observation>],
    /// By place in the roster.
    members: Vec<Option<&'a Observation>>,
    roster: Shared<Roster>,
}

impl View<'_> {
    fn record(&self, place: usize) -> &Record {
        self.members[place].and_then(|seen| seen.record.as_ref()).unwrap()
    }

    fn write(&self, place: usize, new: Content) -> Write {
        let node = node::number(&self.roster.seats[place]);
        let look = self.survey.looks[node].clone().unwrap();
        Write { node, run: look.run, old: look.record, new }
    }

    /// Unlike `Admin`, it does not wait for the cluster to be steady. Safety must not need that.
    fn next_change(&self, scenario: &Scenario) -> Option<Roster> {
        let roster = &*self.roster;
        let place = |node| roster.seats.iter().position(|seat| node::number(seat) == node);
        let recruit = |node: usize| {
            let seen = self.seen[node].as_ref()?;
            let record = seen.record.as_ref()?;
            let is_fit = seen.standing(Some(roster)) == Standing::Candidate;
            is_fit.then(|| plan::recruit(&node.to_string(), record))
        };
        let mut own = scenario.changes.iter().skip(self.survey.healer).step_by(scenario.healers);
        let change = own.find(|change| match **change {
            Change::Add(new) => place(new).is_none(),
            Change::Remove(old) | Change::Replace { old, .. } => place(old).is_some(),
        });
        match *change? {
            Change::Replace { old, new } if roster.seats.len() <= 2 => {
                Some(roster.succeed(place(old)?, recruit(new)?))
            }
            Change::Replace { old, new } => Some(roster.admit([(place(old)?, recruit(new)?)])),
            _ if roster.leaving.is_some() => None,
            Change::Add(new) => Some(roster.add(recruit(new)?)),
            Change::Remove(old) => Some(roster.drain(place(old)?)),
        }
    }

    fn task(&self, step: Step) -> Task {
        match step {
            Step::Rest | Step::Wait(_) => Task::Idle,
            Step::Install(records) => {
                let write = |(place, new)| self.write(place, Content::revised(new));
                Task::Writing(records.into_iter().map(write).collect())
            }
            Step::Enlist(places) | Step::Dissolve(places) => {
                let write = |place| self.write(place, Content::Candidate(self.roster.clone()));
                Task::Writing(places.into_iter().map(write).collect())
            }
            Step::Agree(wanted) => self.agree(wanted),
            Step::Copy { target, source, .. } => {
                let nonce = self.record(source).incarnation.nonce;
                let done = self.record(target).copied(&self.roster, nonce, None);
                let then = self.write(target, Content::revised(done));
                match source == target {
                    true => Task::Writing(vec![then]),
                    false => Task::Copying(Transfer { source, target, page: None, then }),
                }
            }
            Step::Found => self.found(),
        }
    }

    fn agree(&self, wanted: Roster) -> Task {
        let is_ready = |&place: &usize| {
            self.members[place].is_some_and(|n| n.standing(Some(&self.roster)) == Standing::Ready)
        };
        let acceptors = || (0..self.members.len()).filter(is_ready);
        let records = acceptors().map(|place| self.record(place));
        let ballot = paxos::ballot(records, self.survey.healer as u64);
        let promise = |place| {
            Some(self.write(place, Content::revised(paxos::promise(self.record(place), ballot)?)))
        };
        Task::Promising {
            round: serde_json::json!(ballot)["round"].as_u64().unwrap(),
            wanted: wanted.into(),
            pending: acceptors().filter_map(promise).collect(),
            promised: Vec::new(),
        }
    }

    fn found(&self) -> Task {
        let (old, all) =
            (&*self.roster, self.members.iter().flatten().copied().collect::<Vec<_>>());
        let first = (0..all.len()).min_by_key(|&place| &all[place].server.run_id).unwrap();
        // An incarnation founds at most once, so its nonce serves as a random id.
        let id = self.record(first).incarnation.nonce;
        let now = Timestamp(self.survey.now.as_micros() as i64);
        let generation = plan::generation(Some(old), &all, now, id);
        let recruit = |place: usize| plan::recruit(&old.seats[place].address, self.record(place));
        let new =
            Roster::found(old.cluster, generation, old.max_lease, (0..all.len()).map(recruit));
        let founder = Content::revised(self.record(first).install(&new, &new.seats[first]));
        Task::Choosing { value: new.into(), missing: 1, pending: vec![self.write(first, founder)] }
    }
}
