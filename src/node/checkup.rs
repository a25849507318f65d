//! What `doctor` reads from a node.

use std::{sync::Arc, time::Duration};

use redis::{InfoDict, Value, from_redis_value_ref, pipe};
use tokio::time::sleep;

use super::{
    Connection, Subscription,
    connection::Time,
    failure::{refusal, unreadable},
    scripts,
};
use crate::{Config, Failure, clock, config::Endpoint, protocol::time::Moment};

const ROUND_TRIPS: usize = 5;
/// For how long the load is measured.
const LOAD_WINDOW: Duration = Duration::from_millis(250);
/// As many entries as a slow log keeps by default.
const SLOW_LOG: usize = 128;

pub(crate) struct Checkup {
    /// The median of a few round trips.
    pub(crate) latency: Duration,
    pub(crate) facts: Result<Facts, Failure>,
    pub(crate) slow_log: Result<Vec<SlowCommand>, Failure>,
    /// The commands that locking needs and the node refuses.
    pub(crate) refused: Vec<(String, Failure)>,
    pub(crate) may_subscribe: bool,
}

/// What `INFO` says. A managed service may leave any of it out.
pub(crate) struct Facts {
    pub(crate) version: Option<String>,
    /// The share of the time for which the server's one thread was at work.
    pub(crate) load: Option<f64>,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) max_memory_bytes: Option<u64>,
    pub(crate) eviction_policy: Option<String>,
    pub(crate) clients: Option<u64>,
    pub(crate) max_clients: Option<u64>,
    pub(crate) append_only: bool,
}

/// An entry of the slow log, without its arguments: they may be another application's secrets.
pub(crate) struct SlowCommand {
    pub(crate) name: String,
    pub(crate) took: Duration,
    pub(crate) ago: Duration,
}

impl Checkup {
    /// Uses a connection of its own, so that it neither waits behind locks nor disturbs them.
    pub(crate) async fn of(endpoint: &Endpoint, config: &Config) -> Result<Self, Failure> {
        let channel = Subscription { channel: "redfence:doctor".into(), deliver: Arc::new(|_| ()) };
        let node = Connection::open(endpoint, config, Some(channel)).await?;
        let checkup = Self {
            latency: latency(&node).await?,
            refused: trial(&node, config.plain_keys).await,
            slow_log: slow_log(&node).await,
            facts: facts(&node).await,
            may_subscribe: node.is_listening(),
        };
        node.failure().cloned().map_or(Ok(checkup), Err)
    }
}

async fn latency(node: &Connection) -> Result<Duration, Failure> {
    let mut times = [Duration::ZERO; ROUND_TRIPS];
    for time in &mut times {
        let sent = clock::now();
        node.query::<Value>(pipe().cmd("TIME")).await?;
        *time = clock::now() - sent;
    }
    times.sort_unstable();
    Ok(times[ROUND_TRIPS / 2])
}

async fn trial(node: &Connection, plain_keys: bool) -> Vec<(String, Failure)> {
    let mut trial = pipe();
    trial.cmd("SCRIPT").arg("LOAD").arg(&scripts::TRIAL.source).ignore();
    trial.add_command(scripts::TRIAL.on(node.key())).arg(plain_keys);
    match node.query::<(Vec<(String, String)>,)>(&trial).await {
        Ok((failed,)) => failed.into_iter().map(|(name, reply)| (name, refusal(reply))).collect(),
        Err(failure) => vec![("EVALSHA".into(), failure)],
    }
}

async fn slow_log(node: &Connection) -> Result<Vec<SlowCommand>, Failure> {
    let (entries, (now, _)): (Vec<Vec<Value>>, Time) =
        node.query(pipe().cmd("SLOWLOG").arg("GET").arg(SLOW_LOG).cmd("TIME")).await?;
    let read = |entry: &Vec<Value>| {
        let [_id, at, micros, Value::Array(words), ..] = entry.as_slice() else { return None };
        Some(SlowCommand {
            name: from_redis_value_ref::<String>(words.first()?).ok()?.to_uppercase(),
            took: Duration::from_micros(from_redis_value_ref(micros).ok()?),
            ago: Duration::from_secs(now.saturating_sub(from_redis_value_ref(at).ok()?).into()),
        })
    };
    entries.iter().map(read).collect::<Option<_>>().ok_or_else(|| unreadable("slow log"))
}

async fn facts(node: &Connection) -> Result<Facts, Failure> {
    let info = async || -> Result<(InfoDict, Moment), Failure> {
        let (info,) = node.query(pipe().cmd("INFO").arg("all")).await?;
        Ok((info, clock::now()))
    };
    let (before, began) = info().await?;
    sleep(LOAD_WINDOW).await;
    let (info, ended) = info().await?;

    let worked = work_seconds(&before).into_iter().zip(work_seconds(&info));
    let worked = worked.filter_map(|(before, after)| Some(after? - before?)).reduce(f64::max);
    Ok(Facts {
        version: info.get("valkey_version").or_else(|| info.get("redis_version")),
        load: worked.map(|seconds| (seconds / (ended - began).as_secs_f64()).clamp(0.0, 1.0)),
        memory_bytes: info.get("used_memory"),
        max_memory_bytes: info.get("maxmemory").filter(|&limit| limit > 0),
        eviction_policy: info.get("maxmemory_policy"),
        clients: info.get("connected_clients"),
        max_clients: info.get("maxclients"),
        append_only: info.get("aof_enabled") == Some(1),
    })
}

/// Three counts of the time that the server has worked, each of which misses some. CPU time
/// misses a server that is starved of it. The time in scripts and the time in other commands miss
/// the network, and cannot be added up, as a script's commands count in both.
fn work_seconds(info: &InfoDict) -> [Option<f64>; 3] {
    let cpu = |thread: &str| {
        let seconds = |mode: &str| info.get::<f64>(&format!("used_cpu_{mode}{thread}"));
        Some(seconds("sys")? + seconds("user")?)
    };
    let commands = |scripts: bool| {
        let is_script = |name: &str| name.starts_with("eval") || name.starts_with("fcall");
        let micros = info.keys().filter_map(|key| {
            key.strip_prefix("cmdstat_").filter(|name| is_script(name) == scripts)?;
            let stats: String = info.get(key)?;
            stats.split(',').find_map(|stat| stat.strip_prefix("usec=")?.parse::<f64>().ok())
        });
        Some(micros.reduce(|a, b| a + b)? / 1e6)
    };
    [cpu("_main_thread").or_else(|| cpu("")), commands(true), commands(false)]
}
