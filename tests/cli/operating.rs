//! Founding, inspecting, changing and recovering a cluster.

use std::time::{Duration, Instant};

use redfence::testing::LocalCluster;
use serde_json::Value;

use crate::harness::{Launch, Site, program, until};

/// The address and state of each seat.
fn seats(status: &Value) -> Vec<(&str, &str)> {
    let seated = status["nodes"].as_array().unwrap().iter().filter(|node| !node["seat"].is_null());
    seated
        .map(|node| (node["address"].as_str().unwrap(), node["state"].as_str().unwrap()))
        .collect()
}

async fn assert_ready_seats(site: &Site, nodes: &[usize]) {
    let status = site.status().await;
    let addresses: Vec<_> = nodes.iter().map(|&node| site.cluster.address(node)).collect();
    let mut expected: Vec<_> = addresses.iter().map(|address| (&**address, "ready")).collect();
    let mut found = seats(&status);
    expected.sort_unstable();
    found.sort_unstable();
    assert_eq!(found, expected);
}

async fn token(site: &Site) -> i64 {
    site.run("job", "echo $REDFENCE_TOKEN").finish().await.exits(0).stdout.trim().parse().unwrap()
}

#[tokio::test]
async fn init_founds_once_and_then_changes_nothing() {
    let site = Site::with(LocalCluster::builder().nodes(3).uninitialised()).await;
    site.redfence("init --new --max-lease 1h").finish().await.exits(0);
    let _holder = site.hold("--lease 50m job").await;
    for again in ["init", "init --new --max-lease 5s"] {
        assert!(site.redfence(again).finish().await.exits(0).stdout.contains("already running"));
    }
    assert_eq!(site.status().await["max_lease_ms"], 3_600_000);
    site.run("--no-wait job", "true").finish().await.exits(75);
}

#[tokio::test]
async fn init_waits_out_max_lease_and_says_so() {
    let site = Site::with(LocalCluster::builder().nodes(3).uninitialised()).await;
    let start = Instant::now();
    let init = site.redfence("init --max-lease 2s").finish().await.exits(0);
    assert!(start.elapsed() >= Duration::from_secs(2));
    assert!(init.stderr.contains("waiting out max_lease"), "{init:?}");
    // The default lease is cut to fit.
    site.run("--no-wait job", "true").finish().await.exits(0);
}

#[tokio::test]
async fn status_and_ready_name_the_node_that_is_down() {
    let site = Site::start(3).await;
    site.redfence("ready --wait 0s").finish().await.exits(0);
    site.kill([1]).await;
    let down = site.cluster.address(1);

    let status = site.status().await;
    let unready: Vec<_> = seats(&status).into_iter().filter(|seat| seat.1 != "ready").collect();
    assert_eq!(unready, [(&*down, "down")]);
    let table = site.redfence("status").finish().await.exits(0).stdout;
    assert!(table.starts_with("2 of 3 seats ready"), "{table}");
    assert!(table.lines().any(|row| row.contains(&down) && row.contains("refused")), "{table}");
    site.redfence("ready --wait 200ms").finish().await.fails(69, &down);
}

#[tokio::test]
async fn a_holder_outlasts_a_rolling_restart_gated_by_ready() {
    let site = Site::start(3).await;
    let holder = site.hold("--lease 5s job").await;
    for node in 0..3 {
        site.cluster.restart(node).await;
        site.redfence("ready").finish().await.exits(0);
        site.run("--no-wait job", "true").finish().await.exits(75);
    }
    holder.stop().await.exits(143);
}

#[tokio::test]
async fn a_cluster_used_only_through_run_heals_whether_or_not_the_lock_is_busy() {
    let site = Site::start(3).await;
    site.run("--hold-at-least 60s busy", "true").finish().await.exits(0);
    for (name, code, restarted, other) in [("free", 0, 0, 1), ("busy", 75, 1, 2)] {
        site.cluster.restart(restarted).await;
        site.run(&format!("--no-wait {name}"), "true").finish().await.exits(code);
        // With one more node down there is a quorum only if that one command healed the first.
        site.cluster.freeze(other).await;
        site.run("--no-wait free", "true").finish().await.exits(0);
        site.run("--no-wait busy", "true").finish().await.exits(75);
        site.cluster.thaw(other).await;
    }
}

