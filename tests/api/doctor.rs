//! Each finding of `doctor`, by causing it.

use std::collections::BTreeMap;

use redfence::{
    Admin, Config, Diagnosis, Error, Finding, Severity,
    testing::{Direction, LocalCluster},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::support::{HASH, command, eventually, ms, secs, soon, start};

/// A busy machine causes these by itself.
const TIMED: [&str; 3] = ["latency", "load", "slow_commands"];

async fn diagnose(config: Config) -> Diagnosis {
    let admin = Admin::connect(config.timeout(secs(10))).await.unwrap();
    soon(admin.doctor()).await.unwrap()
}

fn find<'a>(diagnosis: &'a Diagnosis, check: &str) -> Option<&'a Finding> {
    diagnosis.findings.iter().find(|finding| finding.check == check)
}

/// Checks that the first finding is critical, and has `words` in its problem or its advice.
#[track_caller]
fn stops(diagnosis: &Diagnosis, check: &str, words: &str) {
    let worst = &diagnosis.findings[0];
    assert_eq!((worst.severity, worst.check), (Severity::Critical, check));
    assert!(worst.problem.contains(words) || worst.advice.contains(words), "{worst:?}");
}

/// Checks for a warning that has `words` in its problem or its advice.
#[track_caller]
fn warns(diagnosis: &Diagnosis, check: &str, node: Option<String>, words: &str) {
    let is_it = |f: &Finding| {
        (f.severity, f.check, &f.node) == (Severity::Warning, check, &node)
            && (f.problem.contains(words) || f.advice.contains(words))
    };
    assert!(diagnosis.findings.iter().any(is_it), "no {check} with {words:?}: {diagnosis:#?}");
}

async fn set(cluster: &LocalCluster, node: usize, setting: &str, value: &str) {
    command::<()>(cluster, node, &["CONFIG", "SET", setting, value]).await;
}

/// A cluster whose default user has lost these permissions on node 0.
async fn restricted(nodes: usize, rules: &[&str]) -> LocalCluster {
    let cluster = LocalCluster::start(nodes).await.unwrap();
    command::<()>(&cluster, 0, &[&["ACL", "SETUSER", "default"], rules].concat()).await;
    cluster
}

#[tokio::test]
async fn a_sound_local_cluster_only_shares_a_host_and_is_left_as_it_was() {
    let (cluster, []) = start(5).await;
    let stored =
        async || command::<BTreeMap<String, Vec<u8>>>(&cluster, 0, &["HGETALL", HASH]).await;
    let before = stored().await;
    let diagnosis = diagnose(cluster.config().plain_keys(true)).await;

    let checks = diagnosis.findings.iter().map(|finding| finding.check);
    assert_eq!(Vec::from_iter(checks.filter(|check| !TIMED.contains(check))), ["shared_host"]);
    warns(&diagnosis, "shared_host", None, "all locking stops");
    assert_eq!((diagnosis.working, diagnosis.spare_failures), (5, Some(2)));
    assert!(diagnosis.fault.is_none());
    assert!(diagnosis.nodes.iter().all(|n| n.version.is_some() && n.memory_bytes > Some(0)));
    assert_eq!(stored().await, before);
    assert_eq!(command::<usize>(&cluster, 0, &["DBSIZE"]).await, 1);
}

#[tokio::test]
async fn each_dead_node_costs_one_spare_failure() {
    let (cluster, []) = start(3).await;
    cluster.kill(1).await;
    let diagnosis = diagnose(cluster.config()).await;
    assert_eq!(diagnosis.spare_failures, Some(0));
    warns(&diagnosis, "reachability", Some(cluster.address(1)), "unreachable");
    warns(&diagnosis, "quorum", None, "restart no other");

    cluster.kill(2).await;
    let diagnosis = diagnose(cluster.config()).await;
    assert_eq!(diagnosis.spare_failures, None);
    stops(&diagnosis, "quorum", "redfence recover");
    assert!(matches!(diagnosis.fault, Some(Error::NoQuorum { needed: 2, .. })));
}

