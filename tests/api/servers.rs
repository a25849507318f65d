//! What operators and full memory do to a running server.

use redfence::{Failure, testing::LocalCluster};

use crate::support::*;

async fn on_every_node(cluster: &LocalCluster, words: &[&str]) {
    for node in 0..3 {
        command::<redis::Value>(cluster, node, words).await;
    }
}

/// Neither a holder, a waiter nor a new caller notices the command.
async fn nobody_notices(words: &[&str]) {
    let (cluster, [client, other]) = start(3).await;
    let guard = client.mutex("a").lease(secs(2)).lock().await.unwrap();
    let waiter = enqueue(&client, "a", 1, other.mutex("a")).await;

    on_every_node(&cluster, words).await;
    assert!(is_free(&client.mutex("b")).await);
    outlast(&guard).await;
    assert!(!waiter.is_finished());

    on_every_node(&cluster, words).await;
    guard.release().await.unwrap();
    soon(waiter).await.unwrap().release().await.unwrap();
    until_stored(&cluster, 0..3, &[]).await;
}

#[tokio::test]
async fn nobody_notices_that_the_scripts_are_flushed() {
    nobody_notices(&["SCRIPT", "FLUSH"]).await;
}

#[tokio::test]
async fn nobody_notices_that_the_connections_are_killed() {
    nobody_notices(&["CLIENT", "KILL", "USER", "default"]).await;
}

#[tokio::test]
async fn full_nodes_refuse_new_locks_but_let_holders_renew_and_release() {
    let (cluster, [client, other]) = start(3).await;
    let guard = client.mutex("a").lease(secs(2)).lock().await.unwrap();
    on_every_node(&cluster, &["CONFIG", "SET", "maxmemory", "1"]).await;

    let nodes = blamed(soon(other.mutex("b").try_lock()).await);
    assert!(matches!(&nodes[0].failure, Failure::Server(why) if why.contains("OOM")), "{nodes:?}");
    // A holder must also be able to connect again.
    on_every_node(&cluster, &["CLIENT", "KILL", "USER", "default"]).await;
    outlast(&guard).await;
    guard.release().await.unwrap();
    until_stored(&cluster, 0..3, &[]).await;

    let waiter = wait_for(other.mutex("a"));
    on_every_node(&cluster, &["CONFIG", "SET", "maxmemory", "0"]).await;
    assert!(soon(waiter).await.unwrap().is_held());
}

#[tokio::test]
async fn a_name_whose_field_is_damaged_fails_alone() {
    let (cluster, [client]) = start(3).await;
    on_every_node(&cluster, &["HSET", HASH, ":bad", "junk"]).await;
    let (bad, good) = (client.mutex("bad"), client.mutex("good"));
    let (bad, good) = tokio::join!(soon(bad.try_lock()), good.try_lock());
    assert!(matches!(blamed(bad)[0].failure, Failure::Server(_)));
    assert!(good.unwrap().is_held());
}
