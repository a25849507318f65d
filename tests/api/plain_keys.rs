//! A fleet in which some services still use plain Redlock: here, the `rslock` crate.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;
use redfence::{Client, Error, Loss, testing::LocalCluster};
use rslock::LockManager;

use crate::support::{command, eventually, ms, ready_client, secs, soon, start, until_queued};

async fn mixed_fleet() -> (LocalCluster, Client, LockManager) {
    let (cluster, []) = start(3).await;
    let client = ready_client(cluster.config().plain_keys(true)).await;
    let mut redlock = LockManager::new(cluster.urls());
    redlock.set_retry(1, ms(1));
    (cluster, client, redlock)
}

/// rslock gives a node only half a second, which a busy machine may exceed.
async fn take(redlock: &LockManager, name: &str, lease_ms: u64) -> rslock::Lock {
    soon(redlock.acquire_no_guard(name, ms(lease_ms))).await.unwrap()
}

async fn is_shut_out(redlock: &LockManager, name: &str) -> bool {
    matches!(redlock.lock(name, secs(60)).await, Err(rslock::LockError::Unavailable))
}

async fn time_left_ms(cluster: &LocalCluster, node: usize, name: &str) -> i64 {
    command(cluster, node, &["PTTL", name]).await
}

async fn until_keys(cluster: &LocalCluster, name: &str, exist: bool) {
    for node in 0..3 {
        eventually(async || (time_left_ms(cluster, node, name).await > 0) == exist).await;
    }
}

#[tokio::test]
async fn a_redlock_holder_keeps_redfence_out_until_it_unlocks() {
    let (_cluster, client, redlock) = mixed_fleet().await;
    let theirs = take(&redlock, "order", 60_000).await;
    let lock = client.mutex("order");
    assert!(matches!(lock.try_lock().await, Err(Error::Busy { .. })));
    assert!(matches!(client.multi(["a", "order"]).try_lock().await, Err(Error::Busy { .. })));

    let waiter = tokio::spawn(async move { lock.lock().await });
    until_queued(&client, "order", 1).await;
    // Neither failed attempts nor waiting have touched the key.
    let theirs = redlock.extend(&theirs, secs(60)).await.unwrap();
    assert!(!waiter.is_finished());
    redlock.unlock(&theirs).await;
    assert!(soon(waiter).await.unwrap().unwrap().is_held());
}

#[tokio::test]
async fn a_redlock_holder_that_dies_is_waited_out() {
    let (_cluster, client, redlock) = mixed_fleet().await;
    let theirs = take(&redlock, "order", 1000).await;
    let _guard = soon(client.mutex("order").lock()).await.unwrap();
    assert!(redlock.extend(&theirs, secs(60)).await.is_err());
}

#[tokio::test]
async fn a_redfence_holder_keeps_redlock_out_until_it_releases() {
    let (cluster, client, redlock) = mixed_fleet().await;
    for lock in [client.mutex("a"), client.rw_lock("a").write(), client.multi(["0", "a"])] {
        let guard = soon(lock.lock()).await.unwrap();
        until_keys(&cluster, "a", true).await;
        assert!(is_shut_out(&redlock, "a").await);
        guard.release().await.unwrap();
        take(&redlock, "a", 60_000).await.release().await;
        until_keys(&cluster, "a", false).await;
    }
    until_keys(&cluster, "0", false).await;
}

#[tokio::test]
async fn the_key_outlasts_the_guard_and_renewal_puts_it_back() {
    let (cluster, client, redlock) = mixed_fleet().await;
    let guard = client.mutex("a").lease(secs(6)).lock().await.unwrap();
    until_keys(&cluster, "a", true).await;
    for node in 0..3 {
        command::<()>(&cluster, node, &["DEL", "a"]).await;
    }
    until_keys(&cluster, "a", true).await;
    // A renewal between the two readings would spoil one comparison.
    eventually(async || {
        let left = ms(time_left_ms(&cluster, 0, "a").await as u64);
        (guard.remaining()..secs(16)).contains(&left)
    })
    .await;
    assert!(is_shut_out(&redlock, "a").await);
}

