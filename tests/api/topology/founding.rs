//! `init`, alone and in a race.

use futures::future::try_join_all;
use redfence::{Config, Error, Founding, Init, testing::LocalCluster};

use super::{LONG, assert_seats, cluster, listing, operator, record, traffic::Traffic};
use crate::support::{ms, soon};

const NEW: Init = Init { new: true, max_lease: Some(LONG) };

async fn blank(nodes: usize) -> LocalCluster {
    LocalCluster::builder().nodes(nodes).uninitialised().start().await.unwrap()
}

#[tokio::test]
async fn inits_that_race_found_one_cluster() {
    let cluster = blank(3).await;
    for round in 0..10 {
        let init = if round % 2 == 0 { NEW } else { Init { new: false, max_lease: Some(ms(50)) } };
        let found = async |order: [usize; 3]| {
            let admin = operator(listing(&cluster, order).namespace(format!("n{round}"))).await;
            admin.init(init.clone()).await?;
            admin.ready().await?;
            admin.status().await.map(|status| (status.generation, status.epoch, status.seats))
        };
        let orders = [[0, 1, 2], [2, 1, 0], [1, 0, 2], [0, 1, 2]];
        let rosters = soon(try_join_all(orders.map(found))).await.unwrap();
        assert!(rosters.iter().all(|roster| *roster == rosters[0]), "{rosters:?}");
        assert_eq!((rosters[0].1, rosters[0].2), (Some(1), 3));
    }
}

#[tokio::test]
async fn init_changes_nothing_on_a_living_cluster_whatever_its_list() {
    let cluster = cluster(3, LONG).await;
    let traffic = Traffic::start(cluster.config()).await;
    let before = record(&cluster, 0).await;
    let spares = [cluster.add_node().await, cluster.add_node().await];
    for config in [cluster.config(), listing(&cluster, [0, spares[0], spares[1]])] {
        let admin = operator(config).await;
        assert_eq!(soon(admin.init(NEW)).await.unwrap(), Founding::AlreadyRunning);
        assert_seats(&admin, &cluster, 0..3).await;
    }
    assert_eq!(record(&cluster, 0).await, before);
    assert!(record(&cluster, spares[0]).await.is_null());
    traffic.assert_undisturbed().await;
}

#[tokio::test]
async fn init_needs_every_node_and_each_only_once() {
    let cluster = blank(3).await;
    let twice = Config::new([cluster.address(0), format!("localhost:{}", cluster.port(0))]);
    let refusal = soon(operator(twice.unwrap()).await.init(NEW)).await.unwrap_err();
    assert!(refusal.to_string().contains("are the same server"), "{refusal}");

    cluster.kill(2).await;
    let refusal = soon(operator(cluster.config()).await.init(NEW)).await.unwrap_err();
    assert!(matches!(refusal, Error::NoQuorum { needed: 3, .. }), "{refusal}");
    assert!(record(&cluster, 0).await.is_null());
}

#[tokio::test]
async fn init_refuses_nodes_of_two_clusters() {
    let (one, other) = tokio::join!(cluster(1, LONG), cluster(1, LONG));
    let before = (record(&one, 0).await, record(&other, 0).await);
    let mixed = Config::new([one.url(0), other.url(0)]).unwrap();
    let refusal = soon(operator(mixed).await.init(NEW)).await.unwrap_err();
    assert!(refusal.to_string().contains("different clusters"), "{refusal}");
    assert_eq!((record(&one, 0).await, record(&other, 0).await), before);
}
