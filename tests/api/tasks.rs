//! Every call can be made from a spawned task.

use std::{pin::pin, time::Duration};

use futures::{StreamExt, TryStreamExt};
use redfence::{Event, Founding, Init, Loss, Owner, Result, testing::LocalCluster};

#[tokio::test(flavor = "multi_thread")]
async fn locks_and_administration_work_from_a_spawned_task() {
    tokio::spawn(tour()).await.unwrap().unwrap();
}

async fn tour() -> Result<()> {
    let cluster = LocalCluster::start(3).await?;
    let client = cluster.client().await?;
    let admin = client.admin();
    assert_eq!(admin.init(Init::default()).await?, Founding::AlreadyRunning);

    let mut events = pin!(admin.watch("a*").await?);
    let guard = client.reentrant("a", &Owner::new()).lock().await?;
    let event = events.next().await;
    assert!(matches!(&event, Some(Event::Acquired(e)) if e.token == guard.token()), "{event:?}");

    cluster.restart(0).await;
    admin.ready().await?;
    let (spare, other) = (cluster.add_node().await, cluster.add_node().await);
    admin.add_node(&cluster.url(spare)).await?;
    admin.replace_node(&cluster.url(1), &cluster.url(other)).await?;
    admin.remove_node(&cluster.url(2)).await?;
    admin.set_max_lease(Duration::from_secs(40)).await?;
    assert_eq!(admin.recover(&[cluster.url(2)]).await?, Founding::AlreadyRunning);
    assert_eq!(admin.status().await?.ready, 3);

    let locks: Vec<_> = admin.locks("*").try_collect().await?;
    assert_eq!(locks[0].holders[0].token, guard.token());
    assert_eq!(admin.break_lock("a", true).await?.len(), 1);
    assert_eq!(guard.lost().await, Loss::Broken);

    let next = client.mutex("a").scope(async |claim| claim.token).await?;
    assert!(next > guard.token());
    let election = client.election("e");
    let _leader = election.campaign("me").await?;
    let mut leaders = pin!(election.observe());
    while leaders.try_next().await?.flatten().is_none() {}
    client.shutdown().await;
    Ok(())
}