#[tokio::test]
async fn the_key_stays_for_a_shortest_hold_and_goes_with_a_break() {
    let (cluster, client, redlock) = mixed_fleet().await;
    let guard = client.mutex("cron").hold_at_least(secs(50)).lock().await.unwrap();
    guard.release().await.unwrap();
    assert!(is_shut_out(&redlock, "cron").await);

    let _guard = client.mutex("stuck").lock().await.unwrap();
    until_keys(&cluster, "stuck", true).await;
    client.admin().break_lock("stuck", true).await.unwrap();
    until_keys(&cluster, "stuck", false).await;
}

#[tokio::test]
async fn readers_permits_and_clients_without_the_setting_ignore_plain_keys() {
    let (cluster, client, redlock) = mixed_fleet().await;
    let unaware = ready_client(cluster.config()).await;
    let theirs = take(&redlock, "a", 60_000).await;
    for lock in [client.rw_lock("a").read(), client.semaphore("a", 2), unaware.mutex("a")] {
        soon(lock.lock()).await.unwrap().release().await.unwrap();
    }
    redlock.extend(&theirs, secs(60)).await.unwrap();
}

#[tokio::test]
async fn a_key_that_holds_other_data_is_never_overwritten() {
    let (cluster, client, _) = mixed_fleet().await;
    for node in 0..3 {
        command::<()>(&cluster, node, &["RPUSH", "orders", "1"]).await;
    }
    assert!(matches!(client.mutex("orders").try_lock().await, Err(Error::Busy { .. })));
    client.shutdown().await;
    assert_eq!(command::<Vec<u8>>(&cluster, 0, &["LINDEX", "orders", "0"]).await, b"1");
}

#[tokio::test]
async fn a_holder_whose_keys_were_taken_is_told_but_still_keeps_redfence_out() {
    let (cluster, client, _) = mixed_fleet().await;
    let guard = client.mutex("a").lease(secs(4)).lock().await.unwrap();
    until_keys(&cluster, "a", true).await;
    let entry = async |node| -> Vec<u8> {
        command(&cluster, node, &["HGET", crate::support::HASH, ":a"]).await
    };
    for node in 0..3 {
        command::<()>(&cluster, node, &["SET", "a", "outsider", "PX", "60000"]).await;
    }
    let before = entry(0).await;
    eventually(async || entry(0).await != before).await;

    // The guard's validity rests on these entries, so they must not have become mere waiters.
    let listed = crate::support::locks(&client.admin(), "a").await;
    assert!(listed.first().is_some_and(|lock| lock.holders.len() == 1) || !guard.is_held());
    assert!(matches!(soon(guard.lost()).await, Loss::NotRenewed { .. }));
    drop(guard);
    client.shutdown().await;
    assert_eq!(command::<String>(&cluster, 0, &["GET", "a"]).await, "outsider");
}

#[tokio::test]
async fn a_holder_renews_its_key_on_nodes_that_are_out_of_memory() {
    let (cluster, client, _) = mixed_fleet().await;
    let _guard = client.mutex("a").lease(secs(6)).lock().await.unwrap();
    until_keys(&cluster, "a", true).await;
    command::<()>(&cluster, 0, &["CONFIG", "SET", "maxmemory", "1"]).await;
    command::<()>(&cluster, 0, &["PEXPIRE", "a", "100000"]).await;
    eventually(async || time_left_ms(&cluster, 0, "a").await < 20_000).await;
}

#[tokio::test]
async fn contenders_of_both_kinds_never_overlap() {
    let (cluster, client, redlock) = mixed_fleet().await;
    let other = ready_client(cluster.config().plain_keys(true)).await;
    let inside = AtomicBool::new(false);
    let work = async || {
        assert!(!inside.swap(true, Ordering::SeqCst), "two holders at once");
        tokio::time::sleep(ms(2)).await;
        inside.store(false, Ordering::SeqCst);
    };
    let ours = [&client, &other].map(async |client| {
        for _ in 0..25 {
            client.mutex("a").scope(|_| work()).await.unwrap();
            tokio::time::sleep(ms(3)).await;
        }
    });
    let theirs = async {
        for _ in 0..25 {
            let lock = take(&redlock, "a", 60_000).await;
            work().await;
            lock.release().await;
            tokio::time::sleep(ms(3)).await;
        }
    };
    soon(futures::future::join(join_all(ours), theirs)).await;
}
