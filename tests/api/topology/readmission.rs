//! A node that has not kept all its state loses its vote, takes a copy, and votes again.

use futures::future::{join_all, try_join_all};
use redfence::{
    Error, Guard, NodeState,
    testing::{Direction, LocalCluster},
};

use super::{
    LONG, cluster, operator, record,
    traffic::{Holding, Traffic},
    until_state,
};
use crate::support::{HASH, command, connect, eventually, ms, names_on, ready_client, soon};

async fn has_fixed_lock(cluster: &LocalCluster, node: usize) -> bool {
    names_on(cluster, node).await.iter().any(|name| name == Holding::Fixed.name())
}

async fn restart_in_turn(nodes: usize) -> Traffic {
    let cluster = cluster(nodes, LONG).await;
    let traffic = Traffic::start(cluster.config()).await;
    let admin = operator(cluster.config()).await;
    for node in 0..nodes {
        cluster.restart(node).await;
        soon(admin.ready()).await.unwrap();
        assert!(has_fixed_lock(&cluster, node).await, "node {node} is ready without its copy");
        soon(traffic.holder.admin().ready()).await.unwrap();
        traffic.goes_on().await;
    }
    traffic.is_renewed().await;
    traffic.assert_kept().await;
    traffic
}

#[tokio::test]
async fn all_five_nodes_restart_empty_in_turn_under_a_holder() {
    restart_in_turn(5).await;
}

#[tokio::test]
async fn all_four_nodes_restart_empty_in_turn_under_a_holder() {
    restart_in_turn(4).await;
}

#[tokio::test]
async fn two_of_five_nodes_restart_at_once_and_no_acquisition_fails() {
    let cluster = cluster(5, LONG).await;
    let traffic = Traffic::start(cluster.config()).await;
    let admin = operator(cluster.config()).await;
    for _ in 0..3 {
        tokio::join!(cluster.restart(3), cluster.restart(4));
        soon(admin.ready()).await.unwrap();
        assert!(has_fixed_lock(&cluster, 3).await && has_fixed_lock(&cluster, 4).await);
    }
    traffic.assert_undisturbed().await;
}

/// The holder has nodes 0 to 2 and the rivals reach 2 to 4, so node 2 alone keeps them out.
/// `damage` makes it forget the lock.
async fn loses_its_vote(cluster: &LocalCluster, reason: &str, damage: impl AsyncFnOnce(&Traffic)) {
    let (holder, rivals) = (cluster.proxied(), cluster.proxied());
    (3..=4).for_each(|node| holder.cut_off(node));
    (0..=1).for_each(|node| rivals.cut_off(node));
    let traffic = Traffic::between(holder.config(), rivals.config(), &[Holding::Fixed]).await;
    traffic.is_challenged().await;

    damage(&traffic).await;
    let given = until_state(&traffic.rival.admin(), &cluster.address(2), NodeState::Lost).await;
    assert_eq!(given, reason);
    assert!(!has_fixed_lock(cluster, 2).await, "the damage did nothing");
    traffic.is_challenged().await;
    let refusal = traffic.rival.mutex("other").try_lock().await.unwrap_err();
    assert!(matches!(refusal, Error::NoQuorum { .. }), "{refusal}");
    assert!(refusal.to_string().contains(reason), "{refusal}");

    (0..=1).for_each(|node| rivals.heal(node));
    soon(traffic.rival.admin().ready()).await.unwrap();
    (0..=1).for_each(|node| rivals.cut_off(node));
    // Free names now need its vote, and the held one its refusal.
    eventually(async || traffic.rival.mutex("other").try_lock().await.is_ok()).await;
    traffic.is_challenged().await;
    (0..=1).for_each(|node| rivals.heal(node));
    traffic.assert_kept().await;
}

#[tokio::test]
async fn a_node_that_restarts_empty_has_no_vote_until_it_has_a_copy() {
    let cluster = cluster(5, LONG).await;
    loses_its_vote(&cluster, "it is empty", async |_| cluster.restart(2).await).await;
}

#[tokio::test]
async fn a_node_that_restarts_from_an_old_rdb_has_no_vote_until_it_has_a_copy() {
    let cluster = cluster(5, LONG).await;
    cluster.snapshot(2).await;
    let damage = async |_: &Traffic| cluster.restart_from_snapshot(2).await;
    loses_its_vote(&cluster, "it restarted with old state", damage).await;
}

#[tokio::test]
async fn a_node_that_restarts_from_an_old_aof_has_no_vote_until_it_has_a_copy() {
    let disk = tempfile::tempdir().unwrap();
    let directory = disk.path().to_str().unwrap();
    let args = ["--appendonly", "yes", "--dir", directory, "--appendfilename", "{port}"];
    let cluster = LocalCluster::builder().max_lease(LONG).server_args(args).start().await.unwrap();
    command::<()>(&cluster, 2, &["CONFIG", "SET", "appendonly", "no"]).await;
    let damage = async |_: &Traffic| cluster.restart(2).await;
    loses_its_vote(&cluster, "it restarted with old state", damage).await;
}

#[tokio::test]
async fn a_node_that_is_flushed_swapped_or_deleted_has_no_vote_until_it_has_a_copy() {
    for words in [&["FLUSHALL"][..], &["SWAPDB", "0", "1"], &["DEL", HASH]] {
        let cluster = cluster(5, LONG).await;
        loses_its_vote(&cluster, "it is empty", async |_| command(&cluster, 2, words).await).await;
    }
}

