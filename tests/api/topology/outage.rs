//! With no intact quorum, service stops rather than risk two holders, and then returns.

use std::time::{Duration, Instant};

use futures::future::join_all;
use redfence::{
    Client, Error, Founding, Init, Loss, NodeState,
    testing::{LocalCluster, Proxies},
};

use super::{
    LONG, SHORT, assert_refused, assert_seats, cluster, listing, operator, record,
    traffic::{Holding, Traffic},
    until_state,
};
use crate::support::{connect, eventually, ms, ready_client, secs, soon};

async fn restart(cluster: &LocalCluster, nodes: impl IntoIterator<Item = usize>) {
    let nodes: Vec<_> = nodes.into_iter().collect();
    join_all(nodes.iter().map(|&node| cluster.kill(node))).await;
    join_all(nodes.iter().map(|&node| cluster.restart(node))).await;
}

/// Traffic whose holder has just renewed and is then cut off, so that nobody can warn it.
async fn unwitting_holder(cluster: &LocalCluster) -> (Traffic, Proxies) {
    let network = cluster.proxied();
    let traffic = Traffic::between(network.config(), cluster.config(), &[Holding::Renewed]).await;
    soon(traffic.rival.admin().ready()).await.unwrap();
    (0..cluster.urls().len()).for_each(|node| network.cut_off(node));
    (traffic, network)
}

/// Restarts `lost` of the nodes at once, under a holder and a waiter.
async fn returns_by_itself(nodes: usize, lost: usize) {
    let cluster = cluster(nodes, SHORT).await;
    let waiter = ready_client(cluster.config()).await;
    let before = waiter.admin().status().await.unwrap().generation;
    let (traffic, _network) = unwitting_holder(&cluster).await;
    let old = traffic.guard(Holding::Renewed);

    let began = Instant::now();
    restart(&cluster, 0..lost).await;
    let new = soon(waiter.mutex(old.fence_name()).lock()).await.unwrap();
    assert!(!old.is_held() && new.token() > old.token());
    assert!(began.elapsed() >= SHORT);
    drop(new);
    traffic.assert_taken_over().await;
    assert_seats(&waiter.admin(), &cluster, 0..nodes).await;
    assert_ne!(waiter.admin().status().await.unwrap().generation, before);
}

#[tokio::test]
async fn all_five_nodes_restart_empty_at_once_and_a_waiter_gets_in_unaided() {
    returns_by_itself(5, 5).await;
}

#[tokio::test]
async fn service_returns_after_the_loss_of_a_majority() {
    returns_by_itself(5, 3).await;
}

#[tokio::test]
async fn service_returns_after_the_loss_of_half_of_1_2_or_4_seats() {
    tokio::join!(returns_by_itself(1, 1), returns_by_itself(2, 1), returns_by_itself(4, 2));
}

#[tokio::test]
async fn a_holder_on_three_nodes_has_no_rival_when_one_restarts_and_the_other_two_come_back() {
    let cluster = cluster(5, SHORT).await;
    tokio::join!(cluster.kill(3), cluster.kill(4));
    let traffic = Traffic::between(cluster.config(), cluster.config(), &[Holding::Renewed]).await;
    restart(&cluster, 2..5).await;
    let loss = soon(traffic.guard(Holding::Renewed).lost()).await;
    assert!(matches!(loss, Loss::NotRenewed { .. }), "{loss}");
    traffic.assert_taken_over().await;
}

#[tokio::test]
async fn a_majority_that_was_only_cut_off_serves_again_at_once() {
    let cluster = cluster(3, LONG).await;
    let network = cluster.proxied();
    let traffic = Traffic::between(network.config(), network.config(), &[Holding::Fixed]).await;
    (0..=1).for_each(|node| network.cut_off(node));
    cluster.restart(2).await;
    until_state(&traffic.rival.admin(), &cluster.address(2), NodeState::Lost).await;
    traffic.is_challenged().await;
    (0..=1).for_each(|node| network.heal(node));
    soon(traffic.rival.admin().ready()).await.unwrap();
    traffic.assert_kept().await;
}

#[tokio::test]
async fn short_lived_clients_share_the_wait_while_one_node_remembers_the_roster() {
    let cluster = cluster(3, SHORT).await;
    let began = Instant::now();
    restart(&cluster, 0..2).await;
    eventually(async || {
        let client = connect(cluster.config()).await;
        let outcome = client.mutex("job").try_lock().await;
        client.shutdown().await;
        assert!(matches!(outcome, Ok(_) | Err(Error::NoQuorum { .. })), "{outcome:?}");
        outcome.is_ok()
    })
    .await;
    assert!(began.elapsed() >= SHORT);
}

#[tokio::test]
async fn a_roster_in_old_snapshots_is_enough_to_return_with_higher_tokens() {
    let cluster = cluster(3, SHORT).await;
    join_all((0..3).map(|node| cluster.snapshot(node))).await;
    let network = cluster.proxied();
    let old = connect(network.config()).await.mutex("job").lock().await.unwrap();
    (0..3).for_each(|node| network.cut_off(node));
    join_all((0..3).map(|node| cluster.restart_from_snapshot(node))).await;

    let new = soon(connect(cluster.config()).await.mutex("job").lock()).await.unwrap();
    assert!(!old.is_held() && new.token() > old.token());
}

