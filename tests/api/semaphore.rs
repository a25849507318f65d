//! Up to N holders.

use std::collections::BTreeSet;

use futures::future::{join_all, try_join_all};
use redfence::{Error, Guard, limits};

use crate::support::*;

fn permits(guards: &[Guard]) -> BTreeSet<&str> {
    guards.iter().map(Guard::fence_name).collect()
}

#[tokio::test]
async fn each_holder_has_a_permit_of_its_own_and_a_waiter_gets_the_freed_one() {
    let (_cluster, [client, other]) = start(5).await;
    let lock = client.semaphore("a", 3);
    let mut guards = try_join_all((0..3).map(|_| lock.try_lock())).await.unwrap();
    assert_eq!(permits(&guards), ["a#permit:0", "a#permit:1", "a#permit:2"].into());
    assert!(!is_free(&lock).await && !is_free(&other.semaphore("a", 3)).await);
    assert!(matches!(guards[0].downgrade(), Err(Error::Invalid(_))));

    until_queued(&client, "a", 0).await;
    let waiter = enqueue(&client, "a", 1, other.semaphore("a", 3)).await;
    let freed = guards.remove(1).claim();
    let next = soon(waiter).await.unwrap().claim();
    assert!(next.names == freed.names && next.token > freed.token, "{next:?} after {freed:?}");
}

#[tokio::test]
async fn simultaneous_tries_take_every_permit_and_no_more() {
    let (_cluster, clients) = start::<5>(5).await;
    for round in 0..30 {
        let locks = clients.each_ref().map(|client| client.semaphore(round.to_string(), 3));
        let tries = join_all(locks.iter().map(|lock| lock.try_lock())).await;
        let guards: Vec<_> = tries.into_iter().flatten().collect();
        assert_eq!((guards.len(), permits(&guards).len()), (3, 3), "round {round}: {guards:?}");
    }
}

/// Each node would count two holders, and yet there would be three.
#[tokio::test]
async fn three_different_quorums_do_not_get_three_of_two_permits() {
    let (cluster, []) = start(3).await;
    let networks = [0, 1, 2].map(|node| {
        let network = cluster.proxied();
        network.cut_off(node);
        network
    });
    let clients = join_all(networks.iter().map(|network| connect(network.config()))).await;
    let _one = soon(clients[0].semaphore("a", 2).lock()).await.unwrap();
    let _two = soon(clients[1].semaphore("a", 2).lock()).await.unwrap();
    assert!(!is_free(&clients[2].semaphore("a", 2)).await);
}

#[tokio::test]
async fn the_number_of_permits_can_change_only_while_none_is_held() {
    let (cluster, [client, other]) = start(3).await;
    let guard = client.semaphore("a", 2).lock().await.unwrap();
    let result = soon(other.semaphore("a", 3).lock()).await;
    assert!(matches!(result, Err(Error::CountMismatch { ours: 3, theirs: 2, .. })), "{result:?}");
    guard.release().await.unwrap();
    until_stored(&cluster, 0..3, &[]).await;
    assert!(is_free(&other.semaphore("a", 3)).await);
}

#[tokio::test]
async fn the_fewest_and_the_most_permits_work() {
    let (_cluster, [client]) = start(1).await;
    for count in [1, limits::PERMITS] {
        let lock = client.semaphore(count.to_string(), count);
        let guards = try_join_all((0..count.min(50)).map(|_| lock.lock())).await.unwrap();
        assert_eq!(permits(&guards).len(), guards.len());
        assert_eq!(is_free(&lock).await, count > guards.len());
    }
}

#[tokio::test]
async fn releasing_many_permits_at_once_makes_no_long_script() {
    for are_owed in [false, true] {
        let (cluster, []) = start(1).await;
        let network = cluster.proxied();
        let lock = ready_client(network.config()).await.semaphore("a", 160);
        let guards = try_join_all((0..160).map(|_| lock.lock())).await.unwrap();
        command::<()>(&cluster, 0, &["CONFIG", "RESETSTAT"]).await;
        if are_owed {
            network.cut_off(0);
        }
        let released = join_all(guards.into_iter().map(Guard::release)).await;
        assert!(released.iter().all(|result| result.is_err() == are_owed));
        network.heal(0);
        until_stored(&cluster, [0], &[]).await;

        let stats: redis::InfoDict = command(&cluster, 0, &["INFO", "commandstats"]).await;
        let scripts: String = stats.get("cmdstat_evalsha").unwrap();
        let calls: u32 = scripts.split(['=', ',']).nth(1).unwrap().parse().unwrap();
        assert!(calls >= 160 / 8, "{scripts}");
    }
}