#[tokio::test]
async fn a_node_that_evicts_its_state_has_no_vote_until_it_has_a_copy() {
    let cluster = cluster(5, LONG).await;
    let set = async |name, value| command::<()>(&cluster, 2, &["CONFIG", "SET", name, value]).await;
    loses_its_vote(&cluster, "it is empty", async |_| {
        set("maxmemory-policy", "allkeys-lru").await;
        set("maxmemory", "1").await;
        eventually(async || !command::<bool>(&cluster, 2, &["EXISTS", HASH]).await).await;
        set("maxmemory", "0").await;
    })
    .await;
}

/// A failover and back: the node keeps its `run_id`, and gets an old copy of its own state.
#[tokio::test]
async fn a_node_that_has_been_a_replica_has_no_vote_until_it_has_a_copy() {
    let builder = LocalCluster::builder().server_args(["--repl-diskless-sync", "no"]);
    let cluster = builder.max_lease(LONG).start().await.unwrap();
    let follow = async |node, master| {
        let port = cluster.port(master).to_string();
        command::<()>(&cluster, node, &["REPLICAOF", "127.0.0.1", &port]).await;
        let info = async || command::<String>(&cluster, node, &["INFO", "replication"]).await;
        eventually(async || info().await.contains("master_link_status:up")).await;
    };
    let promote = async |node| command::<()>(&cluster, node, &["REPLICAOF", "NO", "ONE"]).await;
    let standby = cluster.add_node().await;
    follow(standby, 2).await;
    promote(standby).await;

    loses_its_vote(&cluster, "it has been a replica", async |traffic| {
        follow(2, standby).await;
        let why = until_state(&traffic.rival.admin(), &cluster.address(2), NodeState::Down).await;
        assert!(why.contains("a replica"), "{why}");
        promote(2).await;
    })
    .await;
}

#[tokio::test]
async fn a_node_that_was_only_cut_off_keeps_its_seat_through_an_epoch_that_it_missed() {
    let cluster = cluster(5, LONG).await;
    let network = cluster.proxied();
    let traffic = Traffic::start(network.config()).await;
    let before = record(&cluster, 0).await;
    network.cut_off(0);
    cluster.restart(4).await;
    eventually(async || record(&cluster, 4).await["phase"] == "ready").await;
    network.heal(0);
    soon(traffic.holder.admin().ready()).await.unwrap();

    let after = record(&cluster, 0).await;
    assert_eq!(after["incarnation"], before["incarnation"]);
    assert_ne!(after["roster"], before["roster"]);
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn short_lived_clients_heal_a_node_whether_or_not_they_get_their_lock() {
    let cluster = cluster(3, LONG).await;
    let network = cluster.proxied();
    let holder = ready_client(network.config()).await;
    let _guard = holder.mutex("fixed").lease(LONG).no_renewal().lock().await.unwrap();
    (0..3).for_each(|node| network.cut_off(node));

    for (node, name) in [(0, "free"), (1, "fixed"), (2, "free")] {
        cluster.restart(node).await;
        eventually(async || {
            let client = connect(cluster.config()).await;
            assert_eq!(client.mutex(name).try_lock().await.is_ok(), name == "free");
            client.shutdown().await;
            record(&cluster, node).await["phase"] == "ready"
        })
        .await;
        assert!(has_fixed_lock(&cluster, node).await);
    }
}

#[tokio::test]
async fn short_lived_clients_heal_a_node_that_is_further_away_than_the_quorum() {
    let cluster = cluster(3, LONG).await;
    let network = cluster.proxied();
    network.delay(2, Direction::Both, ms(20));
    cluster.restart(2).await;
    eventually(async || {
        connect(network.config()).await.shutdown().await;
        record(&cluster, 2).await["phase"] == "ready"
    })
    .await;
}

#[tokio::test]
async fn a_copy_of_many_pages_brings_every_lock_and_revives_no_released_one() {
    let cluster = cluster(3, LONG).await;
    let client = ready_client(cluster.config()).await;
    let take = async |n| client.mutex(format!("{n:04}")).lease(LONG).no_renewal().lock().await;
    let mut guards = try_join_all((0..3000).map(take)).await.unwrap();

    cluster.restart(0).await;
    while guards.len() > 1500 {
        let some = guards.drain(guards.len() - 20..).map(Guard::release);
        try_join_all(some).await.unwrap();
    }
    soon(client.admin().ready()).await.unwrap();
    let kept: Vec<_> = guards.iter().map(|guard| guard.fence_name()).collect();
    eventually(async || names_on(&cluster, 0).await == kept).await;
}

/// On a thread of its own, as a task that never yields would also stop this test's timeout.
#[tokio::test]
async fn a_single_threaded_client_goes_on_when_a_connection_breaks_under_a_release() {
    let cluster = cluster(3, LONG).await;
    let network = cluster.proxied();
    let (finish, finished) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let client = connect(network.config()).await;
            for _ in 0..20 {
                client.admin().ready().await.unwrap();
                let guard = client.mutex("job").lock().await.unwrap();
                network.drop_connections(0);
                guard.release().await.unwrap();
            }
        });
        finish.send(())
    });
    soon(finished).await.unwrap();
}

#[tokio::test]
async fn many_distant_clients_readmit_a_node_without_getting_in_each_others_way() {
    let cluster = cluster(3, LONG).await;
    let network = cluster.proxied();
    let _clients = join_all((0..16).map(|_| connect(network.config()))).await;
    (0..3).for_each(|node| network.delay(node, Direction::Both, ms(150)));
    cluster.flush(0).await;
    eventually(async || record(&cluster, 0).await["phase"] == "ready").await;
    assert_eq!(record(&cluster, 0).await["roster"]["stamp"]["epoch"], 2);
}
