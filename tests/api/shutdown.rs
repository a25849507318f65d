//! The end of a client.

use redfence::{Client, Error, Loss, Owner, testing::LocalCluster};
use tokio::runtime::Handle;

use crate::support::*;

/// Waits until a node has no connection but the one that asks, and no task is left.
async fn until_gone(cluster: &LocalCluster) {
    let alone =
        async || command::<String>(cluster, 0, &["CLIENT", "LIST"]).await.lines().count() == 1;
    eventually(alone).await;
    eventually(async || Handle::current().metrics().num_alive_tasks() == 0).await;
}

#[tokio::test]
async fn shutdown_releases_everything_and_fails_whatever_follows() {
    let (cluster, [client, other]) = start(3).await;
    let reentrant = client.reentrant("b", &Owner::new());
    let guards = [client.mutex("a"), reentrant.clone(), client.semaphore("c", 2)].map(wait_for);
    let guards = futures::future::try_join_all(guards).await.unwrap();
    let _theirs = other.mutex("theirs").lock().await.unwrap();
    let wanted = client.mutex("theirs");
    let (waited, ()) = tokio::join!(wanted.lock(), async {
        until_queued(&other, "theirs", 1).await;
        soon(client.shutdown()).await;
    });

    assert!(matches!(waited, Err(Error::Shutdown)));
    assert!(is_free(&other.multi(["a", "b", "c"])).await);
    assert!(matches!(reentrant.lock().await, Err(Error::Lost(Loss::Shutdown))));
    for guard in guards {
        assert!(matches!(guard.release().await, Err(Error::Lost(Loss::Shutdown))));
    }
    assert!(matches!(client.mutex("a").lock().await, Err(Error::Shutdown)));
    assert!(matches!(client.admin().status().await, Err(Error::Shutdown)));
    soon(client.shutdown()).await;
    until_stored(&cluster, 0..3, &["theirs"]).await;
}

#[tokio::test]
async fn shutdown_ends_the_tasks_and_the_connections() {
    let (cluster, [client]) = start(3).await;
    let _guard = client.mutex("a").lock().await.unwrap();
    client.shutdown().await;
    until_gone(&cluster).await;
}

#[tokio::test]
async fn a_guard_keeps_its_client_alive_and_the_last_one_ends_it() {
    let (cluster, [client]) = start(3).await;
    let guard = client.mutex("a").lease(secs(2)).lock().await.unwrap();
    let lasting = client.mutex("b").lock().await.unwrap();
    drop(client);
    outlast(&guard).await;
    drop((guard, lasting));
    until_gone(&cluster).await;
    until_stored(&cluster, 0..3, &[]).await;
}

#[tokio::test]
async fn shutdown_does_not_wait_for_ever_for_silent_nodes() {
    let (cluster, []) = start(3).await;
    let client = Client::connect(cluster.config()).await.unwrap();
    let guard = client.mutex("a").lock().await.unwrap();
    for node in 0..3 {
        cluster.freeze(node).await;
    }
    soon(client.shutdown()).await;
    assert_eq!(guard.lost().await, Loss::Shutdown);
}