#[tokio::test]
async fn too_few_seats_and_an_even_number_are_pointed_out() {
    let (cluster, []) = start(2).await;
    let diagnosis = diagnose(cluster.config()).await;
    warns(&diagnosis, "quorum", None, "node add");
    warns(&diagnosis, "seats", None, "no more failures than 1");
}

#[tokio::test]
async fn blank_nodes_are_examined_and_stay_blank() {
    let cluster = LocalCluster::builder().nodes(1).uninitialised().start().await.unwrap();
    let diagnosis = diagnose(cluster.config()).await;
    stops(&diagnosis, "initialised", "redfence init");
    assert!(matches!(diagnosis.fault, Some(Error::NotInitialised)));
    assert!(diagnosis.nodes[0].version.is_some() && find(&diagnosis, "shared_host").is_none());
    assert_eq!(command::<usize>(&cluster, 0, &["DBSIZE"]).await, 0);
}

#[tokio::test]
async fn a_list_of_nodes_that_differs_from_the_roster_is_pointed_out() {
    let (cluster, []) = start(3).await;
    let spare = cluster.add_node().await;
    let config = Config::new([0, 1, spare].map(|node| cluster.url(node))).unwrap();
    let diagnosis = diagnose(config).await;
    warns(&diagnosis, "configuration", None, &format!("{} is configured", cluster.address(spare)));
    warns(&diagnosis, "configuration", None, &format!("{} has a seat", cluster.address(2)));
    assert_eq!(diagnosis.spare_failures, Some(1));
}

#[tokio::test]
async fn nodes_that_lost_their_state_do_not_count() {
    let (cluster, []) = start(3).await;
    cluster.flush(0).await;
    cluster.flush(1).await;
    let diagnosis = diagnose(cluster.config()).await;
    warns(&diagnosis, "state", Some(cluster.address(0)), "redfence ready");
    stops(&diagnosis, "quorum", "resumes max_lease after");
    assert_eq!(diagnosis.spare_failures, None);
}

#[tokio::test]
async fn a_list_that_names_one_server_twice_or_mixes_clusters_stops_everything() {
    let ((one, []), (other, [])) = (start(1).await, start(1).await);
    let twice = Config::new([one.address(0), format!("localhost:{}", one.port(0))]).unwrap();
    stops(&diagnose(twice).await, "configuration", "the same server");
    let mixed = Config::new([one.address(0), other.address(0)]).unwrap();
    stops(&diagnose(mixed).await, "configuration", "different clusters");
}

#[tokio::test]
async fn a_node_with_no_connection_left_is_not_taken_for_a_dead_one() {
    let (cluster, []) = start(3).await;
    let mut last = cluster.connection(0).await;
    let fill = redis::cmd("CONFIG").arg(&["SET", "maxclients", "1"]).clone();
    fill.exec_async(&mut last).await.unwrap();
    let diagnosis = diagnose(cluster.config()).await;
    warns(&diagnosis, "connections", Some(cluster.address(0)), "raise `maxclients`");
    assert_eq!(diagnosis.spare_failures, Some(0));
}

#[tokio::test]
#[cfg(feature = "tls")]
async fn a_certificate_from_another_authority_is_named() {
    let (ours, theirs) = (crate::pki::Pki::new(), crate::pki::Pki::new());
    let cluster = LocalCluster::builder().nodes(1).uninitialised();
    let cluster = cluster.server_args(theirs.server_args("no")).start().await.unwrap();
    let url = format!("rediss://{}", cluster.address(0));
    let diagnosis = diagnose(Config::new([&url]).unwrap().tls_ca_file(ours.path("ca"))).await;
    warns(&diagnosis, "reachability", Some(url), "check the certificates");
}

#[tokio::test]
async fn a_replica_and_a_newer_format_are_named() {
    let (cluster, []) = start(3).await;
    let dead = cluster.add_node().await;
    cluster.kill(dead).await;
    command::<()>(&cluster, 0, &["REPLICAOF", "127.0.0.1", &cluster.port(dead).to_string()]).await;
    command::<()>(&cluster, 1, &["HSET", HASH, "format", "99"]).await;
    let diagnosis = diagnose(cluster.config()).await;
    warns(&diagnosis, "role", Some(cluster.address(0)), "a replica");
    warns(&diagnosis, "format", Some(cluster.address(1)), "format 99");
}

