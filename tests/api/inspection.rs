//! Listing, watching and breaking locks.

use std::{pin::pin, time::Instant};

use futures::{Stream, StreamExt, future::try_join_all};
use redfence::{Error, Event, HolderState, Loss, NodeState, Token, testing::Direction};

use crate::support::*;

#[tokio::test]
async fn a_listing_shows_holders_and_waiters_in_order() {
    let (_cluster, [client, other]) = start(3).await;
    let writer = client.mutex("order:1").lock().await.unwrap();
    let permit = client.semaphore("order:22", 4).lock().await.unwrap();
    let _unlisted = client.mutex("user:1").lock().await.unwrap();
    let _first = enqueue(&client, "order:1", 1, other.rw_lock("order:1").read()).await;
    let _second = enqueue(&client, "order:1", 2, other.mutex("order:1")).await;

    let listed = locks(&other.admin(), "order:*").await;
    let [one, two] = listed.as_slice() else { panic!("{listed:?}") };
    let [holder] = one.holders.as_slice() else { panic!("{one:?}") };
    assert_eq!((holder.token, holder.mode), (writer.token(), "exclusive"));
    assert_eq!((holder.state, holder.process.pid), (HolderState::Held, std::process::id()));
    assert_eq!(one.waiters.iter().map(|w| w.mode).collect::<Vec<_>>(), ["shared", "exclusive"]);
    assert_eq!(format!("order:22#permit:{}", two.holders[0].permit.unwrap()), permit.fence_name());
    assert_eq!(locks(&other.admin(), "order:?").await.len(), 1);
}

#[tokio::test]
async fn one_name_is_listed_without_a_scan() {
    let (cluster, [client]) = start(1).await;
    let guard = client.mutex("a").lock().await.unwrap();
    let _longer = client.mutex("ab").lock().await.unwrap();
    command::<()>(&cluster, 0, &["ACL", "SETUSER", "default", "-hscan"]).await;

    let listed = locks(&client.admin(), "a").await;
    let [lock] = listed.as_slice() else { panic!("{listed:?}") };
    assert_eq!((lock.name.as_str(), lock.holders[0].token), ("a", guard.token()));
    for absent in ["b", "", "gate", &"a".repeat(100_000)] {
        assert!(locks(&client.admin(), absent).await.is_empty());
    }
    assert!(soon(pin!(client.admin().locks("a*")).next()).await.unwrap().is_err());
}

#[tokio::test]
async fn a_listing_has_each_of_many_locks_once_while_nodes_are_down() {
    let (cluster, [client]) = start(5).await;
    let names: Vec<_> = (0..1500).map(|n| format!("{n:04}")).collect();
    let take = async |name| client.mutex(name).lock().await;
    let _guards = try_join_all(names.iter().map(take)).await.unwrap();
    cluster.kill(0).await;
    cluster.kill(3).await;
    let listed = locks(&client.admin(), "*").await;
    assert!(listed.iter().map(|lock| &lock.name).eq(&names));
}

async fn next(events: &mut (impl Stream<Item = Event> + Unpin)) -> (&'static str, Token) {
    match soon(events.next()).await.unwrap() {
        Event::Acquired(lock) => ("acquired", lock.token),
        Event::Released(lock) => ("released", lock.token),
        Event::Expired(lock) => ("expired", lock.token),
        Event::Broken(lock) => ("broken", lock.token),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_watcher_hears_once_of_each_thing_that_happens() {
    let (cluster, [client, watcher]) = start(3).await;
    let mut events = pin!(watcher.admin().watch("a*").await.unwrap());
    assert!(is_free(&client.mutex("unwatched")).await);

    let token = client.mutex("a1").lock().await.unwrap().token();
    assert_eq!(next(&mut events).await, ("acquired", token));
    assert_eq!(next(&mut events).await, ("released", token));

    let guard = client.mutex("a2").lease(ms(500)).no_renewal().lock().await.unwrap();
    assert_eq!(next(&mut events).await, ("acquired", guard.token()));
    assert_eq!(next(&mut events).await, ("expired", guard.token()));

    let guard = client.mutex("a3").lock().await.unwrap();
    assert_eq!(next(&mut events).await, ("acquired", guard.token()));
    watcher.admin().break_lock("a3", false).await.unwrap();
    assert_eq!(next(&mut events).await, ("broken", guard.token()));

    cluster.kill(1).await;
    let event = soon(events.next()).await.unwrap();
    assert!(matches!(&event, Event::Node(node) if node.state == NodeState::Down), "{event:?}");
}

#[tokio::test]
async fn a_broken_lock_stays_blocked_until_its_lease_would_have_ended() {
    let (_cluster, [client, other]) = start(3).await;
    assert!(other.admin().break_lock("a", false).await.unwrap().is_empty());
    let began = Instant::now();
    let guard = client.mutex("a").lease(secs(2)).lock().await.unwrap();
    let broken = other.admin().break_lock("a", false).await.unwrap();
    assert_eq!(broken.iter().map(|holder| holder.token).collect::<Vec<_>>(), [guard.token()]);
    assert_eq!(soon(guard.lost()).await, Loss::Broken);
    assert!(matches!(guard.release().await, Err(Error::Lost(Loss::Broken))));

    let _next = soon(other.mutex("a").lock()).await.unwrap();
    assert!(began.elapsed() >= secs(2));
}

#[tokio::test]
async fn breaking_now_ends_every_reader_and_serves_the_waiter() {
    let (_cluster, [one, two, writer]) = start(3).await;
    let readers =
        try_join_all([&one, &two].map(|c| wait_for(c.rw_lock("a").read()))).await.unwrap();
    let waiter = enqueue(&writer, "a", 1, writer.mutex("a")).await;
    assert_eq!(writer.admin().break_lock("a", true).await.unwrap().len(), 2);
    let guard = soon(waiter).await.unwrap();
    for reader in readers {
        assert_eq!(soon(reader.lost()).await, Loss::Broken);
        assert!(guard.token() > reader.token());
    }
}

#[tokio::test]
async fn a_holder_that_misses_the_news_of_a_break_learns_it_when_it_renews() {
    let (cluster, [operator]) = start(3).await;
    let network = cluster.proxied();
    let client = ready_client(network.config()).await;
    let guard = client.mutex("a").lease(secs(4)).lock().await.unwrap();
    (0..3).for_each(|node| network.black_hole(node, Direction::Replies));
    operator.admin().break_lock("a", false).await.unwrap();
    for node in 0..3 {
        network.drop_connections(node);
        network.heal(node);
    }
    assert_eq!(soon(guard.lost()).await, Loss::Broken);
}

#[tokio::test]
async fn breaking_now_ends_a_shortest_hold() {
    let (_cluster, [client]) = start(3).await;
    let guard = client.mutex("job").hold_at_least(secs(60)).lock().await.unwrap();
    guard.release().await.unwrap();
    assert_eq!(client.admin().break_lock("job", true).await.unwrap().len(), 1);
    assert!(is_free(&client.mutex("job")).await);
}
