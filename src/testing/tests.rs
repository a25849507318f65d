use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use redis::{AsyncConnectionConfig, FromRedisValue};

use super::*;
use crate::{Client, Error, node::dial::dial};

const PATIENCE: Duration = Duration::from_secs(30);

async fn blank(nodes: usize) -> LocalCluster {
    LocalCluster::builder().nodes(nodes).uninitialised().start().await.unwrap()
}

async fn ask<T: FromRedisValue>(cluster: &LocalCluster, node: usize, words: &[&str]) -> T {
    let mut connection = cluster.connection(node).await;
    redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connection).await.unwrap()
}

async fn has_key(cluster: &LocalCluster, key: &str) -> bool {
    ask(cluster, 0, &["EXISTS", key]).await
}

async fn eventually(condition: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition().await {
        assert!(Instant::now() < deadline, "the condition never held");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Sends an inline command on a new connection.
fn send(url: &str, command: &str) -> TcpStream {
    let mut stream = TcpStream::connect(url.trim_start_matches("redis://")).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // A proxy that is cut off may have hung up already.
    let _ = stream.write_all(format!("{command}\r\n").as_bytes());
    stream
}

/// What arrives up to the end of the line or of the connection.
fn reply(stream: &TcpStream) -> String {
    let mut line = String::new();
    if let Err(error) = BufReader::new(stream).read_line(&mut line) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    line
}

fn is_silent(stream: &TcpStream) -> bool {
    stream.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
    let silent = stream.peek(&mut [0]).is_err_and(|e| e.kind() == std::io::ErrorKind::WouldBlock);
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    silent
}

#[tokio::test]
async fn a_node_comes_back_on_its_port_empty_or_stale() {
    let cluster = LocalCluster::builder().nodes(1).uninitialised().password("p@ss, word");
    let cluster = cluster.start().await.unwrap();
    let () = ask(&cluster, 0, &["SET", "old", "1"]).await;
    cluster.snapshot(0).await;
    let () = ask(&cluster, 0, &["SET", "new", "1"]).await;

    cluster.kill(0).await;
    assert_eq!(cluster.pid(0), None);
    assert!(TcpStream::connect(cluster.address(0)).is_err());

    cluster.restart(0).await;
    assert!(!has_key(&cluster, "old").await);
    cluster.restart_from_snapshot(0).await;
    assert!(has_key(&cluster, "old").await && !has_key(&cluster, "new").await);
    cluster.flush(0).await;
    assert!(!has_key(&cluster, "old").await);
}

#[tokio::test]
async fn a_dead_nodes_port_is_given_to_nobody_else() {
    let cluster = blank(1).await;
    cluster.kill(0).await;
    for _ in 0..50_000 {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        assert_ne!(socket.local_addr().unwrap().port(), cluster.port(0));
    }
}

#[tokio::test]
async fn a_frozen_node_answers_once_it_is_thawed() {
    let cluster = blank(1).await;
    cluster.freeze(0).await;
    cluster.freeze(0).await;
    let stream = send(&cluster.url(0), "PING");
    assert!(is_silent(&stream));
    cluster.thaw(0).await;
    assert_eq!(reply(&stream), "+PONG\r\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn clock_steps_add_up_on_one_node_alone() {
    let cluster = LocalCluster::builder().nodes(2).uninitialised().steppable_clocks();
    let cluster = cluster.start().await.unwrap();
    let hours_ahead = async || {
        let (stepped, _): (f64, u32) = ask(&cluster, 0, &["TIME"]).await;
        let (other, _): (f64, u32) = ask(&cluster, 1, &["TIME"]).await;
        ((stepped - other) / 3600.0).round()
    };
    cluster.step_clock(0, 3600).await;
    assert_eq!(hours_ahead().await, 1.0);
    cluster.step_clock(0, -3 * 3600).await;
    assert_eq!(hours_ahead().await, -2.0);
}

#[tokio::test]
async fn a_server_that_cannot_start_shows_its_log() {
    let started = LocalCluster::builder().server_args(["--no-such-option", "1"]).start().await;
    assert!(matches!(started, Err(Error::Config(why)) if why.contains("no-such-option")));
    assert!(matches!(LocalCluster::start(usize::MAX).await, Err(Error::Config(_))));
}

/// Runs itself as the owner of a cluster, and ends that process in each way.
#[tokio::test]
async fn nothing_outlives_the_owner() {
    const AS_OWNER: &str = "REDFENCE_TEST_OWNER";
    if std::env::var_os(AS_OWNER).is_some() {
        let cluster = blank(2).await;
        let config: HashMap<String, String> = ask(&cluster, 0, &["CONFIG", "GET", "dir"]).await;
        cluster.freeze(1).await;
        eprintln!("{}\n{}\n{}", cluster.address(0), cluster.address(1), config["dir"]);
        let _ = std::io::stdin().read(&mut [0]);
        panic!("on purpose");
    }
    for killed in [true, false] {
        let mut owner = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "testing::tests::nothing_outlives_the_owner", "--nocapture"])
            .env(AS_OWNER, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(owner.stderr.take().unwrap()).lines();
        let [running, frozen, directory] = [(); 3].map(|()| lines.next().unwrap().unwrap());
        let connections = [running, frozen].map(|address| send(&address, "BLPOP nothing 0"));
        assert!(Path::new(&directory).exists());
        if killed {
            owner.kill().unwrap();
        }
        assert!(!owner.wait().unwrap().success());
        assert_eq!(connections.each_ref().map(reply), ["", ""]);
        assert!(!Path::new(&directory).exists());
    }
}

#[tokio::test]
async fn a_cut_strikes_one_client_by_whatever_address_it_learnt() {
    let cluster = blank(1).await;
    let spare = cluster.add_node().await;
    let (ours, theirs) = (cluster.proxied(), cluster.proxied());
    let reaches = async |network: &Proxies, node| {
        let endpoint = network.config().endpoint(&cluster.address(node)).unwrap();
        let options = AsyncConnectionConfig::new().set_connection_timeout(Some(PATIENCE));
        dial(&endpoint, options).await.is_ok()
    };
    for node in [0, spare] {
        let open = send(&ours.url(node), "PING");
        assert_eq!(reply(&open), "+PONG\r\n");
        ours.cut_off(node);
        assert_eq!(reply(&open), "");
        assert!(!reaches(&ours, node).await && reaches(&theirs, node).await);
        ours.heal(node);
        assert!(reaches(&ours, node).await);
    }
}

#[tokio::test]
async fn a_started_cluster_grants_locks_except_to_a_client_that_is_cut_off() {
    let cluster = LocalCluster::start(3).await.unwrap();
    let network = cluster.proxied();
    network.cut_off(0);
    network.cut_off(1);
    let isolated = Client::connect(network.config()).await.unwrap();
    let refused = isolated.mutex("a").try_lock().await;
    assert!(matches!(refused, Err(Error::NoQuorum { .. })), "{refused:?}");

    let direct = cluster.client().await.unwrap();
    assert!(direct.mutex("b").try_lock_for(PATIENCE).await.unwrap().is_held());
    network.heal(0);
    assert!(isolated.mutex("a").try_lock_for(PATIENCE).await.unwrap().is_held());
}

#[tokio::test]
async fn a_stalled_request_arrives_after_its_sender_has_gone() {
    let cluster = blank(1).await;
    let network = cluster.proxied();
    network.stall(0, Direction::Requests);
    assert!(is_silent(&send(&network.url(0), "SET late 1")));
    assert!(!has_key(&cluster, "late").await);
    network.heal(0);
    eventually(async || has_key(&cluster, "late").await).await;
}

#[tokio::test]
async fn a_black_hole_for_replies_lets_requests_through() {
    let cluster = blank(1).await;
    let network = cluster.proxied();
    network.black_hole(0, Direction::Replies);
    let stream = send(&network.url(0), "SET done 1");
    eventually(async || has_key(&cluster, "done").await).await;
    assert!(is_silent(&stream));
    // The reply may reach the proxy only now, on a busy machine.
    eventually(async || network.has_lost_bytes(0)).await;
    network.heal(0);
    assert_eq!(reply(&stream), "");
}

#[tokio::test]
async fn only_the_next_reply_is_lost_or_cut() {
    let cluster = blank(1).await;
    let network = cluster.proxied();
    let count = || reply(&send(&network.url(0), "INCRBY n 100"));
    network.lose_next_reply(0);
    assert_eq!(count(), "");
    network.cut_next_reply(0);
    assert_eq!(count(), ":20");
    assert_eq!(count(), ":300\r\n");
}

#[tokio::test]
async fn a_delay_holds_up_each_direction() {
    let cluster = blank(1).await;
    let network = cluster.proxied();
    network.delay(0, Direction::Both, Duration::from_millis(40));
    let start = Instant::now();
    assert_eq!(reply(&send(&network.url(0), "PING")), "+PONG\r\n");
    assert!(start.elapsed() >= Duration::from_millis(80));
}
