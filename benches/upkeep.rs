//! What it costs to list very many locks, and to readmit a node that restarts empty.
//!
//! `cargo bench --bench upkeep -- [LOCKS]...` first restarts five nodes in turn under one holder.
//! Then, for each number of live locks (by default 100,000 and 1,000,000), it lists them and restarts
//! one node of five, while a task takes and releases other names. A restart is timed from the node's
//! first answer. `cargo test` only tries it with a few locks. The client's memory is read from `/proc`.

use std::{
    env,
    error::Error,
    fs, mem, process,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use redfence::{Client, Config, testing::LocalCluster};
use redis::{InfoDict, Value, cmd};
use tokio::time::sleep;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const NODES: usize = 5;
const LEASE: Duration = Duration::from_secs(3600);
/// Tells a child process how many locks to take.
const FILL: &str = "UPKEEP_FILL";
/// Between two cycles of the task that locks meanwhile.
const PAUSE: Duration = Duration::from_millis(1);

#[tokio::main]
async fn main() -> Result<()> {
    if let Ok(locks) = env::var(FILL) {
        return fill(locks.parse()?).await;
    }
    let numbers = env::args().skip(1).filter(|arg| !arg.starts_with('-'));
    let mut sizes = numbers.map(|arg| arg.parse()).collect::<std::result::Result<Vec<_>, _>>()?;
    if sizes.is_empty() {
        let is_timed = env::args().any(|arg| arg == "--bench");
        sizes = if is_timed { vec![100_000, 1_000_000] } else { vec![1000] };
    }
    restart_in_turn().await?;
    for locks in sizes {
        work_under(locks).await?;
    }
    Ok(())
}

async fn start() -> Result<LocalCluster> {
    let slow_log = ["--slowlog-log-slower-than", "200", "--slowlog-max-len", "1000000"];
    Ok(LocalCluster::builder().nodes(NODES).max_lease(LEASE).server_args(slow_log).start().await?)
}

/// Waits as a bystander, since `Admin::ready` would hurry the client up with looks of its own.
async fn until_ready(cluster: &LocalCluster, node: usize) -> Result<Duration> {
    let began = Instant::now();
    let mut connection = cluster.connection(node).await;
    loop {
        let mut read = cmd("HGET");
        let record: Option<String> =
            read.arg("redfence:default").arg("record").query_async(&mut connection).await?;
        if record.is_some_and(|record| record.contains(r#""phase":"ready""#)) {
            return Ok(began.elapsed());
        }
        sleep(Duration::from_millis(2)).await;
    }
}

async fn restart_in_turn() -> Result<()> {
    let cluster = start().await?;
    let client = cluster.client().await?;
    let guard = client.mutex("held").lock().await?;
    // After a long absence the client has backed off, and dials at its slowest.
    for absence in [Duration::ZERO, Duration::from_secs(2)] {
        print!("ready after an empty restart, down for {absence:?}:");
        for node in 0..NODES {
            cluster.kill(node).await;
            sleep(absence).await;
            cluster.restart(node).await;
            print!(" {:.0?}", until_ready(&cluster, node).await?);
        }
        println!();
    }
    Ok(guard.release().await?)
}

/// Leaves live locks behind, so that the parent's memory is that of the upkeep alone.
async fn fill(locks: u64) -> Result<()> {
    let client = Client::connect(Config::from_env()?.timeout(Duration::from_secs(30))).await?;
    client.admin().ready().await?;
    let take = async |n| client.mutex(format!("order:{n}")).lease(LEASE).no_renewal().lock().await;
    let guards = stream::iter(0..locks).map(take).buffer_unordered(256);
    guards.map_ok(mem::forget).try_collect::<()>().await?;
    client.admin().ready().await?;
    process::exit(0)
}

async fn work_under(locks: u64) -> Result<()> {
    let cluster = start().await?;
    let mut filler = tokio::process::Command::new(env::current_exe()?);
    filler.env(FILL, locks.to_string()).env("REDFENCE_NODES", cluster.urls().join(","));
    if !filler.status().await?.success() {
        return Err("could not take the locks".into());
    }
    let client = cluster.client().await?;
    client.admin().ready().await?;

    println!("\n{locks} live locks, listed");
    let names = client.admin().locks("order:*");
    let count = async { Ok(names.try_fold(0, async |count, _| Ok(count + 1)).await?) };
    let listed: u64 = beside_locking(&cluster, &client, count).await?;
    if listed < locks {
        return Err(format!("only {listed} of {locks} locks were listed").into());
    }

    println!("\n{locks} live locks, copied to a node that restarted");
    cluster.restart(0).await;
    beside_locking(&cluster, &client, until_ready(&cluster, 0)).await?;
    let copied = client.admin().status().await?.nodes[0].names.unwrap_or_default();
    if copied < locks {
        return Err(format!("the node is ready with {copied} of {locks} locks").into());
    }
    let (target, source) = (node_megabytes(&cluster, 0).await?, node_megabytes(&cluster, 1).await?);
    println!("  node memory at the peak: {target:.1} MB readmitted, {source:.1} MB on another");
    Ok(())
}

/// Does `work`, and prints what it cost the client, the nodes and a task that locks meanwhile.
async fn beside_locking<T>(
    cluster: &LocalCluster,
    client: &Client,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    for node in 0..NODES {
        cmd("SLOWLOG").arg("RESET").exec_async(&mut cluster.connection(node).await).await?;
    }
    // Writing 5 resets the peak.
    fs::write("/proc/self/clear_refs", "5")?;
    let (before, began) = (peak_client_megabytes()?, Instant::now());
    let (mut cycles, mut errors) = (Vec::new(), 0);
    let result = tokio::select! {
        result = work => result?,
        () = keep_locking(client, &mut cycles, &mut errors) => unreachable!("it never ends"),
    };
    println!("  took {:.2?}", began.elapsed());
    println!(
        "  client memory: {before:.1} MB before, {:.1} MB at the peak",
        peak_client_megabytes()?
    );
    let slow = slow_commands(cluster).await?;
    let over = slow.iter().filter(|&&took| took > Duration::from_millis(5)).count();
    println!(
        "  longest script or command on any node: {:.1?} ({over} took over 5 ms)",
        slow.iter().max().copied().unwrap_or_default()
    );
    cycles.sort();
    let at = |percent| cycles.get(cycles.len().saturating_sub(1) * percent / 100).copied();
    let [p50, p99, max] = [50, 99, 100].map(|percent| at(percent).unwrap_or_default());
    println!(
        "  locking meanwhile: {} cycles, {errors} errors, p50 {p50:.1?}, p99 {p99:.1?}, max {max:.1?}",
        cycles.len()
    );
    Ok(result)
}

async fn keep_locking(client: &Client, cycles: &mut Vec<Duration>, errors: &mut u64) {
    for n in 0u64.. {
        let began = Instant::now();
        match async { client.mutex(format!("other:{n}")).try_lock().await?.release().await }.await {
            Ok(()) => cycles.push(began.elapsed()),
            Err(_) => *errors += 1,
        }
        sleep(PAUSE).await;
    }
}

fn peak_client_megabytes() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0 / 1e6)
}

async fn node_megabytes(cluster: &LocalCluster, node: usize) -> Result<f64> {
    let mut connection = cluster.connection(node).await;
    let info: InfoDict = cmd("INFO").arg("memory").query_async(&mut connection).await?;
    Ok(info.get::<f64>("used_memory_peak").ok_or("no used_memory_peak")? / 1e6)
}

/// The times in every node's `SLOWLOG`. They include any time for which a server had no core.
async fn slow_commands(cluster: &LocalCluster) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    for node in 0..NODES {
        let mut connection = cluster.connection(node).await;
        let log: Vec<Vec<Value>> =
            cmd("SLOWLOG").arg("GET").arg(1_000_000).query_async(&mut connection).await?;
        for entry in log {
            let micros = entry.get(2).ok_or("a short entry in SLOWLOG")?;
            times.push(Duration::from_micros(redis::from_redis_value_ref(micros)?));
        }
    }
    Ok(times)
}
