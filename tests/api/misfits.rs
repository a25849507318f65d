//! Servers that cannot fill a seat, and state that this release cannot read.

use std::{
    env, fs,
    process::{Child, Command, Stdio},
};

use redfence::{Admin, Client, Config, Error, Init, Result, testing::LocalCluster};
use tempfile::TempDir;

use crate::support::{HASH, command, eventually, secs, soon, start};

async fn admin(config: Config) -> Admin {
    Admin::connect(config.timeout(secs(10))).await.unwrap()
}

#[track_caller]
fn is_refused<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let is_clear = matches!(&result, Err(Error::Config(message)) if message.contains(words));
    assert!(is_clear, "no {words:?} in {result:?}");
}

/// Checks that `init`, `add_node` and `replace_node` refuse a server, and change nothing.
async fn never_gets_a_seat(misfit: &str, words: &str) {
    let words = &format!("{misfit}: {words}");
    let (cluster, [client]) = start(3).await;
    let blank = cluster.add_node().await;
    let founder = admin(Config::new([&cluster.address(blank), misfit]).unwrap()).await;
    is_refused(soon(founder.init(Init { new: true, max_lease: None })).await, words);
    assert_eq!(command::<usize>(&cluster, blank, &["DBSIZE"]).await, 0);

    let admin = client.admin();
    let before = admin.status().await.unwrap();
    is_refused(soon(admin.add_node(misfit)).await, words);
    is_refused(soon(admin.replace_node(&cluster.url(0), misfit)).await, words);
    let after = admin.status().await.unwrap();
    assert_eq!((after.epoch, after.ready), (before.epoch, 3));
}

#[tokio::test]
async fn a_cluster_node_is_refused() {
    let node = LocalCluster::builder().nodes(1).uninitialised();
    let node = node.server_args(["--cluster-enabled", "yes"]).start().await.unwrap();
    never_gets_a_seat(&node.address(0), "it is a Cluster node").await;
}

#[tokio::test]
async fn a_replica_is_refused() {
    let pair = LocalCluster::builder().nodes(2).uninitialised().start().await.unwrap();
    command::<()>(&pair, 1, &["REPLICAOF", "127.0.0.1", &pair.port(0).to_string()]).await;
    never_gets_a_seat(&pair.address(1), "it is a replica").await;
}

struct Sentinel(Child);

impl Drop for Sentinel {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
async fn a_sentinel_is_refused() {
    // A Sentinel must be started with a file. It runs the same program on a dead node's port.
    let host = LocalCluster::builder().nodes(1).uninitialised().start().await.unwrap();
    let info: redis::InfoDict = command(&host, 0, &["INFO", "server"]).await;
    let name = std::path::PathBuf::from(info.get::<String>("executable").unwrap());
    let program = env::var_os("REDFENCE_SERVER").filter(|program| !program.is_empty());
    let program = program.unwrap_or_else(|| name.file_name().unwrap().into());
    host.kill(0).await;

    let directory = TempDir::new().unwrap();
    let file = directory.path().join("sentinel.conf");
    fs::write(&file, format!("bind 127.0.0.1\nport {}\n", host.port(0))).unwrap();
    let mut sentinel = Command::new(program);
    sentinel.arg(file).arg("--sentinel").current_dir(&directory).stdout(Stdio::null());
    let _sentinel = Sentinel(sentinel.spawn().unwrap());
    eventually(async || tokio::net::TcpStream::connect(host.address(0)).await.is_ok()).await;

    never_gets_a_seat(&host.address(0), "it is a Sentinel").await;
}

const NEWER: &str = "its state has format 2, which is newer than this client's: upgrade";

/// What a later release might store: nothing but the format can be read.
async fn upgrade(cluster: &LocalCluster, node: usize) {
    let fields = ["format", "2", "record", "?", "gate", "?", "tokens", "?", ":a", "?"];
    command::<()>(cluster, node, &[&["HSET", HASH], &fields[..]].concat()).await;
}

/// How many writes a node has taken since it started.
async fn writes(cluster: &LocalCluster, node: usize) -> u64 {
    let info: redis::InfoDict = command(cluster, node, &["INFO", "persistence"]).await;
    info.get("rdb_changes_since_last_save").unwrap()
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_alone() {
    let (cluster, [running]) = start(3).await;
    let mut before = Vec::new();
    for node in 0..3 {
        upgrade(&cluster, node).await;
        before.push(writes(&cluster, node).await);
    }

    is_refused(soon(running.mutex("a").lock()).await, NEWER);
    is_refused(Client::connect(cluster.config().timeout(secs(10))).await, NEWER);
    let admin = admin(cluster.config()).await;
    is_refused(admin.status().await, NEWER);
    is_refused(soon(admin.init(Init { new: true, max_lease: None })).await, NEWER);
    is_refused(soon(admin.break_lock("a", true)).await, NEWER);
    is_refused(soon(admin.set_max_lease(secs(5))).await, NEWER);
    assert!(admin.doctor().await.unwrap().fault.is_some());
    admin.shutdown().await;
    running.shutdown().await;

    for (node, before) in before.into_iter().enumerate() {
        assert_eq!(writes(&cluster, node).await, before, "node {node} was written to");
    }
}

#[tokio::test]
async fn one_node_with_a_newer_format_is_neither_healed_nor_admitted() {
    let (cluster, []) = start(3).await;
    upgrade(&cluster, 0).await;
    let before = writes(&cluster, 0).await;
    let client = crate::support::connect(cluster.config()).await;
    soon(client.mutex("b").lock()).await.unwrap().release().await.unwrap();
    client.shutdown().await;
    never_gets_a_seat(&cluster.address(0), NEWER).await;
    assert_eq!(writes(&cluster, 0).await, before);
}
