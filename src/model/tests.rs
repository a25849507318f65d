//! The scenarios. Each is searched to the end, and must reach its goals on the way.

use std::time::Duration;

use stateright::{Checker, HasDiscoveries, Model};

use super::{
    goals::*,
    healer::Task,
    node::Loss::{Flush, RestartEmpty, RestartStale},
    scenario::{
        Change::{Add, Remove, Replace},
        Fault, HEALS,
        Manner::{Fickle, Orderly, Torn, Unordered},
        ONE_HOLDER, ONE_ROSTER, Scenario, TOKENS_RISE,
    },
    world::{Action, World},
};
use crate::protocol::record::Phase;

/// Outlasts one tick, so that a renewal can follow it, but not two.
const LONG_LEASE: Duration = Duration::from_millis(1500);

fn holds(scenario: Scenario) {
    let checker = scenario.checker().finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
    checker.assert_properties();
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    println!("{name}: {} states, depth {}", checker.unique_state_count(), checker.max_depth());
}

fn catches(fault: Fault, property: &'static str, scenario: Scenario) {
    let checker = Scenario { fault: Some(fault), ..scenario }.checker();
    let checker = checker.finish_when(HasDiscoveries::AnyOf([property].into())).spawn_bfs().join();
    println!("{fault:?}: {:?}", checker.assert_any_discovery(property).into_actions());
}

fn ask(scenario: &Scenario, world: &mut World, client: usize, places: &[usize]) {
    world.apply(scenario, Action::Send { client, roster: world.chosen.len() - 1 });
    places.iter().for_each(|&place| world.apply(scenario, Action::Deliver { client, place }));
}

/// Carries out one whole step of the plan, or of the operator's changes.
fn step(scenario: &Scenario, world: &mut World, without: Option<usize>, operates: bool) {
    world.apply(scenario, Action::Survey { healer: 0, without, operates });
    assert!(world.heal_until(scenario, |world| world.healers[0].task == Task::Idle));
}

fn begin_removal(scenario: &Scenario, world: &mut World) {
    step(scenario, world, None, true);
    step(scenario, world, None, false);
}

fn contention() -> Scenario {
    Scenario { healers: 0, asks: [2, 2], goals: &[CONFIRMED, TWO_GRANTS], ..Scenario::default() }
}

fn readmission() -> Scenario {
    Scenario { losses: &[(1, RestartEmpty)], goals: &[COPIED, LAST_EPOCH], ..Scenario::default() }
}

fn second_ask_after_readmission() -> Scenario {
    let goals = &[COPIED, CONFIRMED];
    Scenario { asks: [1, 2], releases: false, manner: Orderly, goals, ..readmission() }
}

fn change() -> Scenario {
    Scenario { manner: Orderly, goals: &[COPIED, LAST_EPOCH], ..Scenario::default() }
}

fn two_removals() -> Scenario {
    Scenario { changes: &[Remove(0), Remove(1)], ..change() }
}

fn duel() -> Scenario {
    Scenario {
        changes: &[Remove(0), Remove(1)],
        asks: [0, 0],
        healers: 2,
        rounds: 2,
        epochs: 2,
        goals: &[DUEL],
        ..Scenario::default()
    }
}

fn readmission_during_replacement() -> Scenario {
    Scenario {
        changes: &[Replace { old: 0, new: 3 }],
        losses: &[(1, RestartEmpty)],
        asks: [0, 0],
        healers: 2,
        manner: Orderly,
        rounds: 2,
        goals: &[RIVAL_COPIES],
        ..Scenario::default()
    }
}

fn lost_majority() -> Scenario {
    Scenario {
        losses: &[(0, RestartEmpty), (1, RestartStale)],
        asks: [0, 0],
        healers: 2,
        ticks: 1,
        goals: &[REFOUNDED],
        ..Scenario::default()
    }
}

/// A holder has three of five seats, one of which is leaving. A rival gets the other two, and then
/// the holder is copied onto them.
fn oppose(scenario: &Scenario, world: &mut World) {
    ask(scenario, world, 0, &[0, 3, 4]);
    begin_removal(scenario, world);
    world.apply(scenario, Action::Tick);
    ask(scenario, world, 1, &[1, 2]);
    (0..6).for_each(|_| step(scenario, world, None, false));
}

/// The holder renews on the copies, while the rival's ask is still on its way to the rest.
fn opposed_renewal() -> Scenario {
    Scenario {
        seats: 5,
        changes: &[Remove(0)],
        confirmations: [0, 1],
        renewals: [1, 0],
        releases: false,
        manner: Orderly,
        ticks: 2,
        lease: LONG_LEASE,
        prelude: |scenario, world| {
            oppose(scenario, world);
            ask(scenario, world, 0, &[1, 2, 3]);
        },
        goals: &[OPPOSED, CONFIRMS_LATE],
        ..Scenario::default()
    }
}

/// The same, but one of the holder's seats is a learner. It read the rival's two before all this,
/// and is about to read the seat that is leaving.
fn opposed_renewal_with_learner() -> Scenario {
    Scenario {
        losses: &[(3, Flush)],
        prelude: |scenario, world| {
            ask(scenario, world, 0, &[0, 3, 4]);
            world.apply(scenario, Action::Lose(0));
            (0..3).for_each(|_| step(scenario, world, None, false));
            begin_removal(scenario, world);
            (0..2).for_each(|_| step(scenario, world, Some(4), false));
            world.apply(scenario, Action::Tick);
            ask(scenario, world, 1, &[1, 2]);
            (0..6).for_each(|_| step(scenario, world, Some(3), false));
            assert_eq!(world.nodes[3].record.as_ref().unwrap().phase, Phase::Learner);
            ask(scenario, world, 0, &[1, 2, 4]);
            world.apply(scenario, Action::Survey { healer: 0, without: Some(4), operates: false });
        },
        ..opposed_renewal()
    }
}

