//! Nodes restart, fail and are replaced under live locks.

mod clocks;
mod founding;
mod fuse;
mod interruption;
mod membership;
mod outage;
mod readmission;
mod traffic;
mod watching;

use std::{fmt::Debug, time::Duration};

use redfence::{Admin, Config, Error, Guard, NodeState, Status, testing::LocalCluster};

use crate::support::{HASH, command, eventually, secs, soon};

/// A `max_lease` that no test outlasts.
const LONG: Duration = secs(600);
/// A `max_lease` for tests that wait it out.
const SHORT: Duration = secs(2);
/// For requests, so that a busy machine does not look like a dead node.
const TIMEOUT: Duration = secs(10);

async fn cluster(nodes: usize, max_lease: Duration) -> LocalCluster {
    LocalCluster::builder().nodes(nodes).max_lease(max_lease).start().await.unwrap()
}

async fn operator(config: Config) -> Admin {
    Admin::connect(config.timeout(TIMEOUT)).await.unwrap()
}

/// A configuration with just these nodes.
fn listing(cluster: &LocalCluster, nodes: impl IntoIterator<Item = usize>) -> Config {
    Config::new(nodes.into_iter().map(|node| cluster.url(node))).unwrap()
}

/// The addresses of the seats, in the roster's order.
fn seats(status: &Status) -> Vec<String> {
    let seated = status.nodes.iter().filter(|node| node.seat.is_some());
    seated.map(|node| node.address.clone()).collect()
}

/// Waits until every seat is ready, and checks which nodes have them.
async fn assert_seats(
    admin: &Admin,
    cluster: &LocalCluster,
    nodes: impl IntoIterator<Item = usize>,
) {
    soon(admin.ready()).await.unwrap();
    let expected: Vec<_> = nodes.into_iter().map(|node| cluster.address(node)).collect();
    assert_eq!(seats(&admin.status().await.unwrap()), expected);
}

/// Waits until the node at `address` is in this state, and returns the reason given.
async fn until_state(admin: &Admin, address: &str, state: NodeState) -> String {
    let mut reason = None;
    eventually(async || {
        let mut nodes = admin.status().await.unwrap().nodes.into_iter();
        let found = nodes.find(|node| node.address == address && node.state == state);
        reason = found.map(|node| node.reason.unwrap_or_default());
        reason.is_some()
    })
    .await;
    reason.unwrap()
}

/// What a node stores about its place in the cluster. Unlike a client, reading it heals nothing.
async fn record(cluster: &LocalCluster, node: usize) -> serde_json::Value {
    let json: Option<String> = command(cluster, node, &["HGET", HASH, "record"]).await;
    json.map(|json| serde_json::from_str(&json).unwrap()).unwrap_or_default()
}

/// Waits until a guard has been renewed.
async fn renewal(guard: &Guard) {
    let mut last = guard.remaining();
    eventually(async || {
        assert!(guard.is_held(), "{}", guard.lost().await);
        std::mem::replace(&mut last, guard.remaining()) < last
    })
    .await;
}

#[track_caller]
fn assert_refused(result: Result<impl Debug, Error>, words: &str) {
    let is_it = matches!(&result, Err(Error::Refused(why)) if why.contains(words));
    assert!(is_it, "expected a refusal with {words:?}, got {result:?}");
}
