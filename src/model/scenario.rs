//! The bounds of one check, and the properties that it looks at.

use std::time::Duration;

use stateright::{Model, Property};

use super::{
    node::Loss,
    survey::Plans,
    world::{Action, World},
};
use crate::protocol::validity::Drift;

pub(super) const DRIFT: Drift = Drift(0.01);

pub(super) const ONE_HOLDER: &str = "two guards are never valid at once";
pub(super) const TOKENS_RISE: &str = "tokens are distinct, and rise";
pub(super) const ONE_ROSTER: &str = "one sound roster is chosen for each stamp";
pub(super) const HEALS: &str = "a healer that is left alone makes the cluster whole";

/// A state that a scenario must reach to be worth running.
pub(super) type Goal = (&'static str, fn(&Scenario, &World) -> bool);

pub(super) struct Scenario {
    /// The first roster has nodes 0 to `seats - 1`. Those that `changes` bring in follow.
    pub(super) seats: usize,
    /// What operators ask for. They are dealt out to the healers, and each takes its own in order.
    pub(super) changes: &'static [Change],
    /// Each of these may befall its node once, at any moment.
    pub(super) losses: &'static [(usize, Loss)],
    /// How many requests for the lock each client may send.
    pub(super) asks: [u8; 2],
    /// How many more, only to confirm a token.
    pub(super) confirmations: [u8; 2],
    pub(super) renewals: [u8; 2],
    pub(super) releases: bool,
    pub(super) healers: usize,
    pub(super) manner: Manner,
    /// The highest round of Paxos in one epoch.
    pub(super) rounds: u64,
    /// The last epoch that may be proposed.
    pub(super) epochs: u32,
    /// How often the clocks may advance, by a second each time.
    pub(super) ticks: u8,
    /// Every lease, and `max_lease`.
    pub(super) lease: Duration,
    /// What has happened before the check begins.
    pub(super) prelude: fn(&Scenario, &mut World),
    pub(super) goals: &'static [Goal],
    pub(super) fault: Option<Fault>,
    pub(super) plans: Plans,
}

#[derive(Clone, Copy)]
pub(super) enum Change {
    Add(usize),
    Remove(usize),
    Replace { old: usize, new: usize },
}

/// How freely healers behave. Each manner allows all that the ones before it do. In every manner a
/// healer may pause between any two requests, for any time or for good.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Manner {
    /// It sees every node at one moment, and its writes arrive in order.
    Orderly,
    /// One node may be out of sight, and the writes arrive in any order.
    Unordered,
    /// It may drop a step half done, and start again with only the first roster in mind.
    Fickle,
    /// It sees any of the nodes, each at a different moment.
    Torn,
}

/// A simplification that looks harmless, which the check must catch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    /// The token is the largest of per-node counters.
    Counters,
    /// A node that lost its state goes on voting.
    VotesAtOnce,
    /// A readmission shuts out no request from before it.
    NoNewEpoch,
    /// Seats are removed with no merge.
    NoMerge,
    /// A node grants an ask whose entry was copied in, although a rival's is there.
    CopyVotes,
    /// A grant counts although a lease ran out on its node while the ask was on its way.
    LateAsksCount,
    /// The same, where the lease ran out on the source of the node's copy.
    CopyForgetsLapses,
    /// A proposer insists on its own roster, although another may have been chosen.
    OwnRoster,
    /// Nothing is done when no quorum is intact.
    NoRefounding,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            seats: 3,
            changes: &[],
            losses: &[],
            asks: [1, 1],
            confirmations: [0, 0],
            renewals: [0, 0],
            releases: true,
            healers: 1,
            manner: Manner::Unordered,
            rounds: 1,
            epochs: u32::MAX,
            ticks: 0,
            lease: Duration::from_millis(500),
            prelude: |_, _| (),
            goals: &[],
            fault: None,
            plans: Plans::default(),
        }
    }
}

impl Scenario {
    pub(super) fn has(&self, fault: Fault) -> bool {
        self.fault == Some(fault)
    }

    pub(super) fn nodes(&self) -> usize {
        let newcomers = self.changes.iter().filter(|change| !matches!(change, Change::Remove(_)));
        self.seats + newcomers.count()
    }
}

impl Model for Scenario {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        let mut world = World::new(self);
        (self.prelude)(self, &mut world);
        vec![world]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        world.actions(self, actions);
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        let mut next = world.clone();
        next.apply(self, action);
        Some(next)
    }

    fn within_boundary(&self, world: &World) -> bool {
        world.healers.iter().all(|healer| healer.is_within(self))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = vec![
            Property::always(ONE_HOLDER, |_, world: &World| world.holders().count() <= 1),
            Property::always(TOKENS_RISE, |_, world: &World| !world.token_fell),
            Property::always(ONE_ROSTER, |_, world: &World| {
                let is_sound = world.chosen.last().is_some_and(|newest| newest.is_sound());
                is_sound && world.chosen.is_sorted_by(|one, next| one.stamp < next.stamp)
            }),
        ];
        if self.asks == [0, 0] {
            // Locks have no say in a plan, so this is left to the scenarios that have none.
            let heals = |scenario: &Self, world: &World| world.heals(scenario);
            properties.push(Property::always(HEALS, heals));
        }
        properties.extend(self.goals.iter().map(|&(name, goal)| Property::sometimes(name, goal)));
        properties
    }
}
