//! Waiting for conditions, and looking at what the nodes store.
//!
//! Nothing here fails because the machine is slow, short of [`PATIENCE`].
#![allow(dead_code, reason = "each test binary uses a part")]

use std::{fmt::Debug, panic::Location, time::Duration};

use futures::TryStreamExt;
use redfence::{
    Admin, Client, Config, Error, Guard, Lock, LockInfo, NodeFailure, testing::LocalCluster,
};
use redis::FromRedisValue;
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};

/// How long a test waits for something that must happen.
pub const PATIENCE: Duration = Duration::from_secs(25);

/// The hash of the default namespace.
pub const HASH: &str = "redfence:default";

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Awaits what must happen. That is sooner than a default lease can run out.
#[track_caller]
pub fn soon<T>(future: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = Location::caller();
    async move {
        let result = timeout(PATIENCE, future).await;
        result.unwrap_or_else(|_| panic!("{caller}: still waiting after {PATIENCE:?}"))
    }
}

/// Waits until a condition holds.
#[track_caller]
pub fn eventually(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    soon(async move {
        let mut pause = ms(2);
        while !condition().await {
            sleep(pause).await;
            pause = ms(40).min(pause * 2);
        }
    })
}

/// A client whose requests do not time out because the machine is busy.
pub async fn connect(config: Config) -> Client {
    Client::connect(config.timeout(secs(10))).await.unwrap()
}

/// Like [`connect`], and it has reached every node, so that its next request goes to them all.
pub async fn ready_client(config: Config) -> Client {
    let client = connect(config).await;
    soon(client.admin().ready()).await.unwrap();
    client
}

/// A new cluster, and some clients of it.
pub async fn start<const CLIENTS: usize>(nodes: usize) -> (LocalCluster, [Client; CLIENTS]) {
    let cluster = LocalCluster::start(nodes).await.unwrap();
    let mut clients = Vec::new();
    for _ in 0..CLIENTS {
        clients.push(ready_client(cluster.config()).await);
    }
    (cluster, clients.try_into().unwrap())
}

/// Sends a command straight to a node.
pub async fn command<T: FromRedisValue>(cluster: &LocalCluster, node: usize, words: &[&str]) -> T {
    let mut connection = cluster.connection(node).await;
    redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connection).await.unwrap()
}

/// The lock names that a node has entries for, expired ones too, in order.
pub async fn names_on(cluster: &LocalCluster, node: usize) -> Vec<String> {
    let fields: Vec<String> = command(cluster, node, &["HKEYS", HASH]).await;
    let mut names: Vec<_> =
        fields.iter().filter_map(|field| field.strip_prefix(':')).map(str::to_owned).collect();
    names.sort();
    names
}

/// Waits until each of these nodes has entries for exactly these names, given in order.
#[track_caller]
pub fn until_stored(
    cluster: &LocalCluster,
    nodes: impl IntoIterator<Item = usize>,
    names: &[&str],
) -> impl Future<Output = ()> {
    let nodes: Vec<_> = nodes.into_iter().collect();
    eventually(async move || {
        for &node in &nodes {
            if names_on(cluster, node).await != names {
                return false;
            }
        }
        true
    })
}

/// The locks whose names match a pattern, in order of name.
pub async fn locks(admin: &Admin, pattern: &str) -> Vec<LockInfo> {
    let mut locks: Vec<_> = admin.locks(pattern).try_collect().await.unwrap();
    locks.sort_by(|a, b| a.name.cmp(&b.name));
    locks
}

/// Waits until exactly this many clients are queued for a name.
#[track_caller]
pub fn until_queued(client: &Client, name: &str, waiters: usize) -> impl Future<Output = ()> {
    eventually(async move || {
        let locks = locks(&client.admin(), name).await;
        locks.iter().map(|lock| lock.waiters.len()).sum::<usize>() == waiters
    })
}

/// Waits for a lock in a task of its own.
pub fn wait_for(lock: Lock) -> JoinHandle<Guard> {
    tokio::spawn(async move { lock.lock().await.unwrap() })
}

/// Lets a lock wait at the end of a name's queue, as its `place`th waiter.
pub async fn enqueue(client: &Client, name: &str, place: usize, lock: Lock) -> JoinHandle<Guard> {
    let waiter = wait_for(lock);
    until_queued(client, name, place).await;
    waiter
}

/// Tries a lock, and lets go of it again. Any error but [`Error::Busy`] fails the test.
pub async fn is_free(lock: &Lock) -> bool {
    match lock.try_lock().await {
        Ok(guard) => guard.release().await.map(|()| true).unwrap(),
        Err(Error::Busy { .. }) => false,
        Err(error) => panic!("{error}"),
    }
}

/// Waits until a guard has outlasted the validity that it has now.
pub async fn outlast(guard: &Guard) {
    if let Ok(loss) = timeout(guard.lease() + ms(100), guard.lost()).await {
        panic!("{loss}");
    }
}

/// The nodes that an [`Error::NoQuorum`] blames.
#[track_caller]
pub fn blamed<T: Debug>(result: redfence::Result<T>) -> Vec<NodeFailure> {
    match result {
        Err(Error::NoQuorum { nodes, .. }) => nodes,
        other => panic!("expected no quorum, got {other:?}"),
    }
}