#[tokio::test]
async fn nodes_that_answer_but_refuse_writes_do_not_count() {
    let (cluster, []) = start(3).await;
    set(&cluster, 0, "maxmemory", "1").await;
    let diagnosis = diagnose(cluster.config()).await;
    warns(&diagnosis, "writes", Some(cluster.address(0)), "raise `maxmemory`");
    warns(&diagnosis, "memory", Some(cluster.address(0)), "% of `maxmemory`");
    assert_eq!(diagnosis.spare_failures, Some(0));

    let directory: Vec<(String, String)> = command(&cluster, 2, &["CONFIG", "GET", "dir"]).await;
    std::fs::remove_dir(&directory[0].1).unwrap();
    set(&cluster, 2, "save", "3600 1").await;
    command::<()>(&cluster, 2, &["BGSAVE"]).await;
    eventually(async || {
        command::<String>(&cluster, 2, &["INFO"]).await.contains("rdb_last_bgsave_status:err")
    })
    .await;
    let diagnosis = diagnose(cluster.config()).await;
    warns(&diagnosis, "writes", Some(cluster.address(2)), "mend its disk");
    assert_eq!((diagnosis.working, diagnosis.spare_failures), (1, None));
    stops(&diagnosis, "quorum", "as the other findings say");
}

#[tokio::test]
async fn a_node_that_wants_a_replica_is_pointed_out() {
    let (cluster, []) = start(1).await;
    set(&cluster, 0, "min-replicas-to-write", "1").await;
    let diagnosis = diagnose(cluster.config()).await;
    warns(&diagnosis, "writes", Some(cluster.address(0)), "min-replicas-to-write 0");
}

#[tokio::test]
async fn risky_settings_are_pointed_out() {
    let (cluster, []) = start(3).await;
    for (node, policy) in [(0, "allkeys-lru"), (1, "volatile-lru")] {
        set(&cluster, node, "maxmemory", "1gb").await;
        set(&cluster, node, "maxmemory-policy", policy).await;
    }
    set(&cluster, 2, "appendonly", "yes").await;
    set(&cluster, 2, "maxclients", "30").await;
    let mut crowd = Vec::new();
    while crowd.len() < 23 {
        crowd.push(cluster.connection(2).await);
    }

    let diagnosis = diagnose(cluster.config()).await;
    warns(&diagnosis, "eviction", Some(cluster.address(0)), "every lock at once");
    assert_eq!(diagnosis.findings.iter().filter(|f| f.check == "eviction").count(), 1);
    warns(&diagnosis, "persistence", Some(cluster.address(2)), "appendonly no");
    warns(&diagnosis, "connections", Some(cluster.address(2)), "of its 30");
    assert!(find(&diagnosis, "memory").is_none());

    let diagnosis = diagnose(cluster.config().plain_keys(true)).await;
    warns(&diagnosis, "eviction", Some(cluster.address(1)), "plain keys");
}

#[tokio::test]
async fn a_distant_node_is_slow() {
    let (cluster, []) = start(1).await;
    let network = cluster.proxied();
    network.delay(0, Direction::Both, ms(15));
    let diagnosis = diagnose(network.config()).await;
    warns(&diagnosis, "latency", Some(cluster.address(0)), "a round trip takes");
    assert!(diagnosis.nodes[0].latency_ms >= Some(30.0));
}

