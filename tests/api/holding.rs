//! Renewal, loss, and the limits on how long a lock is held.

use std::time::Instant;

use futures::future::pending;
use redfence::{Client, Error, HolderState, Loss, testing::Direction};
use tokio::sync::oneshot;

use crate::support::*;

#[tokio::test]
async fn a_holder_survives_a_renewal_that_times_out() {
    let (cluster, [other]) = start(3).await;
    let network = cluster.proxied();
    let client = Client::connect(network.config().timeout(ms(500))).await.unwrap();
    let guard = client.mutex("a").lease(secs(6)).lock().await.unwrap();

    (0..3).for_each(|node| network.black_hole(node, Direction::Both));
    // The renewal is due with four seconds left.
    eventually(async || guard.remaining() < ms(3300)).await;
    (0..3).for_each(|node| network.heal(node));
    guard.protect(eventually(async || guard.remaining() > secs(4))).await.unwrap();
    assert!(!is_free(&other.mutex("a")).await);
}

#[tokio::test]
async fn a_holder_that_cannot_renew_is_told_before_anybody_else_gets_in() {
    let (cluster, [other]) = start(5).await;
    let network = cluster.proxied();
    let client = ready_client(network.config()).await;
    let guard = client.mutex("a").lease(secs(2)).lock().await.unwrap();
    (0..3).for_each(|node| network.cut_off(node));

    let mut successor = wait_for(other.mutex("a"));
    let loss = tokio::select! {
        biased;
        _ = &mut successor => panic!("the holder was not told in time"),
        loss = soon(guard.lost()) => loss,
    };
    assert!(matches!(&loss, Loss::NotRenewed { nodes } if nodes.len() == 3), "{loss}");
    assert!(soon(successor).await.unwrap().token() > guard.token());

    (0..3).for_each(|node| network.heal(node));
    until_stored(&cluster, 0..5, &[]).await;
    assert!(!guard.is_held() && guard.remaining().is_zero(), "loss is permanent");
}

#[tokio::test]
async fn validity_ends_by_the_clock_while_no_task_can_run() {
    let (_cluster, [client, other]) = start(3).await;
    let guard = client.mutex("a").lease(ms(300)).lock().await.unwrap();
    std::thread::sleep(ms(300));
    assert!(!guard.is_held());
    let _successor = soon(other.mutex("a").lock()).await.unwrap();
    assert!(matches!(guard.release().await, Err(Error::Lost(Loss::NotRenewed { .. }))));
}

#[tokio::test]
async fn a_renewal_in_flight_does_not_bring_a_released_lock_back() {
    let (cluster, [other]) = start(3).await;
    let network = cluster.proxied();
    let client = ready_client(network.config()).await;
    for direction in [Direction::Requests, Direction::Replies] {
        let guard = client.mutex("a").lease(secs(3)).lock().await.unwrap();
        (0..3).for_each(|node| network.stall(node, direction));
        // The renewal leaves with two seconds left.
        eventually(async || guard.remaining() < ms(1900)).await;
        drop(guard);
        (0..3).for_each(|node| network.heal(node));

        assert!(is_free(&client.mutex("later")).await);
        assert!(is_free(&other.mutex("a")).await);
        until_stored(&cluster, 0..3, &[]).await;
    }
}

#[tokio::test]
async fn renewal_spreads_a_lease_to_the_nodes_that_missed_it() {
    let (cluster, [other]) = start(5).await;
    let network = cluster.proxied();
    (3..5).for_each(|node| network.cut_off(node));
    let guard = connect(network.config()).await.mutex("a").lease(secs(2)).lock().await.unwrap();
    (3..5).for_each(|node| network.heal(node));
    until_stored(&cluster, 0..5, &["a"]).await;

    cluster.kill(0).await;
    cluster.kill(1).await;
    outlast(&guard).await;
    assert!(!is_free(&other.mutex("a")).await);
}

#[tokio::test]
async fn a_longest_hold_ends_a_guard_that_is_never_dropped() {
    let (_cluster, [client, other]) = start(3).await;
    // With a renewal on the way, and with a lease that is longer than the test's patience.
    for (lease, longest) in [(secs(2), ms(2200)), (secs(60), ms(500))] {
        let began = Instant::now();
        let guard = client.mutex("a").lease(lease).hold_at_most(longest).lock().await.unwrap();
        assert!(guard.remaining() <= longest);
        let successor = soon(other.mutex("a").lock()).await.unwrap();
        assert!(!guard.is_held() && began.elapsed() >= longest);
        assert_eq!(guard.lost().await, Loss::LongestHold);
        successor.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_shortest_hold_outlives_the_release_and_the_client() {
    let (_cluster, [client, other]) = start(3).await;
    let lock = client.mutex("job").lease(secs(5)).hold_at_least(secs(50));
    lock.lock().await.unwrap().release().await.unwrap();
    assert!(!is_free(&lock).await);
    client.shutdown().await;

    assert!(!is_free(&other.mutex("job")).await);
    let holder = locks(&other.admin(), "job").await.remove(0).holders.remove(0);
    assert_eq!(holder.state, HolderState::Lingering);
    assert!(holder.left_ms > 20_000, "{holder:?}");
}

#[tokio::test]
async fn a_shortest_hold_ends_before_the_lease_would() {
    let (_cluster, [client, other]) = start(3).await;
    let began = Instant::now();
    let first = client.mutex("job").hold_at_least(ms(500)).lock().await.unwrap().token();
    let second = soon(other.mutex("job").lock()).await.unwrap().token();
    assert!(began.elapsed() >= ms(500) && second > first);
}

#[tokio::test]
async fn a_shortest_hold_binds_only_an_attempt_that_got_the_lock() {
    let (cluster, [client, other]) = start(3).await;
    let guard = other.mutex("job").lock().await.unwrap();
    assert!(!is_free(&client.mutex("job").hold_at_least(secs(60))).await);
    guard.release().await.unwrap();
    until_stored(&cluster, 0..3, &[]).await;
}

#[tokio::test]
async fn a_scope_holds_the_lock_for_just_its_work() {
    let (_cluster, [client, other]) = start(3).await;
    let (lock, rival) = (client.mutex("a"), other.mutex("a"));
    let seen = lock.scope(async |claim| (claim.names, is_free(&rival).await)).await.unwrap();
    assert_eq!(seen, (vec!["a".to_owned()], false));
    assert!(is_free(&rival).await);
}

#[tokio::test]
async fn a_scope_that_loses_its_lock_drops_the_work() {
    let (_cluster, [client]) = start(3).await;
    let lock = client.mutex("a").lease(ms(300)).no_renewal();
    let (alive, dropped) = oneshot::channel::<()>();
    let endless = soon(lock.scope(async move |_| {
        let _alive = alive;
        pending::<()>().await;
    }));
    assert!(matches!(endless.await, Err(Error::Lost(Loss::Expired))));
    assert!(soon(dropped).await.is_err());

    // Work that never yields cannot be stopped, but it is not called a success.
    let blocking = lock.scope(async |_| std::thread::sleep(ms(300)));
    assert!(matches!(blocking.await, Err(Error::Lost(Loss::Expired))));
}
