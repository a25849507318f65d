//! Taking and releasing a lock, while nodes, networks and callers misbehave.

use std::time::Duration;

use futures::{
    StreamExt,
    future::{join_all, pending},
    poll, stream,
};
use redfence::{
    Client, Config, Error, Failure, Loss,
    testing::{Direction, LocalCluster},
};
use tokio::{sync::oneshot, task::yield_now};

use crate::support::*;

#[tokio::test]
async fn a_majority_of_the_seats_is_needed_however_many_answer() {
    let (cluster, [client]) = start(5).await;
    cluster.kill(0).await;
    cluster.kill(1).await;
    assert!(is_free(&client.mutex("a")).await);

    cluster.kill(2).await;
    for client in [client, connect(cluster.config()).await] {
        let result = soon(client.mutex("a").try_lock()).await;
        assert!(matches!(result, Err(Error::NoQuorum { needed: 3, seats: 5, .. })), "{result:?}");
        let addresses: Vec<_> = blamed(result).into_iter().map(|node| node.address).collect();
        assert_eq!(addresses, [0, 1, 2].map(|node| cluster.address(node)));
        until_stored(&cluster, 3..5, &[]).await;
    }
}

#[tokio::test]
async fn half_of_an_even_number_of_seats_is_no_quorum() {
    let (cluster, [client]) = start(4).await;
    cluster.kill(0).await;
    assert!(is_free(&client.mutex("a")).await);
    cluster.kill(1).await;
    assert_eq!(blamed(client.mutex("a").try_lock().await).len(), 2);
}

#[tokio::test]
async fn a_held_lock_a_wrong_password_and_an_outage_are_three_errors() {
    let cluster = LocalCluster::builder().password("right").start().await.unwrap();
    let (client, other) = (connect(cluster.config()).await, connect(cluster.config()).await);

    let wrong = Config::new((0..5).map(|node| cluster.address(node))).unwrap().password("wrong");
    let refused = Client::connect(wrong.timeout(PATIENCE)).await;
    assert!(matches!(refused, Err(Error::Auth { .. })), "{refused:?}");

    let _guard = client.mutex("a").lock().await.unwrap();
    let busy = other.mutex("a").try_lock().await;
    assert!(matches!(&busy, Err(Error::Busy { name }) if name == "a"), "{busy:?}");

    join_all((0..3).map(|node| cluster.kill(node))).await;
    let down = blamed(other.mutex("a").try_lock().await);
    assert!(down.iter().any(|node| matches!(node.failure, Failure::Unreachable(_))), "{down:?}");
}

#[tokio::test]
async fn votes_that_take_longer_than_the_lease_give_no_guard() {
    let (cluster, []) = start(5).await;
    let network = cluster.proxied();
    let client = ready_client(network.config()).await;
    (0..5).for_each(|node| network.delay(node, Direction::Replies, ms(150)));

    let nodes = blamed(client.mutex("a").lease(ms(100)).try_lock().await);
    assert_eq!(nodes[0].failure, Failure::TooSlow);
    until_stored(&cluster, 0..5, &[]).await;

    let guard = client.mutex("a").lease(secs(20)).try_lock().await.unwrap();
    let drift = ms(202);
    assert!(guard.remaining() <= secs(20) - drift - ms(150), "{guard:?}");
}

#[tokio::test]
async fn the_leftovers_of_a_failed_attempt_do_not_block_the_retry() {
    let (cluster, []) = start(5).await;
    let network = cluster.proxied();
    let lock = ready_client(network.config()).await.mutex("a");
    (2..5).for_each(|node| network.black_hole(node, Direction::Requests));
    let (attempt, ()) = tokio::join!(lock.try_lock(), async {
        until_stored(&cluster, 0..2, &["a"]).await;
        (0..5).for_each(|node| network.cut_off(node));
    });
    blamed(attempt);
    assert_eq!(names_on(&cluster, 0).await, ["a"]);

    // This quorum needs both nodes that have leftovers.
    (0..3).for_each(|node| network.heal(node));
    assert!(soon(lock.lock()).await.unwrap().is_held());
}