#[tokio::test]
async fn a_slow_command_is_named_without_its_arguments() {
    let (cluster, []) = start(1).await;
    let mut diagnosis = None;
    eventually(async || {
        command::<()>(&cluster, 0, &["EVAL", "for _ = 1, 3e7 do end", "0", "hunter2"]).await;
        let diagnosis = diagnosis.insert(diagnose(cluster.config()).await);
        find(diagnosis, "slow_commands").is_some_and(|f| f.problem.starts_with("EVAL stalled"))
    })
    .await;
    assert!(!format!("{diagnosis:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_node_that_is_kept_busy_is_loaded() {
    let (cluster, []) = start(1).await;
    let nag = async || {
        let (mut node, mut work) = (cluster.connection(0).await, redis::cmd("EVAL"));
        work.arg("for _ = 1, 3e6 do end").arg(0);
        while work.exec_async(&mut node).await.is_ok() {}
    };
    let loaded = eventually(async || {
        find(&diagnose(cluster.config()).await, "load")
            .is_some_and(|f| f.problem.contains("at work"))
    });
    tokio::select! {
        () = loaded => {}
        _ = futures::future::join_all([nag(), nag(), nag()]) => panic!("the load ended"),
    }
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_clock_that_is_off_is_measured() {
    let cluster = LocalCluster::builder().nodes(3).steppable_clocks().start().await.unwrap();
    cluster.step_clock(2, -3600).await;
    let diagnosis = diagnose(cluster.config()).await;
    warns(&diagnosis, "clock", Some(cluster.address(2)), "behind");
    assert!((diagnosis.nodes[2].clock_offset_ms.unwrap() + 3.6e6).abs() < 3e4);
}

#[tokio::test]
async fn denied_commands_and_channels_are_listed() {
    let cluster = restricted(3, &["-unlink", "-hscan", "-set", "resetchannels"]).await;
    let node = || Some(cluster.address(0));
    let diagnosis = diagnose(cluster.config()).await;
    warns(&diagnosis, "permissions", node(), "may not run HSCAN, UNLINK");
    warns(&diagnosis, "channels", node(), "slow to wake");
    assert_eq!(diagnosis.working, 3);

    let diagnosis = diagnose(cluster.config().plain_keys(true)).await;
    warns(&diagnosis, "permissions", node(), "may not run HSCAN, UNLINK, SET");
    assert_eq!(diagnosis.working, 2);
}

#[tokio::test]
async fn a_wrong_password_is_a_finding() {
    let cluster = LocalCluster::builder().nodes(1).password("right").start().await.unwrap();
    let diagnosis = diagnose(Config::new([cluster.address(0)]).unwrap().password("wrong")).await;
    warns(&diagnosis, "permissions", Some(cluster.address(0)), "WRONGPASS");
    assert!(matches!(diagnosis.fault, Some(Error::Auth { .. })));
}

#[tokio::test]
async fn a_check_that_is_not_permitted_is_reported_as_that() {
    let cluster = restricted(1, &["-slowlog"]).await;
    let diagnosis = diagnose(cluster.config()).await;
    let finding = find(&diagnosis, "slow_commands").unwrap();
    assert_eq!(finding.severity, Severity::Skipped);
    assert!(finding.problem.starts_with("not permitted: NOPERM"), "{finding:?}");
    assert!(diagnosis.fault.is_none());
}

/// No package has a server that old, so a relay rewrites what a real one says.
#[tokio::test]
async fn an_old_version_is_pointed_out_and_a_missing_fact_is_skipped() {
    let (cluster, []) = start(1).await;
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, node) = (relay.local_addr().unwrap().to_string(), cluster.address(0));
    tokio::spawn(async move {
        while let Ok((client, _)) = relay.accept().await {
            tokio::spawn(rewrite_info(client, TcpStream::connect(&node).await.unwrap()));
        }
    });
    let diagnosis = diagnose(Config::new([&address]).unwrap()).await;
    warns(&diagnosis, "version", Some(address), "older than 6.2");
    assert_eq!(find(&diagnosis, "connections").unwrap().severity, Severity::Skipped);
}

async fn rewrite_info(client: TcpStream, server: TcpStream) -> std::io::Result<()> {
    let ((mut requests, mut to_client), (mut replies, mut to_server)) =
        (client.into_split(), server.into_split());
    tokio::spawn(async move { tokio::io::copy(&mut requests, &mut to_server).await });
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = replies.read(&mut buffer).await? {
        for at in 0..length {
            for (old, new) in [("_version:", "_version:5"), ("maxclients:", "maxhidings:")] {
                if buffer[at..length].starts_with(old.as_bytes()) {
                    buffer[at..][..new.len()].copy_from_slice(new.as_bytes());
                }
            }
        }
        to_client.write_all(&buffer[..length]).await?;
    }
    Ok(())
}