#[tokio::test]
async fn nodes_are_added_replaced_and_removed_under_a_holder() {
    let site = Site::start(3).await;
    let holder = site.hold("--lease 5s job").await;
    let node = async |args: String| site.redfence(&format!("node {args}")).finish().await;
    let url = |node| site.cluster.url(node);
    let (fourth, fifth) = (site.cluster.add_node().await, site.cluster.add_node().await);

    node(format!("add {}", url(fourth))).await.exits(0);
    assert_ready_seats(&site, &[0, 1, 2, fourth]).await;

    site.kill([0]).await;
    let replaced = node(format!("replace {} {}", url(0), url(fifth))).await.exits(0);
    assert!(replaced.stdout.contains("switch it off"));
    assert_ready_seats(&site, &[1, 2, fourth, fifth]).await;

    let removed = node(format!("remove {}", site.cluster.address(1))).await.exits(0);
    assert!(removed.stdout.contains("switch it off"));
    site.kill([1]).await;
    assert_ready_seats(&site, &[2, fourth, fifth]).await;
    assert!(site.redfence("status").finish().await.stdout.contains("warning:"));

    site.run("--no-wait job", "true").finish().await.exits(75);
    holder.stop().await.exits(143);
}

#[tokio::test]
async fn a_change_that_makes_no_sense_or_would_lose_the_quorum_is_refused() {
    let site = Site::start(3).await;
    let stranger = site.cluster.add_node().await;
    site.kill([0]).await;
    let remove = |node| site.redfence(&format!("node remove {}", site.cluster.url(node)));
    remove(1).finish().await.fails(78, "quorum");
    remove(stranger).finish().await.fails(78, "no seat");
    site.cluster.restart(0).await;
    site.redfence("ready").finish().await.exits(0);
    site.kill([stranger]).await;
    let add = format!("node add {}", site.cluster.url(stranger));
    site.redfence(&add).finish().await.fails(69, &site.cluster.address(stranger));
    assert_eq!(seats(&site.status().await).len(), 3);
}

#[tokio::test]
async fn max_lease_is_raised_as_the_error_advises() {
    let site = Site::start(3).await;
    site.run("--lease 2m job", "true").finish().await.fails(78, "redfence max-lease");
    site.redfence("max-lease 2m").finish().await.exits(0);
    site.run("--lease 2m job", "true").finish().await.exits(0);
    site.redfence("max-lease 0s").finish().await.exits(78);
}

#[tokio::test]
async fn recover_brings_service_back_without_the_nodes_that_are_gone() {
    let site = Site::with(LocalCluster::builder().max_lease(Duration::from_secs(3))).await;
    let before = token(&site).await;
    let recover = format!("recover --gone {}", site.cluster.urls()[..3].join(" "));
    site.redfence(&recover).finish().await.fails(78, "has a quorum");

    site.kill(0..3).await;
    site.redfence(&recover).finish().await.exits(0);
    assert_ready_seats(&site, &[3, 4]).await;
    assert!(token(&site).await > before);
}

#[tokio::test]
async fn commands_alone_bring_back_a_cluster_that_lost_its_majority() {
    let site = Site::with(LocalCluster::builder().nodes(3).max_lease(Duration::from_secs(3))).await;
    let before = token(&site).await;
    for node in 0..2 {
        site.cluster.restart(node).await;
    }
    until("a cron job runs", async || site.run("--no-wait job", "true").finish().await.code == 0)
        .await;
    assert!(token(&site).await > before);
}

#[tokio::test]
async fn the_first_run_after_the_wait_for_max_lease_gets_its_lock() {
    let site = Site::with(LocalCluster::builder().nodes(3).max_lease(Duration::from_secs(3))).await;
    site.cluster.restart(0).await;
    site.cluster.restart(1).await;
    site.run("--no-wait job", "true").finish().await;
    tokio::time::sleep(Duration::from_millis(3200)).await;
    site.run("--no-wait job", "true").finish().await.exits(0);
}

#[tokio::test]
async fn a_run_that_waits_for_a_quorum_says_so() {
    let site = Site::start(3).await;
    site.kill([0, 1]).await;
    let waiter =
        site.local(program("sh")).args(["-c", r#"exec "$REDFENCE" run job -- true 2>&1"#]).start();
    waiter.until_it_prints(&format!("waiting for a quorum ({}: ", site.cluster.address(0))).await;
}
