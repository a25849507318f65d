//! The client that runs a change dies at each step, or meets another: one roster results.

use std::cell::Cell;

use futures::{
    StreamExt,
    future::{join_all, ready},
    stream,
};
use redfence::{Admin, Config, Init, Result, testing::LocalCluster};
use redis::{AsyncCommands, aio::MultiplexedConnection};
use serde_json::Value;

use super::{
    LONG, assert_seats, cluster,
    fuse::Fuse,
    operator, seats,
    traffic::{Holding, Traffic},
};
use crate::support::{eventually, ms, soon};

/// Nodes 0 to 2 have seats at the most, and 3 is a spare.
const NODES: usize = 4;
const SPARE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Add,
    Remove,
    Replace,
    ReplaceOnlySeat,
    Readmit,
    MaxLease,
    Init,
    Recover,
}

impl Change {
    /// The nodes that have seats before and after.
    fn seats(self) -> (&'static [usize], &'static [usize]) {
        match self {
            Self::Add => (&[0, 1, 2], &[0, 1, 2, SPARE]),
            Self::Remove => (&[0, 1, 2], &[1, 2]),
            Self::Replace => (&[0, 1, 2], &[SPARE, 1, 2]),
            Self::ReplaceOnlySeat => (&[0], &[SPARE]),
            Self::Readmit | Self::MaxLease | Self::Init => (&[0, 1, 2], &[0, 1, 2]),
            Self::Recover => (&[0, 1, 2, SPARE], &[2, SPARE]),
        }
    }

    async fn run(self, admin: &Admin, nodes: &[String]) -> Result<()> {
        match self {
            Self::Add => admin.add_node(&nodes[SPARE]).await,
            Self::Remove => admin.remove_node(&nodes[0]).await,
            Self::Replace | Self::ReplaceOnlySeat => {
                admin.replace_node(&nodes[0], &nodes[SPARE]).await
            }
            Self::Readmit => admin.ready().await,
            Self::MaxLease => admin.set_max_lease(2 * LONG).await,
            Self::Init => admin.init(Init { new: false, max_lease: Some(ms(50)) }).await.map(drop),
            Self::Recover => admin.recover(&nodes[..2]).await.map(drop),
        }
    }
}

/// A namespace of its own, on servers that it shares with other trials.
struct Trial<'a> {
    nodes: &'a [MultiplexedConnection],
    change: Change,
    namespace: String,
    fuse: Fuse,
    config: Config,
}

impl<'a> Trial<'a> {
    async fn new(
        cluster: &LocalCluster,
        nodes: &'a [MultiplexedConnection],
        change: Change,
        writes: usize,
    ) -> Self {
        let (fuse, namespace) = (Fuse::new(cluster, NODES, writes).await, format!("n{writes}"));
        let members = change.seats().0.iter().map(|&node| &fuse.addresses[node]);
        let config = Config::new(members).unwrap().namespace(&namespace);
        if change != Change::Init {
            let max_lease = Some(if change == Change::Recover { ms(50) } else { LONG });
            let admin = operator(Fuse::heir(&config)).await;
            soon(admin.init(Init { new: true, max_lease })).await.unwrap();
        }
        Self { nodes, change, namespace, fuse, config }
    }

    /// Runs the change in a client that dies when the fuse blows. Returns whether it did.
    async fn kill(&self) -> bool {
        let victim = operator(Fuse::victim(&self.config)).await;
        soon(async {
            tokio::select! {
                biased;
                () = self.fuse.blown() => true,
                done = self.change.run(&victim, &self.fuse.addresses) => done.map(|()| false).unwrap(),
            }
        })
        .await
    }

    async fn run_again(&self) {
        let heir = operator(Fuse::heir(&self.config)).await;
        let done = soon(self.change.run(&heir, &self.fuse.addresses)).await;
        done.unwrap_or_else(|error| panic!("{}: {error}", self.namespace));
        soon(heir.ready()).await.unwrap();
        let status = heir.status().await.unwrap();
        let addresses = self.change.seats().1.iter().map(|&n| self.fuse.addresses[n].clone());
        assert_eq!(seats(&status), addresses.collect::<Vec<_>>(), "{}", self.namespace);
        assert!(self.change != Change::MaxLease || status.max_lease_ms == Some(1_200_000));
        eventually(async || self.is_at_rest_on(self.change.seats().1).await).await;
    }

    /// Whether just these nodes are ready, all under one roster, with no other on its way.
    async fn is_at_rest_on(&self, nodes: &[usize]) -> bool {
        let mut rosters = Vec::new();
        for node in 0..NODES {
            let json: Option<String> =
                self.nodes[node].clone().hget(self.hash(), "record").await.unwrap();
            let record: Value = serde_json::from_str(json.as_deref().unwrap_or("null")).unwrap();
            let is_member = record["phase"] == "ready" || record["phase"] == "learner";
            if is_member != nodes.contains(&node) || record["phase"] == "learner" {
                return false;
            }
            if is_member && !record["acceptor"]["accepted"].is_null() {
                return false;
            }
            rosters.extend(is_member.then(|| record["roster"].clone()));
        }
        rosters.iter().all(|roster| *roster == rosters[0] && roster["leaving"].is_null())
            && rosters[0]["seats"].as_array().unwrap().len() == nodes.len()
    }

