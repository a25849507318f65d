//! The plain and the fair mutex.

use std::sync::Mutex;

use futures::{future::join_all, poll};
use redfence::{Lock, testing::LocalCluster};
use tokio::task::yield_now;

use crate::support::*;

/// How many scripts a node has run.
async fn scripts_run(cluster: &LocalCluster) -> usize {
    let stats: String = command(cluster, 0, &["INFO", "commandstats"]).await;
    let (_, calls) = stats.split_once("cmdstat_evalsha:calls=").unwrap();
    calls.split(',').next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn tasks_of_one_client_pass_a_mutex_on_with_rising_tokens() {
    let (cluster, [client, other]) = start(3).await;
    let (lock, tokens) = (client.mutex("a"), Mutex::new(Vec::new()));
    let before = scripts_run(&cluster).await;
    join_all((0..1000).map(async |_| {
        let guard = lock.lock().await.unwrap();
        tokens.lock().unwrap().push(guard.token());
    }))
    .await;
    assert!(scripts_run(&cluster).await - before < 500, "each grant cost a round trip");

    let mut tokens = tokens.into_inner().unwrap();
    tokens.push(soon(other.mutex("a").lock()).await.unwrap().token());
    assert!(tokens.is_sorted_by(|a, b| a < b));
}

#[tokio::test]
async fn a_client_whose_tasks_never_stop_asking_lets_another_in() {
    let (_cluster, [greedy, other]) = start(3).await;
    let hog = async |lock: Lock| {
        loop {
            let _guard = lock.lock().await.unwrap();
            yield_now().await;
        }
    };
    let hogs = join_all((0..16).map(|_| hog(greedy.mutex("a"))));
    let visits = async {
        for _ in 0..20 {
            other.mutex("a").lock().await.unwrap().release().await.unwrap();
        }
    };
    tokio::select! {
        biased;
        _ = hogs => unreachable!(),
        () = soon(visits) => {}
    }
}

#[tokio::test]
async fn a_fair_mutex_serves_tasks_and_clients_in_order_of_arrival() {
    let (_cluster, [holder, one, two]) = start(3).await;
    let mut guard = holder.fair_mutex("a").lock().await.unwrap();
    let locks = [&one, &one, &two, &one, &two, &two, &one].map(|client| client.fair_mutex("a"));
    let mut waiters = Vec::new();
    for lock in &locks {
        waiters.push(Box::pin(lock.lock()));
        assert!(poll!(waiters.last_mut().unwrap()).is_pending());
        assert!(!is_free(lock).await);
        // Arrivals are ordered by cluster time, which each client knows to about a millisecond.
        tokio::time::sleep(ms(50)).await;
    }
    for waiter in waiters {
        guard.release().await.unwrap();
        guard = soon(waiter).await.unwrap();
    }
}

#[tokio::test]
async fn a_try_does_not_overtake_a_waiter() {
    let (_cluster, [holder, waiter]) = start(3).await;
    let guard = holder.fair_mutex("a").lock().await.unwrap();
    let waiter = enqueue(&holder, "a", 1, waiter.fair_mutex("a")).await;
    drop(guard);
    assert!(!is_free(&holder.fair_mutex("a")).await);
    assert!(soon(waiter).await.unwrap().is_held());
}

#[tokio::test]
async fn every_kind_of_lock_with_one_name_is_one_lock() {
    let (_cluster, [client]) = start(1).await;
    let kinds = [
        client.mutex("a"),
        client.fair_mutex("a"),
        client.rw_lock("a").read(),
        client.semaphore("a", 2),
        client.multi(["a", "b"]),
        client.reentrant("a", &redfence::Owner::new()),
    ];
    for (held, holder) in kinds.iter().enumerate() {
        let guard = holder.try_lock().await.unwrap();
        for (tried, rival) in kinds.iter().enumerate().filter(|&(tried, _)| tried != held) {
            assert!(!is_free(rival).await, "kind {tried} got in beside kind {held}");
        }
        guard.release().await.unwrap();
    }
}
