//! Many processes after one name, while nodes fail.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use redfence::testing::LocalCluster;
use tokio::time::sleep;

use crate::harness::{Launch, Process, Site, program};

/// Runs a script under the lock again and again, until there is a file named `stop`.
fn worker(site: &Site, args: &str, script: &str) -> Process {
    let repeat =
        format!(r#"until test -e stop; do $REDFENCE run {args} -- sh -c "$0" || exit; done"#);
    site.local(program("sh")).args(["-c", &repeat, script]).start()
}

/// A worker that logs when it enters and leaves.
fn visitor(site: &Site, args: &str, role: &str) -> Process {
    worker(site, args, &format!("echo in {role} >> log; sleep 0.05; echo out {role} >> log"))
}

async fn more_lines(site: &Site, lines: usize) {
    site.until_lines("log", site.read("log").lines().count() + lines).await;
}

async fn stop(site: &Site, workers: impl IntoIterator<Item = Process>) {
    site.write("stop", "");
    for worker in workers {
        worker.finish().await.exits(0);
    }
}

/// Kills and restarts two nodes, and then two others, with work done in between.
async fn upset_nodes(site: &Site) {
    for nodes in [0..2, 2..4] {
        more_lines(site, 12).await;
        site.kill(nodes.clone()).await;
        more_lines(site, 12).await;
        for node in nodes {
            site.cluster.restart(node).await;
        }
        site.redfence("ready").finish().await.exits(0);
    }
    more_lines(site, 12).await;
}

/// How many of each role were inside, after each line of the log.
fn occupancy(log: &str) -> Vec<HashMap<&str, i32>> {
    let mut inside = HashMap::new();
    let steps = log.lines().map(|line| {
        let (way, role) = line.split_once(' ').unwrap();
        *inside.entry(role).or_default() += if way == "in" { 1 } else { -1 };
        inside.retain(|_, count| *count != 0);
        inside.clone()
    });
    steps.collect()
}

#[tokio::test]
async fn eight_processes_lose_no_update_and_see_rising_tokens_while_two_nodes_die() {
    let site = Site::start(5).await;
    site.write("counter", "0\n");
    let add =
        "n=$(cat counter); echo $REDFENCE_TOKEN >> log; sleep 0.005; echo $((n + 1)) > counter";
    let workers = [(); 8].map(|()| worker(&site, "counter", add));
    for node in 0..2 {
        more_lines(&site, 32).await;
        site.cluster.kill(node).await;
    }
    more_lines(&site, 32).await;
    stop(&site, workers).await;

    let tokens: Vec<i64> = site.read("log").lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(site.read("counter").trim(), tokens.len().to_string());
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[tokio::test]
async fn a_writer_is_never_beside_a_reader_while_nodes_die_and_restart() {
    let site = Site::start(5).await;
    let readers = [(); 4].map(|()| visitor(&site, "--shared book", "reader"));
    let writers = ["book", "--fair book"].map(|args| visitor(&site, args, "writer"));
    upset_nodes(&site).await;
    stop(&site, readers.into_iter().chain(writers)).await;

    let log = site.read("log");
    let moments = occupancy(&log);
    let with_writer: Vec<_> =
        moments.iter().filter(|inside| inside.contains_key("writer")).collect();
    assert!(!with_writer.is_empty(), "the writers starved");
    assert!(with_writer.iter().all(|inside| inside.values().sum::<i32>() == 1), "{log}");
    assert!(moments.iter().any(|inside| inside.get("reader") > Some(&1)), "readers never shared");
}

#[tokio::test]
async fn there_are_never_more_holders_than_permits_while_nodes_die_and_restart() {
    let site = Site::start(5).await;
    let workers = [(); 7].map(|()| visitor(&site, "--permits 3 pool", "$REDFENCE_FENCE"));
    upset_nodes(&site).await;
    stop(&site, workers).await;

    let log = site.read("log");
    let moments = occupancy(&log);
    assert!(moments.iter().flat_map(HashMap::values).all(|&holders| holders == 1), "{log}");
    assert_eq!(moments.iter().map(HashMap::len).max(), Some(3), "{log}");
}

#[tokio::test]
async fn fair_waiters_are_served_in_order_past_killed_ones() {
    let site = Site::with(LocalCluster::builder().max_lease(Duration::from_secs(600))).await;
    let holder = site.hold("--fair queue").await;
    let mut waiters = Vec::new();
    for place in 0..13 {
        // Waiting out even one such lease would time the test out.
        waiters.push(site.run("--fair --lease 10m queue", &format!("echo {place} >> log")).start());
        site.until_waiting("queue", place + 1).await;
    }
    for place in [9, 6, 5, 1, 0] {
        let doomed = waiters.remove(place);
        doomed.signal(Signal::SIGKILL);
        doomed.finish().await;
    }
    holder.stop().await;
    for waiter in waiters {
        waiter.finish().await.exits(0);
    }
    assert_eq!(site.read("log"), "2\n3\n4\n7\n8\n10\n11\n12\n");
}

#[tokio::test]
async fn a_quick_cron_job_on_three_late_hosts_runs_once() {
    let site = Site::start(5).await;
    for code in [0, 75, 75] {
        let mut job = site.run("--no-wait --hold-at-least 50s tick", "echo ran >> log; sleep 0.01");
        job.finish().await.exits(code);
        // The next host's clock is a second behind.
        sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(site.read("log"), "ran\n");
}

#[tokio::test]
async fn a_shortest_hold_ends() {
    let site = Site::start(3).await;
    let token = async |args| {
        let finished = site.run(args, "echo $REDFENCE_TOKEN").finish().await.exits(0);
        finished.stdout.trim().parse::<i64>().unwrap()
    };
    let start = Instant::now();
    let first = token("--lease 60s --hold-at-least 2s tick").await;
    assert!(token("--wait 40s tick").await > first);
    assert!(start.elapsed() >= Duration::from_secs(2));
}