#[test]
fn tokens_rise_under_contention_while_the_clock_stands_still() {
    holds(contention());
}

#[test]
fn a_lock_survives_a_readmission() {
    holds(readmission());
}

#[test]
fn a_copied_grant_is_no_vote() {
    holds(second_ask_after_readmission());
}

#[test]
fn a_lock_survives_a_replacement() {
    holds(Scenario { changes: &[Replace { old: 0, new: 3 }], ..change() });
}

#[test]
fn a_lock_survives_the_replacement_of_the_only_seat() {
    let changes = &[Replace { old: 0, new: 1 }];
    holds(Scenario { seats: 1, changes, goals: &[COPIED, SUCCEEDED], ..Scenario::default() });
}

#[test]
fn a_lock_survives_an_addition() {
    holds(Scenario { changes: &[Add(3)], ..change() });
}

#[test]
fn a_lock_survives_two_removals() {
    holds(two_removals());
}

#[test]
fn a_refounding_waits_out_the_lock() {
    let (losses, goals) = (&[(0, RestartEmpty)], &[NEW_GENERATION]);
    holds(Scenario { seats: 2, losses, ticks: 1, goals, ..Scenario::default() });
}

#[test]
fn a_renewal_beside_a_rival_keeps_it_out() {
    holds(opposed_renewal());
}

#[test]
fn a_renewal_beside_a_rival_keeps_it_out_of_a_learner() {
    holds(opposed_renewal_with_learner());
}

#[test]
fn rival_proposers_agree_on_one_roster() {
    holds(duel());
}

#[test]
fn rival_healers_finish_a_readmission_during_a_replacement() {
    holds(readmission_during_replacement());
}

#[test]
fn rival_healers_found_one_generation() {
    holds(lost_majority());
}

#[test]
fn a_healer_with_torn_surveys_refounds_soundly() {
    holds(Scenario { healers: 1, manner: Torn, rounds: 2, ..lost_majority() });
}

/// The same with wider bounds.
mod wide {
    use super::*;

    #[test]
    #[ignore = "slow"]
    fn tokens_rise_among_five_seats() {
        holds(Scenario { seats: 5, asks: [2, 1], ..contention() });
    }

    #[test]
    #[ignore = "slow"]
    fn a_lock_survives_a_readmission_by_fickle_rivals() {
        let goals = &[COPIED, LAST_EPOCH, RIVAL_COPIES];
        holds(Scenario { healers: 2, manner: Fickle, goals, ..readmission() });
    }

    #[test]
    #[ignore = "slow"]
    fn a_lock_survives_a_readmission_among_five_seats() {
        let goals = &[COPIED];
        holds(Scenario { seats: 5, manner: Orderly, releases: false, goals, ..readmission() });
    }

    #[test]
    #[ignore = "slow"]
    fn a_lock_survives_a_replacement_in_any_order() {
        holds(Scenario { changes: &[Replace { old: 0, new: 3 }], manner: Unordered, ..change() });
    }

    #[test]
    #[ignore = "slow"]
    fn a_held_lock_survives_the_loss_of_a_majority() {
        holds(Scenario {
            asks: [1, 1],
            releases: false,
            healers: 1,
            manner: Orderly,
            prelude: |scenario, world| ask(scenario, world, 0, &[0, 1]),
            goals: &[COPIED, NEW_GENERATION],
            ..lost_majority()
        });
    }

    #[test]
    #[ignore = "slow"]
    fn fickle_rivals_found_one_generation() {
        holds(Scenario { manner: Fickle, rounds: 2, ..lost_majority() });
    }
}

/// A check that missed one of these would be too weak.
mod catches {
    use super::*;

    #[test]
    fn tokens_from_the_largest_counter() {
        catches(Fault::Counters, TOKENS_RISE, contention());
    }

    #[test]
    fn a_restarted_node_that_votes_at_once() {
        catches(Fault::VotesAtOnce, ONE_HOLDER, readmission());
    }

    #[test]
    fn a_readmission_without_a_new_epoch() {
        catches(Fault::NoNewEpoch, ONE_HOLDER, readmission());
    }

    #[test]
    fn two_removals_without_a_merge() {
        catches(Fault::NoMerge, ONE_HOLDER, two_removals());
    }

    #[test]
    fn a_vote_for_a_copied_entry_beside_a_rival() {
        catches(Fault::CopyVotes, ONE_HOLDER, second_ask_after_readmission());
    }

    #[test]
    fn a_late_ask_that_counts() {
        catches(Fault::LateAsksCount, ONE_HOLDER, opposed_renewal());
    }

    #[test]
    fn a_late_ask_that_counts_after_a_copy() {
        catches(Fault::CopyForgetsLapses, ONE_HOLDER, opposed_renewal_with_learner());
    }

    #[test]
    fn a_proposer_that_ignores_an_accepted_roster() {
        catches(Fault::OwnRoster, ONE_ROSTER, duel());
    }

    #[test]
    fn a_cluster_that_is_stuck() {
        catches(Fault::NoRefounding, HEALS, lost_majority());
    }
}
