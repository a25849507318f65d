//! The largest and the smallest use: very many locks in one client, and one lock in one command.

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use redfence::testing::LocalCluster;

use crate::{
    info,
    load::{Outcome, median},
};

/// This process's resident memory, in bytes.
fn resident() -> Outcome<f64> {
    let ps =
        Command::new("ps").args(["-o", "rss=", "-p", &std::process::id().to_string()]).output()?;
    Ok(String::from_utf8(ps.stdout)?.trim().parse::<f64>()? * 1024.0)
}

/// Holds locks for longer than their lease, so that each must be renewed.
pub async fn held(cluster: &LocalCluster) -> Outcome<()> {
    println!("| Locks | Lease | Lost | Client bytes each | Node bytes each |");
    println!("|--:|--:|--:|--:|--:|");
    let client = cluster.client().await?;
    let (ours, theirs) = (resident()?, info(cluster, 0, "used_memory").await?);
    for (count, lease) in [(100_000, Duration::from_secs(6)), (1_000_000, Duration::from_secs(30))]
    {
        let take =
            async |n| client.mutex(format!("trade:order:create:{n}")).lease(lease).lock().await;
        let guards: Vec<_> =
            stream::iter(0..count).map(take).buffer_unordered(1024).try_collect().await?;
        tokio::time::sleep(lease).await;
        let lost = guards.iter().filter(|guard| !guard.is_held()).count();
        let client_bytes = (resident()? - ours) / count as f64;
        let node_bytes = (info(cluster, 0, "used_memory").await? - theirs) / count as f64;
        println!("| {count} | {lease:?} | {lost} | {client_bytes:.0} | {node_bytes:.0} |");
        stream::iter(guards)
            .for_each_concurrent(1024, async |guard| drop(guard.release().await))
            .await;
    }
    Ok(())
}

pub fn run(cluster: &LocalCluster) -> Outcome<()> {
    let mut ours = Command::new(env!("CARGO_BIN_EXE_redfence"));
    ours.args(["run", "x", "--", "true"]).env("REDFENCE_NODES", cluster.urls().join(","));
    let mut ping = Command::new("redis-cli");
    ping.args(["-p", &cluster.port(0).to_string(), "ping"]).stdout(Stdio::null());

    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..200 {
        for (command, times) in [&mut ours, &mut ping].into_iter().zip(&mut times) {
            let began = Instant::now();
            assert!(command.status()?.success());
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
    }
    let [ours, ping] = times.map(median);
    println!(
        "`redfence run x -- true` takes {ours:.1} ms, {:.1} times `redis-cli ping` ({ping:.1} ms).",
        ours / ping
    );
    Ok(())
}