#[tokio::test]
async fn an_acquire_that_is_sent_twice_needs_one_release() {
    let (cluster, [other]) = start(5).await;
    let network = cluster.proxied();
    let client = ready_client(network.config()).await;
    (0..5).for_each(|node| network.stall(node, Direction::Replies));
    let waiter = wait_for(client.mutex("a"));
    until_stored(&cluster, 0..5, &["a"]).await;
    for node in 0..5 {
        network.drop_connections(node);
        network.heal(node);
    }

    let guard = soon(waiter).await.unwrap();
    assert!(!is_free(&other.mutex("a")).await);
    guard.release().await.unwrap();
    assert!(is_free(&other.mutex("a")).await);
    until_stored(&cluster, 0..5, &[]).await;
}

#[tokio::test]
async fn a_cancelled_acquire_frees_the_lock_however_far_it_had_come() {
    let (cluster, [other]) = start(3).await;
    let network = cluster.proxied();
    let client = ready_client(network.config()).await;
    // Not even a shortest hold outlasts an attempt whose caller never got the guard.
    let lock = client.mutex("a").hold_at_least(secs(60));
    let is_undone = async || {
        // Requests keep their order, so this one follows whatever the cancelling sent.
        assert!(is_free(&client.mutex("later")).await);
        assert!(is_free(&other.mutex("a")).await);
        until_stored(&cluster, 0..3, &[]).await;
    };

    // Before the request leaves, and while it is on its way.
    for turns in 0..4 {
        (0..3).for_each(|node| network.stall(node, Direction::Requests));
        let mut attempt = Box::pin(lock.lock());
        assert!(poll!(&mut attempt).is_pending());
        for _ in 0..turns {
            yield_now().await;
        }
        drop(attempt);
        (0..3).for_each(|node| network.heal(node));
        is_undone().await;
    }

    // Granted by the nodes: before the client hears of it, and before the task picks it up.
    for is_heard in [false, true] {
        (0..3).for_each(|node| network.stall(node, Direction::Replies));
        let mut attempt = Box::pin(lock.lock());
        assert!(poll!(&mut attempt).is_pending());
        until_stored(&cluster, 0..3, &["a"]).await;
        (0..3).for_each(|node| network.heal(node));
        if is_heard {
            assert!(is_free(&client.mutex("later")).await);
        }
        drop(attempt);
        is_undone().await;
    }

    // In the queue.
    let guard = other.mutex("a").lock().await.unwrap();
    enqueue(&other, "a", 1, lock.clone()).await.abort();
    until_queued(&other, "a", 0).await;
    guard.release().await.unwrap();
    is_undone().await;
}

#[tokio::test]
async fn a_task_that_is_aborted_or_panics_releases_its_lock() {
    let (_cluster, [client, other]) = start(3).await;
    for panics in [false, true] {
        let (lock, (held, is_held)) = (client.mutex("a"), oneshot::channel());
        let task = tokio::spawn(async move {
            let _guard = lock.lock().await.unwrap();
            held.send(()).unwrap();
            assert!(!panics, "on purpose");
            pending::<()>().await;
        });
        is_held.await.unwrap();
        task.abort();
        assert_eq!(task.await.unwrap_err().is_panic(), panics);
        soon(other.mutex("a").lock()).await.unwrap().release().await.unwrap();
    }
}

#[tokio::test]
async fn a_release_needs_neither_polling_nor_a_runtime() {
    let (_cluster, [client, other]) = start(3).await;
    drop(client.mutex("a").lock().await.unwrap().release());
    let guard = soon(other.mutex("a").lock()).await.unwrap();
    std::thread::spawn(move || drop(guard)).join().unwrap();
    assert!(soon(client.mutex("a").lock()).await.unwrap().is_held());
}

