//! For each flaw, a story that breaks a promise with the flaw and keeps them all without it.

use std::time::Duration;

use tokio::time::sleep;

use super::Flaw;
use crate::{
    chaos::{checker::Rule, history::Kind},
    simulation::{
        cluster::{Cluster, User},
        network::{Direction, Effect, Scope},
        nodes::address,
        run::run,
        setting::Setting,
        tests::chosen_seeds,
        traffic::{Term, Usage},
        world::{self, Options, simulate},
    },
};

const MOMENT: Duration = Duration::from_millis(100);
const SECOND: Duration = Duration::from_secs(1);
/// Longer than any story.
const LONG: Duration = Duration::from_secs(3600);

/// A renewal would spread the lease to the nodes that a story keeps it from.
const FIXED: Usage = Usage { term: Term::Fixed, ..Usage::PLAIN };

fn require_caught<F>(flaw: Flaw, rule: Rule, story: fn() -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    assert_eq!(simulate(0, Options::default(), story()).violations, [], "without the flaw");

    let flawed = simulate(0, Options { flaw: Some(flaw), ..Options::default() }, story());
    let is_patched = flawed.nodes.iter().any(|node| node.server.is_patched());
    assert!(
        is_patched || flaw.patch().is_none(),
        "the script has changed: update {flaw:?}'s patch"
    );
    let violations = flawed.violations;
    assert!(violations.iter().any(|violation| violation.rule == rule), "only {violations:?}");
}

fn stall(user: &User, node: usize, span: Duration) {
    let direction = Some(Direction::Requests);
    let scope = Scope { client: Some(user.id), node: Some(node), direction, before: None };
    world::with(|world| world.hinder(scope, Effect::Stall, span));
}

/// With the clocks behind the floors, only what the nodes store keeps tokens rising.
fn set_clocks_back() {
    let step = LONG.as_micros() as i64;
    world::with(|world| world.nodes.iter_mut().for_each(|node| node.offset -= step));
}

/// Starts a client, and then cuts it off from some nodes.
async fn user_without(cluster: &mut Cluster, nodes: &[usize]) -> User {
    let user = cluster.start_user();
    sleep(MOMENT).await;
    nodes.iter().for_each(|&node| stall(&user, node, LONG));
    user
}

/// Restarts a node empty, and waits until `healer` has it ready again.
async fn restart(node: usize, healer: &User) {
    world::with(|world| {
        world.crash(node);
        world.restart(node, false);
    });
    healer.run(|client| async move { client.admin().ready().await }).await.unwrap().unwrap();
}

#[test]
fn tokens_from_per_node_counters_are_caught() {
    require_caught(Flaw::CountedTokens, Rule::Tokens, || async {
        let mut cluster = Cluster::found(Setting::quiet(3)).await;
        set_clocks_back();

        let loner = user_without(&mut cluster, &[1, 2]).await;
        let failures = loner.run(|client| async move {
            for _ in 0..5 {
                assert!(FIXED.take(&client, MOMENT, true).await.is_err());
            }
        });
        failures.await.unwrap();
        for unreached in [2, 0] {
            let user = user_without(&mut cluster, &[unreached]).await;
            user.hold(FIXED, SECOND, Duration::ZERO).await.unwrap();
        }
    });
}

#[test]
fn a_restarted_node_that_votes_at_once_is_caught() {
    require_caught(Flaw::VoteAfterRestart, Rule::Exclusion, || async {
        let mut cluster = Cluster::found(Setting::quiet(3)).await;
        let holder = user_without(&mut cluster, &[2]).await;
        holder.hold(FIXED, SECOND, LONG).await.unwrap();

        let rival = cluster.start_user();
        restart(1, &rival).await;
        let _ = rival.hold(FIXED, SECOND, LONG).await;
    });
}

