//! Several names at once.

use futures::future::join_all;
use redfence::{Client, Error, Loss, limits};

use crate::support::*;

#[tokio::test]
async fn a_multi_lock_takes_all_of_its_names_or_none() {
    let (cluster, [client, other]) = start(3).await;
    let lock = client.multi(["c", "a", "b", "a"]);
    let rival = other.mutex("b").lock().await.unwrap();
    assert!(!is_free(&lock).await);
    until_stored(&cluster, 0..3, &["b"]).await;

    let waiter = enqueue(&other, "b", 1, lock).await;
    let earlier = rival.token();
    drop(rival);
    let guard = soon(waiter).await.unwrap();
    assert!(guard.claim().names == ["a", "b", "c"] && guard.token() > earlier);
    for name in ["a", "b", "c"] {
        assert!(!is_free(&other.mutex(name)).await);
    }
    guard.release().await.unwrap();
    until_stored(&cluster, 0..3, &[]).await;
}

#[tokio::test]
async fn a_cancelled_wait_frees_the_names_that_it_had() {
    let (_cluster, [client, other]) = start(3).await;
    let _rival = other.mutex("b").lock().await.unwrap();
    enqueue(&other, "b", 1, client.multi(["a", "b"])).await.abort();
    assert!(soon(other.mutex("a").lock()).await.unwrap().is_held());
}

#[tokio::test]
async fn opposite_orders_and_cycles_do_not_deadlock() {
    let (_cluster, [one, two, three]) = start(3).await;
    let repeat = async |(client, names): (&Client, [&str; 2])| {
        for _ in 0..15 {
            client.multi(names).lock().await.unwrap().release().await.unwrap();
        }
    };
    let wishes = [(&one, ["a", "b"]), (&two, ["b", "a"]), (&two, ["b", "c"]), (&three, ["c", "a"])];
    soon(join_all(wishes.map(repeat))).await;
    assert!(soon(one.multi(["a", "b", "c"]).lock()).await.unwrap().is_held());
}

#[tokio::test]
async fn breaking_one_name_ends_the_whole_guard() {
    let (_cluster, [client, other]) = start(3).await;
    let guard = client.multi(["a", "b"]).lock().await.unwrap();
    other.admin().break_lock("b", true).await.unwrap();
    assert_eq!(soon(guard.lost()).await, Loss::Broken);
    drop(guard);
    assert!(soon(other.multi(["a", "b"]).lock()).await.unwrap().is_held());
}

#[tokio::test]
async fn many_of_the_largest_multi_locks_are_taken_at_once() {
    let (cluster, [client]) = start(1).await;
    let largest = async |(lock, width): (usize, usize)| {
        let names = (0..limits::MULTI_NAMES).map(|n| format!("{:0width$}", lock * 1000 + n));
        client.multi(names).try_lock().await.unwrap()
    };
    let widths = std::iter::once(limits::NAME_BYTES).chain([1; 39]);
    let guards = join_all(widths.enumerate().map(largest)).await;
    assert_eq!(names_on(&cluster, 0).await.len(), 40 * limits::MULTI_NAMES);
    drop(guards);
    until_stored(&cluster, [0], &[]).await;
}

#[tokio::test]
async fn a_crowd_that_shares_one_name_stays_off_the_nodes_and_is_served() {
    let (_cluster, [client, other]) = start(1).await;
    let guard = other.mutex("bank").lock().await.unwrap();
    let transfer = |n: usize| client.multi(["bank".to_owned(), n.to_string()]);
    let crowd = (0..limits::ENTRIES + 1).map(transfer);
    let crowd: Vec<_> =
        crowd.map(|lock| tokio::spawn(async move { lock.scope(async |_| {}).await })).collect();
    until_queued(&other, "bank", 64).await;

    let late = soon(transfer(0).try_lock_for(ms(50))).await;
    assert!(matches!(late, Err(Error::Busy { .. })), "{late:?}");
    guard.release().await.unwrap();
    for task in crowd {
        soon(task).await.unwrap().unwrap();
    }
}
