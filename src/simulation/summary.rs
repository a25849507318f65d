//! How much happened in some runs.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
};

use super::world::Outcome;
use crate::{
    Token,
    chaos::history::{Event, GuardId},
};

#[derive(Default)]
pub(super) struct Summary(BTreeMap<String, u64>);

impl Summary {
    pub(super) fn add(&mut self, outcome: &Outcome) {
        let (mut rosters, mut last_release) = (BTreeSet::new(), None);
        let mut tokens = HashMap::<GuardId, Token>::new();
        for record in outcome.history.records() {
            match &record.event {
                Event::Granted { guard, kind, claim, .. } => {
                    self.count("grants", 1);
                    self.count(&format!("grants: {kind:?}"), 1);
                    // A round trip takes time, so this is the next token of one range.
                    let giver = last_release.filter(|&(at, _)| at == record.at);
                    let next = giver.map(|(_, giver): (_, GuardId)| tokens[&giver].plus(1));
                    self.count("passes within a client", (next == Some(claim.token)).into());
                    tokens.insert(*guard, claim.token);
                }
                Event::Released { guard } => last_release = Some((record.at, *guard)),
                Event::Lost { .. } => self.count("losses", 1),
                Event::Denied { .. } => self.count("refusals", 1),
                Event::Fault { name, .. } => {
                    self.count("faults", 1);
                    self.count(&format!("faults: {name}"), 1);
                }
                Event::Node { state, .. } => {
                    let stamp = state.strip_prefix("gate ").and_then(|gate| gate.split(' ').next());
                    rosters.extend(stamp.and_then(|stamp| stamp.split_once('.')));
                }
                _ => {}
            }
        }
        let generations = BTreeSet::from_iter(rosters.iter().map(|&(generation, _)| generation));
        self.count("roster changes", rosters.len().saturating_sub(generations.len()) as u64);
        self.count("refoundings", generations.len().saturating_sub(1) as u64);
        self.count("Redis commands", outcome.nodes.iter().map(|node| node.commands).sum());
        self.count("offers", outcome.nodes.iter().map(|node| node.offers).sum());
        self.count("simulated milliseconds", outcome.history.end().0 / 1000);
        self.count("seeds", 1);
    }

    fn count(&mut self, what: &str, more: u64) {
        *self.0.entry(what.to_owned()).or_default() += more;
    }

    pub(super) fn of(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or_default()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>12}  {what}"))
    }
}
