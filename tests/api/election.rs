//! Campaigning, observing and resigning.

use std::pin::pin;

use futures::{Stream, StreamExt};
use redfence::{Error, Guard, Leader, Result, limits};

use crate::support::*;

/// The next leader that an observer sees.
async fn next_leader(seen: &mut (impl Stream<Item = Result<Option<Leader>>> + Unpin)) -> Leader {
    loop {
        if let Some(leader) = soon(seen.next()).await.unwrap().unwrap() {
            return leader;
        }
    }
}

#[tokio::test]
async fn an_observer_sees_each_leader_with_its_value_and_term() {
    let (_cluster, [one, two, observer]) = start(3).await;
    let mut seen = pin!(observer.election("e").observe());
    assert_eq!(seen.next().await.unwrap().unwrap(), None);
    let is = |leader: Leader, value: &str, guard: &Guard| {
        assert_eq!((leader.value.as_str(), leader.term), (value, guard.token()));
    };

    let first = one.election("e").campaign("").await.unwrap();
    is(next_leader(&mut seen).await, "", &first);
    let longest = "語".repeat(limits::VALUE_BYTES / 3);
    let election = two.election("e");
    let (second, ()) = tokio::join!(soon(election.campaign(&longest)), async {
        until_queued(&observer, "e", 1).await;
        is(observer.election("e").leader().await.unwrap().unwrap(), "", &first);
        first.release().await.unwrap();
    });
    is(next_leader(&mut seen).await, &longest, second.as_ref().unwrap());

    drop(second);
    assert_eq!(soon(seen.next()).await.unwrap().unwrap(), None);
    observer.shutdown().await;
    assert!(matches!(soon(seen.next()).await, Some(Err(Error::Shutdown))));
    assert!(seen.next().await.is_none());
}

#[tokio::test]
async fn a_leader_that_is_cut_off_is_deposed_before_it_is_replaced() {
    let (cluster, [successor]) = start(3).await;
    let network = cluster.proxied();
    let election = ready_client(network.config()).await.election("e").lease(secs(1));
    let old = election.campaign("old").await.unwrap();
    (0..3).for_each(|node| network.cut_off(node));
    let mut seen = pin!(election.observe());

    let new = soon(successor.election("e").campaign("new")).await.unwrap();
    assert!(!old.is_held() && new.token() > old.token());
    // The observer waits through its outage.
    blamed(election.leader().await);
    let heal = async { (0..3).for_each(|node| network.heal(node)) };
    let (leader, ()) = tokio::join!(biased; next_leader(&mut seen), heal);
    assert_eq!(leader.value, "new");
}
