//! Wall clocks that step by an hour. The traffic checks throughout that no token is in the future.

use std::{
    env, fs,
    path::Path,
    time::{Duration, SystemTime},
};

use redfence::{Config, Error, testing::LocalCluster};
use tokio::process::Command;

use super::{
    LONG, SHORT, cluster, operator, renewal,
    traffic::{Holding, Traffic},
};
use crate::support::{connect, eventually, ready_client, secs, soon, until_stored};

const HOUR: i64 = 3600;

async fn steppable(nodes: usize, max_lease: Duration) -> LocalCluster {
    let builder = LocalCluster::builder().nodes(nodes).max_lease(max_lease);
    builder.steppable_clocks().start().await.unwrap()
}

#[tokio::test]
async fn nobody_gets_in_when_a_holder_has_three_nodes_and_the_clock_of_one_jumps() {
    let cluster = steppable(5, LONG).await;
    let (holder, rivals) = (cluster.proxied(), cluster.proxied());
    (3..=4).for_each(|node| holder.cut_off(node));
    let both = [Holding::Renewed, Holding::Fixed];
    let traffic = Traffic::between(holder.config(), rivals.config(), &both).await;
    let admin = traffic.rival.admin();

    let mut offset = 0;
    for step in [HOUR, -2 * HOUR, HOUR] {
        cluster.step_clock(2, step).await;
        offset += step;
        eventually(async || {
            let shown = admin.status().await.unwrap().nodes[2].clock_offset_ms;
            shown.is_some_and(|shown| (shown / 1000.0 - offset as f64).abs() < 10.0)
        })
        .await;
        traffic.goes_on().await;
        // The rivals' only quorum now has the wrong clock in it.
        (0..=1).for_each(|node| rivals.cut_off(node));
        traffic.is_challenged().await;
        (0..=1).for_each(|node| rivals.heal(node));
        soon(admin.ready()).await.unwrap();
    }
    traffic.is_renewed().await;
    traffic.assert_kept().await;
}

#[tokio::test]
async fn a_copy_from_or_to_a_node_with_a_wrong_clock_keeps_the_lock() {
    let cluster = steppable(3, LONG).await;
    let traffic = Traffic::start(cluster.config()).await;
    let admin = operator(cluster.config()).await;
    for step in [HOUR, -2 * HOUR] {
        cluster.step_clock(0, step).await;
        for node in [1, 0, 2] {
            cluster.restart(node).await;
            soon(admin.ready()).await.unwrap();
            traffic.goes_on().await;
        }
    }
    traffic.assert_kept().await;
}

#[tokio::test]
async fn a_dead_holders_lock_frees_and_is_swept_although_two_clocks_step() {
    let frees = async |before: i64, after: i64| {
        let cluster = steppable(5, SHORT).await;
        let step = async |by| tokio::join!(cluster.step_clock(0, by), cluster.step_clock(1, by));
        step(before).await;
        let network = cluster.proxied();
        let old = ready_client(network.config()).await.mutex("job").lock().await.unwrap();
        until_stored(&cluster, 0..5, &["job"]).await;
        (0..5).for_each(|node| network.cut_off(node));
        step(after).await;

        let client = connect(cluster.config()).await;
        let new = soon(client.mutex("job").lock()).await.unwrap();
        assert!(!old.is_held());
        assert!((1..60_000_000).contains(&(i64::from(new.token()) - i64::from(old.token()))));
        new.release().await.unwrap();
        until_stored(&cluster, 0..5, &[]).await;
    };
    tokio::join!(frees(0, HOUR), frees(0, -HOUR), frees(HOUR, -HOUR));
}

#[tokio::test]
async fn a_clock_step_neither_skips_nor_stalls_the_wait_after_an_outage() {
    let waits = async |step: i64| {
        let cluster = steppable(3, SHORT).await;
        let network = cluster.proxied();
        let holding = &[Holding::Renewed];
        let traffic = Traffic::between(network.config(), cluster.config(), holding).await;
        (0..3).for_each(|node| network.cut_off(node));
        tokio::join!(cluster.flush(0), cluster.flush(1), cluster.flush(2));
        eventually(async || !super::record(&cluster, 0).await.is_null()).await;
        cluster.step_clock(0, step).await;
        traffic.assert_taken_over().await;
    };
    tokio::join!(waits(HOUR), waits(-HOUR));
}

/// Runs itself again under libfaketime, where it can step its own clock.
#[tokio::test]
async fn a_step_of_the_clients_wall_clock_has_no_effect() {
    if let Ok(file) = env::var("FAKETIME_TIMESTAMP_FILE") {
        return hold_through_steps(Path::new(&file)).await;
    }
    let cluster = cluster(3, LONG).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "+0\n").unwrap();
    let child = Command::new(env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        // The dynamic linker puts in its own library directory for `$LIB`.
        .env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1")
        .env("FAKETIME_TIMESTAMP_FILE", file.path())
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        .env("REDFENCE_NODES", cluster.urls().join(","))
        .kill_on_drop(true)
        .output();
    let report = String::from_utf8(soon(child).await.unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}

async fn hold_through_steps(file: &Path) {
    let config = Config::from_env().unwrap();
    let (holder, rival) = (connect(config.clone()).await, connect(config).await);
    let guard = holder.mutex("job").lease(secs(4)).lock().await.unwrap();
    for offset in [HOUR, -HOUR] {
        let before = SystemTime::now();
        fs::write(file, format!("{offset:+}\n")).unwrap();
        let moved = before.elapsed().unwrap_or_else(|back| back.duration());
        assert!(moved > secs(3000), "the clock did not step");

        renewal(&guard).await;
        assert!(guard.remaining() <= secs(4));
        assert!(matches!(rival.mutex("job").try_lock().await, Err(Error::Busy { .. })));
        let token = rival.mutex(format!("free{offset}")).lock().await.unwrap().token();
        assert!((0..60_000_000).contains(&(i64::from(token) - i64::from(guard.token()))));
    }
}
