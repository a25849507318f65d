//! What the watcher shows, and what it clears away.

use std::pin::pin;

use futures::{Stream, StreamExt, future::try_join_all};
use redfence::{NodeState, Status};

use super::{LONG, cluster, operator, seats, until_state};
use crate::support::{connect, eventually, ms, names_on, ready_client, soon, until_stored};

async fn next_with(
    changes: impl Stream<Item = Status>,
    wanted: impl Fn(&Status) -> bool,
) -> Status {
    soon(pin!(changes.filter(|status| std::future::ready(wanted(status)))).next()).await.unwrap()
}

#[tokio::test]
async fn changes_tell_of_failures_readmissions_and_rosters_until_shutdown() {
    let cluster = cluster(3, LONG).await;
    let client = connect(cluster.config()).await;
    let mut changes = pin!(client.admin().changes());
    let first = soon(changes.next()).await.unwrap();
    assert_eq!((first.ready, first.epoch), (3, Some(1)));

    cluster.kill(1).await;
    let down = soon(changes.next()).await.unwrap();
    assert_eq!((down.nodes[1].state, down.ready), (NodeState::Down, 2));

    cluster.restart(1).await;
    assert_eq!(next_with(&mut changes, |status| status.ready == 3).await.epoch, Some(2));

    let new = cluster.add_node().await;
    soon(operator(cluster.config()).await.add_node(&cluster.url(new))).await.unwrap();
    let grown = next_with(&mut changes, |status| status.ready == 4).await;
    assert_eq!(seats(&grown)[3], cluster.address(new));

    client.shutdown().await;
    soon(changes.count()).await;
}

#[tokio::test]
async fn status_gives_each_nodes_state_reason_and_measurements() {
    let cluster = cluster(3, LONG).await;
    let client = ready_client(cluster.config()).await;
    let _guard = client.mutex("job").lock().await.unwrap();
    until_stored(&cluster, 0..3, &["job"]).await;
    cluster.kill(2).await;

    let status = operator(cluster.config()).await.status().await.unwrap();
    assert_eq!((status.seats, status.quorum, status.ready), (3, 2, 2));
    assert!(status.has_quorum() && status.warnings.is_empty());
    let (up, down) = (&status.nodes[0], &status.nodes[2]);
    assert_eq!((up.state, &up.reason, up.names), (NodeState::Ready, &None, Some(1)));
    assert!(up.latency_ms.unwrap() > 0.0 && up.clock_offset_ms.unwrap().abs() < 10_000.0);
    assert_eq!((down.state, down.latency_ms), (NodeState::Down, None));
    assert!(down.reason.as_ref().unwrap().starts_with("unreachable"), "{down:?}");
}

#[tokio::test]
async fn ready_waits_for_a_node_that_is_down_or_silent() {
    let cluster = cluster(3, LONG).await;
    let admin = redfence::Admin::connect(cluster.config()).await.unwrap();
    soon(admin.ready()).await.unwrap();

    cluster.freeze(0).await;
    let mut ready = pin!(admin.ready());
    let address = cluster.address(0);
    tokio::select! {
        _ = &mut ready => panic!("ready with a frozen node"),
        reason = until_state(&admin, &address, NodeState::Down) => {
            assert_eq!(reason, "no answer in time");
        }
    }
    cluster.thaw(0).await;
    soon(ready).await.unwrap();
    assert_eq!(admin.status().await.unwrap().epoch, Some(1));
}

#[tokio::test]
async fn the_entries_of_a_dead_client_are_swept_by_idle_and_by_short_lived_ones() {
    let cluster = cluster(3, LONG).await;
    let litter = async || {
        let network = cluster.proxied();
        let client = ready_client(network.config()).await;
        let take = async |n: u32| client.mutex(n.to_string()).lease(ms(1500)).lock().await;
        let guards = soon(try_join_all((0..1500).map(take))).await.unwrap();
        (0..3).for_each(|node| network.cut_off(node));
        assert!(!names_on(&cluster, 0).await.is_empty());
        drop(guards);
    };

    litter().await;
    eventually(async || {
        connect(cluster.config()).await.shutdown().await;
        names_on(&cluster, 0).await.is_empty()
    })
    .await;

    let idle = ready_client(cluster.config()).await;
    let _guard = idle.mutex("live").lock().await.unwrap();
    litter().await;
    until_stored(&cluster, 0..3, &["live"]).await;
}