#[tokio::test]
async fn a_late_release_says_lost_and_spares_the_new_holder() {
    let (_cluster, [client, other]) = start(3).await;
    for successor in [&other, &client] {
        let late = client.mutex("a").lease(ms(300)).no_renewal().lock().await.unwrap();
        let new = soon(successor.mutex("a").lock()).await.unwrap();
        assert!(matches!(late.release().await, Err(Error::Lost(Loss::Expired))));
        assert!(!is_free(&client.mutex("a")).await);
        new.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_release_that_finds_no_quorum_arrives_when_the_nodes_are_back() {
    let (cluster, [other]) = start(3).await;
    let network = cluster.proxied();
    let client = ready_client(network.config()).await;
    let guard = client.mutex("a").lock().await.unwrap();
    until_stored(&cluster, 0..3, &["a"]).await;
    (0..3).for_each(|node| network.cut_off(node));
    blamed(soon(guard.release()).await);
    assert!(!is_free(&other.mutex("a")).await);

    (0..3).for_each(|node| network.heal(node));
    until_stored(&cluster, 0..3, &[]).await;
}

#[tokio::test]
async fn a_frozen_node_holds_nobody_up_and_keeps_nothing() {
    let (cluster, []) = start(5).await;
    // To wait for the node even once would exhaust the test's patience.
    let client = Client::connect(cluster.config().timeout(PATIENCE * 2)).await.unwrap();
    client.admin().ready().await.unwrap();
    cluster.freeze(0).await;
    soon(cycle(&client, 20, 1)).await;
    cluster.thaw(0).await;
    until_stored(&cluster, 0..5, &[]).await;
}

/// Takes and releases this many different names.
async fn cycle(client: &Client, names: usize, tasks: usize) {
    let cycle = async |name| assert!(is_free(&client.mutex(format!("name:{name}"))).await);
    stream::iter(0..names).for_each_concurrent(tasks, cycle).await;
}

async fn names_leave_nothing_behind(names: usize) {
    let (cluster, [client]) = start(5).await;
    cycle(&client, names, 256).await;
    until_stored(&cluster, 0..5, &[]).await;
    for node in 0..5 {
        assert_eq!(command::<u32>(&cluster, node, &["DBSIZE"]).await, 1);
        let fields: u32 = command(&cluster, node, &["HLEN", HASH]).await;
        assert!(fields < 16, "{fields} fields on node {node}");
    }
}

#[tokio::test]
async fn twenty_thousand_names_leave_nothing_behind() {
    names_leave_nothing_behind(20_000).await;
}

#[tokio::test]
#[ignore = "slow in a debug build"]
async fn a_million_names_leave_nothing_behind() {
    names_leave_nothing_behind(1_000_000).await;
}

#[tokio::test]
async fn a_lease_keeps_its_fraction_of_a_second() {
    let (_cluster, [client]) = start(1).await;
    for lease in [ms(1500), Duration::from_secs_f64(1.5)] {
        let guard = client.mutex("a").lease(lease).lock().await.unwrap();
        assert_eq!(guard.lease(), ms(1500));
        assert!(guard.remaining() < ms(1500));
        // Until its first renewal, an entry's age and the rest of its lease add up to the lease.
        let holder = locks(&client.admin(), "a").await.remove(0).holders.remove(0);
        assert!(holder.age_ms + holder.left_ms >= 1498, "{holder:?}");
    }
}

#[tokio::test]
async fn simultaneous_tries_on_a_free_lock_have_one_winner() {
    let (_cluster, clients) = start::<5>(5).await;
    for round in 0..50 {
        let locks = clients.each_ref().map(|client| client.mutex(round.to_string()));
        let tries = join_all(locks.iter().map(|lock| lock.try_lock())).await;
        assert_eq!(tries.iter().flatten().count(), 1, "{tries:?}");
    }
}

#[tokio::test]
async fn tries_that_split_the_vote_on_a_slow_network_have_one_winner() {
    let (cluster, []) = start(3).await;
    let networks = [(); 3].map(|()| cluster.proxied());
    let clients = join_all(networks.iter().map(|network| ready_client(network.config()))).await;
    // Each client is near one node, and far from the others.
    for (near, network) in networks.iter().enumerate() {
        let far = (0..3).filter(|&node| node != near);
        far.for_each(|node| network.delay(node, Direction::Requests, ms(150)));
    }
    let tries = join_all(clients.iter().map(async |client| client.mutex("a").try_lock().await));
    let tries = tries.await;
    assert_eq!(tries.iter().flatten().count(), 1, "{tries:?}");
}

/// The rival may have renewed on other nodes since, beside the grants that this request has there.
#[tokio::test]
async fn a_request_that_was_sent_while_a_rival_was_alive_does_not_win_by_itself() {
    let (cluster, [rival]) = start(1).await;
    let network = cluster.proxied();
    let late = ready_client(network.config()).await;
    let lease = secs(2);
    let held = rival.mutex("a").lease(lease).no_renewal().lock().await.unwrap();

    network.stall(0, redfence::testing::Direction::Requests);
    let asking = wait_for(late.mutex("a"));
    eventually(async || names_on(&cluster, 0).await.is_empty()).await;
    network.heal(0);

    // A token is the time at which its request was sent.
    let sent_after = soon(asking).await.unwrap().token().get() - held.token().get();
    assert!(sent_after >= lease.as_micros() as i64 * 99 / 100, "after {sent_after} µs");
}
