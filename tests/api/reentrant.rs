//! Locks that their owner may take again.

use futures::future::try_join_all;
use redfence::{Client, Error, Loss, Owner};

use crate::support::*;

#[tokio::test]
async fn re_entry_keeps_the_token_and_the_last_release_frees_the_lock() {
    let (cluster, [client]) = start(1).await;
    let (owner, stranger) = (Owner::new(), client.reentrant("a", &Owner::new()));
    let outer = client.reentrant("a", &owner).lock().await.unwrap();
    cluster.freeze(0).await;
    let inner = client.reentrant("a", &owner.clone()).try_lock().await.unwrap();
    cluster.thaw(0).await;
    let token = inner.token();
    assert_eq!(outer.token(), token);

    for guard in [outer, inner] {
        assert!(!is_free(&stranger).await);
        guard.release().await.unwrap();
    }
    assert!(is_free(&stranger).await);
    assert!(client.reentrant("a", &owner).try_lock().await.unwrap().token() > token);
}

#[tokio::test]
async fn tasks_of_one_owner_that_ask_together_all_get_in() {
    let (_cluster, [client]) = start(3).await;
    let lock = client.reentrant("a", &Owner::new());
    let guards = try_join_all((0..8).map(|_| lock.try_lock())).await.unwrap();
    assert!(guards.iter().all(|guard| guard.token() == guards[0].token()));
}

#[tokio::test]
async fn a_try_is_not_held_up_by_a_waiting_task_of_the_same_owner() {
    let (cluster, [holder]) = start(3).await;
    let client = Client::connect(cluster.config().timeout(PATIENCE * 2)).await.unwrap();
    let guard = holder.mutex("a").lock().await.unwrap();
    let lock = client.reentrant("a", &Owner::new());
    let first = enqueue(&holder, "a", 1, lock.clone()).await;
    let (second, third) = (wait_for(lock.clone()), wait_for(lock.clone()));
    assert!(!soon(is_free(&lock)).await);
    assert!(matches!(soon(lock.try_lock_for(ms(50))).await, Err(Error::Busy { .. })));

    first.abort();
    drop(guard);
    let (second, third) = soon(async { tokio::try_join!(second, third) }).await.unwrap();
    assert_eq!(second.token(), third.token());
}

#[tokio::test]
async fn a_try_beside_a_waiting_task_of_the_same_owner_reports_an_outage() {
    let (cluster, [client]) = start(1).await;
    cluster.kill(0).await;
    let lock = client.reentrant("a", &Owner::new());
    tokio::select! {
        biased;
        _ = lock.lock() => unreachable!(),
        tried = soon(lock.try_lock()) => assert_eq!(blamed(tried).len(), 1),
    }
}

#[tokio::test]
async fn an_owner_keeps_its_names_apart() {
    let (_cluster, [client]) = start(1).await;
    let owner = Owner::new();
    let kept = client.reentrant("kept", &owner).lock().await.unwrap();
    for name in 0..100 {
        let guard = client.reentrant(name.to_string(), &owner).lock().await.unwrap();
        assert!(guard.token() > kept.token());
    }
    assert_eq!(client.reentrant("kept", &owner).try_lock().await.unwrap().token(), kept.token());
}

#[tokio::test]
async fn re_entry_after_loss_fails_until_the_lost_guards_have_gone() {
    let (_cluster, [client]) = start(1).await;
    let lock = client.reentrant("a", &Owner::new());
    let guard = lock.lock().await.unwrap();
    client.admin().break_lock("a", true).await.unwrap();
    soon(guard.lost()).await;
    assert!(matches!(lock.lock().await, Err(Error::Lost(Loss::Broken))));
    drop(guard);
    assert!(soon(lock.lock()).await.unwrap().is_held());
}

#[tokio::test]
async fn only_a_sole_guard_is_downgraded_and_it_is_not_entered_again() {
    let (_cluster, [client]) = start(1).await;
    let lock = client.reentrant("a", &Owner::new());
    let (mut outer, inner) = (lock.lock().await.unwrap(), lock.lock().await.unwrap());
    assert!(matches!(outer.downgrade(), Err(Error::Invalid(_))));
    drop(inner);
    outer.downgrade().unwrap();
    assert!(!is_free(&lock).await);
}