#[test]
fn readmission_without_a_new_epoch_is_caught() {
    require_caught(Flaw::NoNewEpoch, Rule::Exclusion, || async {
        let mut cluster =
            Cluster::found(Setting { timeout: 5 * SECOND, ..Setting::quiet(3) }).await;
        // Node 0 votes and forgets, while the same request is still on its way to node 1.
        let slow = user_without(&mut cluster, &[2]).await;
        stall(&slow, 1, 3 * SECOND);
        let late = slow.hold(FIXED, 4 * SECOND, LONG);

        let rival = cluster.start_user();
        let overtake = async {
            sleep(MOMENT).await;
            restart(0, &rival).await;
            stall(&rival, 1, LONG);
            rival.hold(FIXED, SECOND, LONG).await.unwrap();
        };
        let _ = futures::join!(late, overtake);
    });
}

#[test]
fn removing_two_seats_with_no_merge_is_caught() {
    require_caught(Flaw::NoMerge, Rule::Exclusion, || async {
        let mut cluster = Cluster::found(Setting::quiet(5)).await;
        let holder = user_without(&mut cluster, &[3, 4]).await;
        holder.hold(FIXED, SECOND, LONG).await.unwrap();

        let rival = cluster.start_user();
        for node in [0, 1] {
            let remove = move |client: crate::Client| async move {
                client.admin().remove_node(&address(node)).await
            };
            rival.run(remove).await.unwrap().unwrap();
        }
        let _ = rival.hold(FIXED, SECOND, LONG).await;
    });
}

#[test]
fn a_vote_for_a_copied_acquisition_is_caught() {
    require_caught(Flaw::VoteForCopy, Rule::Exclusion, || async {
        let mut cluster = Cluster::found(Setting::quiet(3)).await;
        let holder = user_without(&mut cluster, &[2]).await;
        holder.hold(FIXED, SECOND, LONG).await.unwrap();

        // The rival's stray grant on node 2 is copied to node 1, along with the holder's.
        let (rival, healer) = (cluster.start_user(), cluster.start_user());
        let copy = async {
            sleep(MOMENT).await;
            world::with(|world| world.process(rival.id).paused_until = world.now() + 2 * SECOND);
            restart(1, &healer).await;
        };
        let _ = futures::join!(rival.hold(FIXED, 4 * SECOND, LONG), copy);
    });
}

#[test]
fn an_offer_below_the_floor_is_caught() {
    require_caught(Flaw::OfferBelowFloor, Rule::Tokens, || async {
        let mut cluster = Cluster::found(Setting::quiet(3)).await;
        set_clocks_back();
        // The reader who leaves last has not seen the tokens of those who came after it.
        let [first, later, writer] = [(); 3].map(|()| cluster.start_user());
        let reader = Usage { kind: Kind::Read, ..FIXED };
        first.hold(reader, SECOND, SECOND).await.unwrap();
        for _ in 0..5 {
            later.hold(reader, SECOND, Duration::ZERO).await.unwrap();
            sleep(MOMENT).await;
        }
        writer.hold(Usage::PLAIN, 2 * SECOND, Duration::ZERO).await.unwrap();
    });
}

/// A measure of how sharp the random runs are, with no story to guide them.
#[test]
#[ignore = "scripts/simulate --flaws runs it"]
fn the_chosen_seeds_find_each_flaw() {
    let missed = Flaw::ALL.into_iter().filter(|&flaw| {
        let finds = |&seed: &u64| {
            let violations = run(seed, Options { flaw: Some(flaw), detailed: false }).violations;
            violations.iter().any(|found| matches!(found.rule, Rule::Exclusion | Rule::Tokens))
        };
        let seeds: Vec<_> = chosen_seeds().filter(finds).collect();
        println!("{flaw:?} is found by {} seeds, first by {:?}", seeds.len(), seeds.first());
        seeds.is_empty()
    });
    assert_eq!(Vec::from_iter(missed), [], "no seed found these: try more");
}