    async fn wipe(&self, node: usize) {
        self.nodes[node].clone().del::<_, ()>(self.hash()).await.unwrap();
    }

    fn hash(&self) -> String {
        format!("redfence:{}", self.namespace)
    }
}

/// Runs `trial` with 0, 1, 2… writes, until it returns that the victim lived to the end.
async fn at_each_step(change: Change, at_least: usize, trial: impl AsyncFn(Trial<'_>) -> bool) {
    let cluster = LocalCluster::builder().nodes(NODES).uninitialised().start().await.unwrap();
    let nodes = join_all((0..NODES).map(|node| cluster.connection(node))).await;
    let (steps, is_over) = (Cell::new(0), Cell::new(false));
    let counts = stream::iter(0..).take_while(|_| ready(!is_over.get()));
    let run = async |writes| match trial(Trial::new(&cluster, &nodes, change, writes).await).await {
        true => steps.set(steps.get() + 1),
        false => is_over.set(true),
    };
    counts.for_each_concurrent(3, run).await;
    assert!(steps.get() >= at_least, "{change:?} took only {} writes", steps.get());
}

/// Under traffic, the change is either finished by the running clients, or by running it again.
async fn survives_death(change: Change, at_least: usize, others_finish: bool) {
    at_each_step(change, at_least, async |trial| {
        let traffic =
            Traffic::between(trial.config.clone(), trial.config.clone(), &[Holding::Fixed]).await;
        traffic.slow_down();
        if change == Change::Readmit {
            trial.wipe(0).await;
        }
        let has_died = trial.kill().await;
        if others_finish {
            trial.fuse.let_others_heal();
            let (before, after) = change.seats();
            eventually(async || {
                trial.is_at_rest_on(before).await || trial.is_at_rest_on(after).await
            })
            .await;
        }
        trial.run_again().await;
        traffic.assert_undisturbed().await;
        has_died
    })
    .await;
}

#[tokio::test]
async fn an_add_that_is_killed_at_each_step_is_finished_by_other_clients() {
    survives_death(Change::Add, 13, true).await;
}

#[tokio::test]
async fn an_add_that_is_killed_at_each_step_is_finished_by_running_it_again() {
    survives_death(Change::Add, 13, false).await;
}

#[tokio::test]
async fn a_remove_that_is_killed_at_each_step_is_finished_by_other_clients() {
    survives_death(Change::Remove, 22, true).await;
}

#[tokio::test]
async fn a_remove_that_is_killed_at_each_step_is_finished_by_running_it_again() {
    survives_death(Change::Remove, 22, false).await;
}

#[tokio::test]
async fn a_replace_that_is_killed_at_each_step_is_finished_by_other_clients() {
    survives_death(Change::Replace, 13, true).await;
}

#[tokio::test]
async fn a_replace_that_is_killed_at_each_step_is_finished_by_running_it_again() {
    survives_death(Change::Replace, 13, false).await;
}

#[tokio::test]
async fn a_replace_of_the_only_seat_that_is_killed_at_each_step_is_finished_by_other_clients() {
    survives_death(Change::ReplaceOnlySeat, 18, true).await;
}

#[tokio::test]
async fn a_readmission_that_is_killed_at_each_step_is_finished_by_other_clients() {
    survives_death(Change::Readmit, 10, true).await;
}

#[tokio::test]
async fn a_change_of_max_lease_that_is_killed_at_each_step_is_finished_by_running_it_again() {
    survives_death(Change::MaxLease, 9, false).await;
}

#[tokio::test]
async fn an_init_that_is_killed_at_each_step_is_finished_by_running_it_again() {
    at_each_step(Change::Init, 6, async |trial| {
        let has_died = trial.kill().await;
        trial.run_again().await;
        has_died
    })
    .await;
}

#[tokio::test]
async fn a_recover_that_is_killed_at_each_step_is_finished_by_running_it_again() {
    at_each_step(Change::Recover, 4, async |trial| {
        for gone in 0..2 {
            trial.fuse.switch_off(gone);
            trial.wipe(gone).await;
        }
        let has_died = trial.kill().await;
        trial.run_again().await;
        has_died
    })
    .await;
}

#[tokio::test]
async fn different_changes_that_run_at_once_all_take_effect_in_one_roster() {
    let cluster = cluster(3, LONG).await;
    let traffic = Traffic::start(cluster.config()).await;
    let mut admins = Vec::new();
    for _ in 0..3 {
        admins.push(operator(cluster.config()).await);
    }
    let (mut members, mut spares) = (vec![0, 1, 2], Vec::new());
    for _ in 0..2 {
        spares.push(cluster.add_node().await);
    }
    for round in 1..=4 {
        let [replaced, removed, replacement, added] =
            [members[0], members[1], spares[0], spares[1]].map(|node| cluster.url(node));
        let changes = async {
            tokio::try_join!(
                admins[0].replace_node(&replaced, &replacement),
                admins[1].add_node(&added),
                admins[2].remove_node(&removed),
                admins[2].set_max_lease(LONG + ms(round)),
            )
        };
        soon(changes).await.unwrap();
        (members, spares) = (vec![spares[0], members[2], spares[1]], members[..2].to_vec());
        for admin in &admins {
            assert_seats(admin, &cluster, members.clone()).await;
            assert_eq!(admin.status().await.unwrap().max_lease_ms, Some(600_000 + round));
        }
    }
    traffic.assert_undisturbed().await;
}
