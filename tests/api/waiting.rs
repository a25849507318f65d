//! Queues, hints and polling.

use std::time::Instant;

use futures::future::join_all;
use redfence::{
    Client, Config, Error, Guard, limits,
    testing::{Direction, LocalCluster},
};
use tokio::time::timeout;

use crate::support::*;

#[tokio::test]
async fn each_waiter_gets_a_fixed_lease_from_its_own_grant() {
    let (_cluster, clients) = start::<3>(3).await;
    let take = async |client: &Client| {
        let lock = client.mutex("a").lease(secs(1)).no_renewal();
        let guard = lock.try_lock_for(PATIENCE).await.unwrap();
        // Read in this order, the two can only understate the validity.
        let (from, remaining) = (Instant::now(), guard.remaining());
        (from, remaining, guard)
    };
    let mut grants = join_all(clients.iter().map(take)).await;
    grants.sort_by_key(|(_, _, guard)| guard.token());
    for (before, after) in grants.iter().zip(&grants[1..]) {
        assert!(before.0 + before.1 <= after.0, "{before:?} overlaps {after:?}");
        // The last refresh of a waiter's place is up to a third of a lease old.
        assert!(!after.1.is_zero() && after.1 < secs(1), "{after:?}");
    }
}

#[tokio::test]
async fn a_release_that_overtakes_the_refusal_wakes_the_waiter() {
    let (cluster, [holder]) = start(3).await;
    let network = cluster.proxied();
    let client = ready_client(network.config()).await;
    let guard = holder.mutex("a").lock().await.unwrap();
    // From this far back in the queue, a waiter would poll only after ten seconds or more.
    let ahead: Vec<_> =
        (0..50).map(|n| wait_for(holder.mutex("a").lease(secs(60) - ms(n)))).collect();
    until_queued(&holder, "a", 50).await;

    (0..3).for_each(|node| network.stall(node, Direction::Replies));
    let waiter = enqueue(&holder, "a", 51, client.mutex("a").lease(secs(60))).await;
    ahead.iter().for_each(|waiter| waiter.abort());
    until_queued(&holder, "a", 1).await;
    guard.release().await.unwrap();
    (0..3).for_each(|node| network.heal(node));
    assert!(timeout(secs(8), waiter).await.expect("it was not woken").unwrap().is_held());
}

#[tokio::test]
async fn a_fair_waiter_keeps_its_place_for_many_of_its_leases() {
    let (_cluster, [holder, early, late]) = start(3).await;
    let guard = holder.fair_mutex("a").lock().await.unwrap();
    let mut first = enqueue(&holder, "a", 1, early.fair_mutex("a").lease(secs(1))).await;
    let second = enqueue(&holder, "a", 2, late.fair_mutex("a")).await;
    assert!(timeout(secs(3), &mut first).await.is_err());

    until_queued(&holder, "a", 2).await;
    guard.release().await.unwrap();
    let first = soon(first).await.unwrap().token();
    assert!(soon(second).await.unwrap().token() > first);
}

#[tokio::test]
async fn a_bounded_wait_says_busy_and_leaves_the_queue() {
    let (_cluster, [holder, client]) = start(3).await;
    let _guard = holder.mutex("a").lock().await.unwrap();
    let began = Instant::now();
    let result = soon(client.mutex("a").try_lock_for(ms(200))).await;
    assert!(matches!(result, Err(Error::Busy { .. })) && began.elapsed() >= ms(200), "{result:?}");
    until_queued(&holder, "a", 0).await;
}

#[tokio::test]
async fn a_task_that_gives_up_leaves_the_others_of_its_client_waiting() {
    let (_cluster, [holder, client]) = start(3).await;
    let guard = holder.mutex("a").lock().await.unwrap();
    let first = enqueue(&holder, "a", 1, client.mutex("a")).await;
    let second = wait_for(client.mutex("a"));
    assert!(!is_free(&client.mutex("a")).await);
    first.abort();
    guard.release().await.unwrap();
    assert!(soon(second).await.unwrap().is_held());
}

#[tokio::test]
async fn lock_waits_through_an_outage_that_a_bounded_wait_reports() {
    let (cluster, []) = start(3).await;
    let network = cluster.proxied();
    (0..3).for_each(|node| network.cut_off(node));
    let client = connect(network.config()).await;
    let waiter = wait_for(client.mutex("a"));
    assert_eq!(blamed(soon(client.mutex("a").try_lock_for(ms(200))).await).len(), 3);
    (0..2).for_each(|node| network.heal(node));
    assert!(soon(waiter).await.unwrap().is_held());
}

#[tokio::test]
async fn a_user_who_may_not_subscribe_waits_by_polling() {
    let user = ["--user", "deaf", "on", ">word", "~*", "resetchannels", "+@all"];
    let cluster = LocalCluster::builder().nodes(3).server_args(user).start().await.unwrap();
    let deaf = || -> Config { cluster.config().username("deaf").password("word") };
    let clients = join_all([deaf(), deaf(), cluster.config(), deaf()].map(ready_client)).await;
    assert!(matches!(clients[0].admin().watch("*").await, Err(Error::Auth { .. })));

    // Whether the one who releases may publish or not, nobody is passed over.
    let mut guard: Guard = clients[0].mutex("a").lock().await.unwrap();
    let mut waiters = Vec::new();
    for (place, client) in clients.iter().enumerate().skip(1) {
        waiters.push(enqueue(client, "a", place, client.mutex("a")).await);
    }
    for waiter in waiters {
        guard.release().await.unwrap();
        guard = soon(waiter).await.unwrap();
    }
}

/// Entries lie end to end in their field, and taking thousands in earnest would be slow.
async fn repeat_entries(cluster: &LocalCluster, times: usize) {
    let repeat =
        "redis.call('HSET', KEYS[1], ':a', redis.call('HGET', KEYS[1], ':a'):rep(ARGV[1]))";
    command(cluster, 0, &["EVAL", repeat, "1", HASH, &times.to_string()]).await
}

#[tokio::test]
async fn a_full_queue_is_refused_and_its_holder_is_not_disturbed() {
    let (cluster, [holder, client]) = start(1).await;
    let guard = holder.rw_lock("a").read().lock().await.unwrap();
    repeat_entries(&cluster, limits::ENTRIES).await;

    let full = soon(client.mutex("a").lock()).await;
    assert!(matches!(full, Err(Error::QueueFull { limit: limits::ENTRIES, .. })), "{full:?}");
    guard.release().await.unwrap();
    assert!(is_free(&client.mutex("a")).await);
}

#[tokio::test]
async fn a_node_that_has_fallen_behind_puts_off_those_who_join_a_crowd() {
    let (cluster, [holder]) = start(1).await;
    let guard = holder.rw_lock("a").read().lock().await.unwrap();
    repeat_entries(&cluster, 300).await;
    let network = cluster.proxied();
    let client = Client::connect(network.config().timeout(secs(8))).await.unwrap();
    let (crowded, quiet) = (client.rw_lock("a").read(), client.mutex("b"));

    network.stall(0, Direction::Requests);
    let (mut crowded, quiet) = (wait_for(crowded), wait_for(quiet));
    tokio::time::sleep(ms(2200)).await;
    network.heal(0);
    assert!(soon(quiet).await.unwrap().is_held());
    network.stall(0, Direction::Requests);
    assert!(timeout(ms(50), &mut crowded).await.is_err(), "the late request was granted");
    network.heal(0);
    assert!(soon(crowded).await.unwrap().is_held() && guard.is_held());
}
