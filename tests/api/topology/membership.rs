//! Adding, removing and replacing nodes, and changing `max_lease`, under live traffic.

use std::pin::pin;

use futures::StreamExt;
use redfence::{
    Error, NodeState,
    testing::{Direction, LocalCluster},
};
use tokio::time::timeout;

use super::{
    LONG, SHORT, assert_refused, assert_seats, cluster, listing, operator, record, renewal,
    traffic::{Holding, Traffic},
    until_state,
};
use crate::support::{command, connect, eventually, ms, ready_client, secs, soon};

#[tokio::test]
async fn all_five_nodes_are_replaced_under_a_holder_that_knows_only_the_old_ones() {
    let cluster = cluster(5, LONG).await;
    let traffic = Traffic::start(cluster.config()).await;
    let admin = operator(cluster.config()).await;
    for old in 0..5 {
        let new = cluster.add_node().await;
        soon(admin.replace_node(&cluster.url(old), &cluster.url(new))).await.unwrap();
        assert_eq!(record(&cluster, old).await["phase"], "retired");
        cluster.kill(old).await;
        traffic.goes_on().await;
    }
    assert_seats(&traffic.holder.admin(), &cluster, 5..10).await;
    traffic.is_renewed().await;
    traffic.assert_undisturbed().await;
}