#[tokio::test]
async fn when_nobody_remembers_the_roster_clients_ask_for_init_which_waits() {
    let cluster = cluster(3, SHORT).await;
    let network = cluster.proxied();
    let old = connect(network.config()).await.mutex("job").lock().await.unwrap();
    (0..3).for_each(|node| network.cut_off(node));
    restart(&cluster, 0..3).await;

    let refusal = Client::connect(cluster.config().timeout(super::TIMEOUT)).await.unwrap_err();
    assert!(matches!(refusal, Error::NotInitialised), "{refusal}");
    assert!(record(&cluster, 0).await.is_null());

    let (admin, began) = (operator(cluster.config()).await, Instant::now());
    let founding = soon(admin.init(Init { new: false, max_lease: Some(SHORT) })).await;
    assert_eq!(founding.unwrap(), Founding::Founded);
    assert!(began.elapsed() >= SHORT);
    let new = connect(cluster.config()).await.mutex("job").try_lock().await.unwrap();
    assert!(!old.is_held() && new.token() > old.token());
}

#[tokio::test]
async fn a_running_client_joins_a_cluster_that_was_founded_anew_without_it() {
    let cluster = cluster(3, LONG).await;
    let network = cluster.proxied();
    let client = connect(network.config()).await;
    let old = client.mutex("job").lease(LONG).lock().await.unwrap();
    (0..3).for_each(|node| network.cut_off(node));
    restart(&cluster, 0..3).await;
    let admin = operator(cluster.config()).await;
    soon(admin.init(Init { new: true, max_lease: None })).await.unwrap();

    (0..3).for_each(|node| network.heal(node));
    assert_eq!(soon(old.lost()).await, Loss::Refounded);
    assert!(soon(client.mutex("job").lock()).await.unwrap().token() > old.token());
}

#[tokio::test]
async fn the_wait_covers_a_max_lease_that_has_just_been_lowered() {
    let cluster = cluster(3, secs(3)).await;
    let (traffic, _network) = unwitting_holder(&cluster).await;
    soon(traffic.rival.admin().set_max_lease(ms(300))).await.unwrap();
    restart(&cluster, 0..3).await;
    traffic.assert_taken_over().await;
}

#[tokio::test]
async fn a_lowered_max_lease_shortens_the_wait_once_the_old_one_has_run_out() {
    let cluster = cluster(3, SHORT).await;
    let admin = operator(cluster.config()).await;
    let began = Instant::now();
    soon(admin.set_max_lease(ms(300))).await.unwrap();
    eventually(async || {
        let horizon = record(&cluster, 0).await["roster"]["horizon"].take();
        serde_json::from_value::<Duration>(horizon).unwrap() == ms(300)
    })
    .await;
    assert!(began.elapsed() >= SHORT);
}

#[tokio::test]
async fn recover_founds_the_cluster_again_without_the_seats_that_are_gone() {
    let cluster = cluster(5, SHORT).await;
    let (traffic, _network) = unwitting_holder(&cluster).await;
    let admin = operator(cluster.config()).await;
    let gone = [0, 1, 2].map(|node| cluster.url(node));
    assert_refused(soon(admin.recover(&gone)).await, "has a quorum");
    join_all((0..3).map(|node| cluster.kill(node))).await;

    assert_refused(soon(admin.recover(&[cluster.url(3)])).await, "it is not gone");
    let stranger = cluster.url(cluster.add_node().await);
    assert_refused(soon(admin.recover(&[stranger])).await, "has no seat");
    assert!(matches!(soon(admin.recover(&gone[..2])).await, Err(Error::NoQuorum { .. })));
    assert_eq!(record(&cluster, 3).await["phase"], "ready");

    let began = Instant::now();
    assert_eq!(soon(admin.recover(&gone)).await.unwrap(), Founding::Founded);
    assert!(began.elapsed() >= SHORT);
    traffic.assert_taken_over().await;
    assert_eq!(soon(admin.recover(&gone)).await.unwrap(), Founding::AlreadyRunning);

    cluster.restart(0).await;
    soon(admin.add_node(&gone[0])).await.unwrap();
    assert_seats(&admin, &cluster, [3, 4, 0]).await;
    traffic.goes_on().await;
}

#[tokio::test]
async fn a_seat_whose_address_went_to_another_cluster_is_left_alone_and_counts_as_gone() {
    let cluster = cluster(3, ms(300)).await;
    restart(&cluster, 0..2).await;
    let theirs = operator(listing(&cluster, [0])).await;
    soon(theirs.init(Init { new: true, max_lease: Some(LONG) })).await.unwrap();
    let traffic = Traffic::start(listing(&cluster, [0])).await;
    let before = record(&cluster, 0).await;

    let admin = operator(listing(&cluster, 1..3)).await;
    let reason = until_state(&admin, &cluster.address(0), NodeState::Unseated).await;
    assert_eq!(reason, "it belongs to another cluster");
    assert!(matches!(soon(admin.init(Init::default())).await, Err(Error::Config(_))));
    soon(admin.recover(&[cluster.url(0)])).await.unwrap();
    assert_seats(&admin, &cluster, 1..3).await;
    assert_eq!(record(&cluster, 0).await, before);
    traffic.assert_undisturbed().await;
}
