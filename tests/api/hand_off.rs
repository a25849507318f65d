//! A release that grants the lock to the next client, with no request from that client.

use futures::future::join_all;
use redfence::{
    Client, Guard, Lock,
    testing::{Direction, LocalCluster, Proxies},
};
use tokio::{task::JoinHandle, time::timeout};

use crate::support::*;

/// Queues a client for "a", and holds up whatever it sends from then on.
async fn muted_waiter(
    cluster: &LocalCluster,
    holder: &Client,
    lock: fn(&Client) -> Lock,
) -> (Proxies, JoinHandle<Guard>) {
    // Far back in the queue, it will not poll for ten seconds.
    let ahead: Vec<_> =
        (0..50).map(|n| wait_for(holder.mutex("a").lease(secs(60) - ms(n)))).collect();
    until_queued(holder, "a", 50).await;
    let network = cluster.proxied();
    let client = ready_client(network.config()).await;
    let waiter = enqueue(holder, "a", 51, lock(&client).lease(secs(60))).await;
    // Replies come in order, so it has had its refusal when this returns.
    assert!(is_free(&client.mutex("b")).await);
    network.stall(0, Direction::Requests);
    ahead.iter().for_each(JoinHandle::abort);
    until_queued(holder, "a", 1).await;
    (network, waiter)
}

#[tokio::test]
async fn a_release_grants_the_lock_under_a_higher_token() {
    let kinds: [fn(&Client) -> Lock; 4] = [
        |client| client.mutex("a"),
        |client| client.fair_mutex("a"),
        |client| client.rw_lock("a").read(),
        |client| client.semaphore("a", 2),
    ];
    let hand_off = async |kind| {
        let (cluster, [holder]) = start(1).await;
        let guard = holder.mutex("a").lock().await.unwrap();
        let (network, waiter) = muted_waiter(&cluster, &holder, kind).await;
        let (before, waited) = (guard.token(), std::time::Instant::now());
        tokio::time::sleep(secs(1)).await;
        guard.release().await.unwrap();

        let guard = soon(waiter).await.unwrap();
        let (waited, left) = (waited.elapsed(), guard.remaining());
        assert!(left + waited < secs(60), "validity counts from the request, but {left:?} is left");
        assert!(guard.token() > before && !is_free(&holder.mutex("a")).await);
        assert_eq!(locks(&holder.admin(), "a").await[0].holders[0].token, guard.token());

        network.heal(0);
        let token = guard.token();
        guard.release().await.unwrap();
        assert!(holder.mutex("a").try_lock().await.unwrap().token() > token);
    };
    join_all(kinds.map(hand_off)).await;
}

#[tokio::test]
async fn terms_that_count_from_the_grant_need_a_request_of_their_own() {
    let kinds: [fn(&Client) -> Lock; 4] = [
        |client| client.mutex("a").no_renewal(),
        |client| client.mutex("a").hold_at_most(secs(50)),
        |client| client.mutex("a").hold_at_least(secs(1)),
        |client| client.multi(["a", "c"]),
    ];
    let hand_off = async |kind| {
        let (cluster, [holder]) = start(1).await;
        let guard = holder.mutex("a").lock().await.unwrap();
        let (network, mut waiter) = muted_waiter(&cluster, &holder, kind).await;
        guard.release().await.unwrap();
        assert!(timeout(ms(500), &mut waiter).await.is_err());
        network.heal(0);
        assert!(soon(waiter).await.unwrap().is_held());
    };
    join_all(kinds.map(hand_off)).await;
}

#[tokio::test]
async fn a_grant_that_could_not_be_stored_is_not_announced() {
    let (cluster, [admin]) = start(1).await;
    let user = async |rules: &[&str]| {
        command::<()>(&cluster, 0, &[&["ACL", "SETUSER", "app"], rules].concat()).await;
    };
    user(&["on", ">word", "~*", "&*", "+@all"]).await;
    let holder = ready_client(cluster.config().username("app").password("word")).await;
    let guard = holder.mutex("a").lock().await.unwrap();
    let (_network, mut waiter) = muted_waiter(&cluster, &admin, |client| client.mutex("a")).await;

    user(&["-hset"]).await;
    guard.release().await.unwrap_err();
    assert!(timeout(ms(500), &mut waiter).await.is_err());
}

#[tokio::test]
async fn a_lock_that_was_handed_off_is_renewed_and_outlives_a_restart() {
    let (cluster, [holder, client]) = start(3).await;
    let guard = holder.mutex("a").lock().await.unwrap();
    let waiter = enqueue(&holder, "a", 1, client.mutex("a").lease(secs(3))).await;
    guard.release().await.unwrap();
    let guard = soon(waiter).await.unwrap();

    cluster.restart(0).await;
    soon(client.admin().ready()).await.unwrap();
    cluster.kill(1).await;
    outlast(&guard).await;
    assert!(!is_free(&holder.mutex("a")).await);
}

#[tokio::test]
async fn an_offer_does_not_overtake_the_releasers_next_task() {
    let (cluster, [holder, late]) = start(1).await;
    let network = cluster.proxied();
    let client = ready_client(network.config()).await;
    let guard = holder.mutex("a").lock().await.unwrap();
    let (first, second) = (wait_for(client.fair_mutex("a")), wait_for(client.fair_mutex("a")));
    until_queued(&holder, "a", 1).await;
    let third = enqueue(&holder, "a", 2, late.fair_mutex("a")).await;

    // With its window full, the client cannot ask for the second task before the first releases.
    assert!(is_free(&client.mutex("b")).await);
    network.stall(0, Direction::Requests);
    for n in 0..4 {
        wait_for(client.mutex(n.to_string()));
        tokio::time::sleep(ms(5)).await;
    }
    guard.release().await.unwrap();
    // A poll that was held up as well gives the offer back, and the order must hold then too.
    let first = tokio::spawn(async { first.await.unwrap().token() });
    tokio::time::sleep(ms(50)).await;
    network.heal(0);

    let tokens = async { (first.await.unwrap(), second.await.unwrap().token()) };
    let ((first, second), third) =
        soon(async { tokio::join!(tokens, async { third.await.unwrap().token() }) }).await;
    assert!(first < second && second < third, "{first}, {second}, {third}");
}

#[tokio::test]
async fn a_release_with_plain_keys_leaves_no_key_for_a_waiter_without_them() {
    let (cluster, [client]) = start(1).await;
    let holder = ready_client(cluster.config().plain_keys(true)).await;
    let guard = holder.mutex("a").lock().await.unwrap();
    let waiter = enqueue(&holder, "a", 1, client.mutex("a")).await;
    guard.release().await.unwrap();
    soon(waiter).await.unwrap().release().await.unwrap();
    assert!(!command::<bool>(&cluster, 0, &["EXISTS", "a"]).await);
}