/// Adds or removes the last seat until there are as many as each of `sizes` in turn.
async fn resize(sizes: &[usize]) {
    let cluster = cluster(sizes[0], LONG).await;
    let traffic = Traffic::start(cluster.config()).await;
    let admin = operator(cluster.config()).await;
    let mut members: Vec<_> = (0..sizes[0]).collect();
    for &size in sizes {
        while members.len() < size {
            let new = cluster.add_node().await;
            soon(admin.add_node(&cluster.url(new))).await.unwrap();
            assert_eq!(record(&cluster, new).await["phase"], "ready");
            members.push(new);
        }
        // The oldest go, as they are the ones that granted the holder's locks.
        while members.len() > size {
            soon(admin.remove_node(&cluster.url(members.remove(0)))).await.unwrap();
        }
        assert_seats(&admin, &cluster, members.clone()).await;
        traffic.goes_on().await;
    }
    traffic.is_renewed().await;
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn the_cluster_goes_from_3_to_5_to_7_to_3_seats_and_no_acquisition_fails() {
    resize(&[3, 5, 7, 3]).await;
}

#[tokio::test]
async fn the_cluster_goes_from_1_to_2_to_4_to_1_seat_and_no_acquisition_fails() {
    resize(&[1, 2, 4, 1]).await;
}

#[tokio::test]
async fn a_lock_on_a_bare_majority_survives_the_removal_of_two_of_its_three_nodes() {
    let cluster = cluster(5, LONG).await;
    let network = cluster.proxied();
    (3..=4).for_each(|node| network.cut_off(node));
    let traffic = Traffic::between(network.config(), cluster.config(), &[Holding::Fixed]).await;
    let admin = operator(cluster.config()).await;
    for node in 0..3 {
        soon(admin.remove_node(&cluster.url(node))).await.unwrap();
        traffic.assert_undisturbed().await;
    }
}

#[tokio::test]
async fn nodes_of_one_and_two_seats_are_replaced_under_a_holder() {
    for size in [1, 2] {
        let cluster = cluster(size, LONG).await;
        let traffic = Traffic::start(cluster.config()).await;
        let admin = operator(cluster.config()).await;
        for old in 0..size {
            let new = cluster.add_node().await;
            soon(admin.replace_node(&cluster.url(old), &cluster.url(new))).await.unwrap();
        }
        assert_seats(&admin, &cluster, size..2 * size).await;
        traffic.assert_undisturbed().await;
    }
}

#[tokio::test]
async fn dead_nodes_are_replaced_and_removed() {
    let cluster = cluster(5, LONG).await;
    let traffic = Traffic::start(cluster.config()).await;
    let admin = operator(cluster.config()).await;
    tokio::join!(cluster.kill(0), cluster.kill(1));
    let new = cluster.add_node().await;
    soon(admin.replace_node(&cluster.url(0), &cluster.url(new))).await.unwrap();
    soon(admin.remove_node(&cluster.url(1))).await.unwrap();
    assert_seats(&admin, &cluster, [new, 2, 3, 4]).await;

    // Coming back gives them no seat.
    tokio::join!(cluster.restart(0), cluster.restart(1));
    until_state(&operator(cluster.config()).await, &cluster.address(1), NodeState::Unseated).await;
    assert_seats(&admin, &cluster, [new, 2, 3, 4]).await;
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn a_node_that_takes_no_writes_is_shown_as_down_and_can_be_removed() {
    let cluster = cluster(5, LONG).await;
    let traffic = Traffic::start(cluster.config()).await;
    let admin = operator(cluster.config()).await;
    command::<()>(&cluster, 0, &["CONFIG", "SET", "min-replicas-to-write", "1"]).await;
    let reason = until_state(&admin, &cluster.address(0), NodeState::Down).await;
    assert!(reason.contains("replicas"), "{reason}");
    soon(admin.remove_node(&cluster.url(0))).await.unwrap();
    assert_seats(&admin, &cluster, 1..5).await;
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn a_retired_node_can_be_added_again() {
    let cluster = cluster(3, LONG).await;
    let traffic = Traffic::start(cluster.config()).await;
    let admin = operator(cluster.config()).await;
    for node in 0..3 {
        soon(admin.remove_node(&cluster.url(node))).await.unwrap();
        let advice = until_state(&admin, &cluster.address(node), NodeState::Retired).await;
        assert_eq!(advice, "switch it off");
        soon(admin.add_node(&cluster.url(node))).await.unwrap();
    }
    assert_seats(&admin, &cluster, 0..3).await;
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn a_node_that_was_added_again_is_not_judged_by_an_earlier_look() {
    let cluster = cluster(3, LONG).await;
    let network = cluster.proxied();
    let client = connect(network.config()).await;
    let admin = operator(cluster.config()).await;
    soon(admin.remove_node(&cluster.url(0))).await.unwrap();
    let status = soon(client.admin().status()).await.unwrap();
    assert!(status.nodes.iter().any(|node| node.state == NodeState::Retired));

    // The client hears of the new roster from the others, and then needs the node for a quorum.
    network.stall(0, Direction::Requests);
    soon(admin.add_node(&cluster.url(0))).await.unwrap();
    assert!(soon(client.admin().changes().any(async |status| status.seats == 3)).await);
    cluster.kill(1).await;
    let lock = client.mutex("a");
    let mut attempt = pin!(lock.try_lock());
    let early = timeout(ms(300), &mut attempt).await;
    assert!(early.is_err(), "{early:?}");
    network.heal(0);
    assert!(soon(attempt).await.unwrap().is_held());
}

#[tokio::test]
async fn a_new_client_that_knows_only_a_retired_address_finds_the_cluster() {
    let cluster = cluster(3, LONG).await;
    let traffic = Traffic::start(cluster.config()).await;
    let admin = operator(cluster.config()).await;
    // Every seat that the first tombstone names is retired in its turn.
    for old in 0..6 {
        let new = cluster.add_node().await;
        soon(admin.replace_node(&cluster.url(old), &cluster.url(new))).await.unwrap();
    }
    let late = connect(listing(&cluster, [0])).await;
    assert!(matches!(late.mutex("fixed").try_lock().await, Err(Error::Busy { .. })));
    late.mutex("other").try_lock().await.unwrap().release().await.unwrap();
    assert_seats(&late.admin(), &cluster, 6..9).await;
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn a_change_that_would_lose_the_quorum_is_refused() {
    let cluster = cluster(3, LONG).await;
    let traffic = Traffic::start(cluster.config()).await;
    let admin = operator(cluster.config()).await;
    let (alive, spare) = (cluster.url(1), cluster.url(cluster.add_node().await));
    cluster.kill(0).await;
    assert_refused(soon(admin.remove_node(&alive)).await, "where a quorum is 2");
    assert_refused(soon(admin.replace_node(&alive, &spare)).await, "where a quorum is 2");
    assert_refused(soon(admin.add_node(&spare)).await, "where a quorum is 3");
    assert_eq!(admin.status().await.unwrap().epoch, Some(1));
    traffic.assert_undisturbed().await;

    cluster.kill(1).await;
    assert!(matches!(soon(admin.add_node(&spare)).await, Err(Error::NoQuorum { .. })));
    assert!(matches!(soon(admin.remove_node(&alive)).await, Err(Error::NoQuorum { .. })));
    assert!(matches!(soon(admin.set_max_lease(SHORT)).await, Err(Error::NoQuorum { .. })));
}

#[tokio::test]
async fn a_change_that_makes_no_sense_is_refused() {
    let cluster = cluster(3, LONG).await;
    let admin = operator(cluster.config()).await;
    let (spare, dead) = (cluster.add_node().await, cluster.add_node().await);
    cluster.kill(dead).await;
    let [first, last, spare, dead] = [0, 2, spare, dead].map(|node| cluster.url(node));

    assert_refused(soon(admin.remove_node(&spare)).await, "has no seat");
    assert_refused(soon(admin.replace_node(&dead, &spare)).await, "has no seat");
    assert_refused(soon(admin.replace_node(&first, &last)).await, "has a seat already");
    assert!(matches!(soon(admin.replace_node(&first, &first)).await, Err(Error::Invalid(_))));
    assert!(matches!(soon(admin.add_node(&dead)).await, Err(Error::Node(_))));
    assert!(matches!(soon(admin.replace_node(&first, &dead)).await, Err(Error::Node(_))));
    let alias = soon(admin.add_node(&format!("localhost:{}", cluster.port(0)))).await.unwrap_err();
    assert!(alias.to_string().contains("are the same server"), "{alias}");
    soon(admin.add_node(&first)).await.unwrap();
    assert_eq!(admin.status().await.unwrap().epoch, Some(1));
}

#[tokio::test]
async fn seats_stay_between_one_and_nine() {
    let (one, nine) = tokio::join!(cluster(1, LONG), cluster(9, LONG));
    let removal = soon(operator(one.config()).await.remove_node(&one.url(0))).await;
    assert_refused(removal, "the last seat");
    let spare = nine.url(nine.add_node().await);
    assert_refused(soon(operator(nine.config()).await.add_node(&spare)).await, "the limit");
}

#[tokio::test]
async fn a_call_that_is_given_up_does_not_stall_another_for_the_same_node() {
    let cluster = cluster(3, LONG).await;
    let admin = operator(cluster.config()).await;
    let new = cluster.url(cluster.add_node().await);
    let mut kept = Box::pin(admin.add_node(&new));
    assert!(futures::poll!(&mut kept).is_pending());
    assert!(futures::poll!(Box::pin(admin.add_node(&new))).is_pending());
    soon(kept).await.unwrap();
    assert_seats(&admin, &cluster, 0..4).await;
}

#[tokio::test]
async fn a_node_of_another_cluster_is_never_overwritten() {
    let (ours, theirs) = tokio::join!(cluster(3, LONG), cluster(3, LONG));
    let traffic = Traffic::start(theirs.config()).await;
    let (admin, foreign) = (operator(ours.config()).await, theirs.url(0));
    let before = record(&theirs, 0).await;

    let added = soon(admin.add_node(&foreign)).await.unwrap_err();
    assert!(added.to_string().contains("belongs to another cluster"), "{added}");
    let replaced = soon(admin.replace_node(&ours.url(0), &foreign)).await.unwrap_err();
    assert!(replaced.to_string().contains("belongs to another cluster"), "{replaced}");
    assert_refused(soon(admin.remove_node(&foreign)).await, "has no seat");
    assert_eq!(record(&theirs, 0).await, before);
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn an_edited_node_list_is_reported_and_changes_no_quorum() {
    let cluster = cluster(5, LONG).await;
    let network = cluster.proxied();
    let holder = Traffic::between(network.config(), cluster.config(), &[Holding::Fixed]).await;
    let spare = cluster.add_node().await;
    let edited = ready_client(listing(&cluster, [3, 4, spare])).await;

    let status = edited.admin().status().await.unwrap();
    assert_eq!((status.seats, status.quorum, status.warnings.len()), (5, 3, 4));
    let is_reported = |node, words| {
        let warning = format!("{} {words}", cluster.address(node));
        status.warnings.iter().any(|given| given.starts_with(&warning))
    };
    assert!(is_reported(spare, "is configured, but has no seat"), "{status:?}");
    assert!(is_reported(0, "has a seat in the roster, but is not configured"), "{status:?}");
    assert!(matches!(edited.mutex("fixed").try_lock().await, Err(Error::Busy { .. })));
    holder.assert_undisturbed().await;

    // Its whole list answers, and that is two seats of five.
    tokio::join!(cluster.kill(0), cluster.kill(1), cluster.kill(2));
    let refusal = edited.mutex("other").try_lock().await.unwrap_err();
    assert!(matches!(refusal, Error::NoQuorum { needed: 3, seats: 5, .. }), "{refusal}");
    assert!(record(&cluster, spare).await.is_null());
}

#[tokio::test]
async fn max_lease_is_raised_and_lowered_under_a_holder() {
    let cluster = LocalCluster::builder().nodes(3).max_lease(secs(6)).start().await.unwrap();
    let traffic = Traffic::between(cluster.config(), cluster.config(), &[Holding::Renewed]).await;
    let admin = operator(cluster.config()).await;
    let long = traffic.rival.mutex("long").lease(LONG);
    assert!(matches!(long.try_lock().await, Err(Error::LeaseTooLong { .. })));

    soon(admin.set_max_lease(LONG)).await.unwrap();
    traffic.goes_on().await;
    let long_guard = long.try_lock().await.unwrap();

    soon(admin.set_max_lease(secs(5))).await.unwrap();
    traffic.goes_on().await;
    let too_long = traffic.rival.mutex("other").lease(secs(6)).try_lock().await;
    assert!(matches!(too_long, Err(Error::LeaseTooLong { .. })));
    let guard = traffic.guard(Holding::Renewed);
    eventually(async || guard.lease() == secs(5)).await;
    renewal(guard).await;
    assert!(long_guard.remaining() > LONG / 2);
    traffic.assert_undisturbed().await;
}
