//! Very many waiters or holders of one name.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, future::try_join_all};
use redfence::{Guard, limits, testing::LocalCluster};

use crate::{info, load::Outcome};

/// A queue of steady length: each waiter that is served queues again at the back.
pub async fn queue() -> Outcome<()> {
    println!(
        "| Waiters | Clients | Nodes | Hand-offs a second | Commands on a node for each | Less heartbeats |"
    );
    println!("|--:|--:|--:|--:|--:|--:|");
    let tasks = [(10, 5, 5), (1000, 5, 5)];
    // The heartbeats of 1,000 clients to five nodes would take most of a small machine.
    let clients = [(10, 10, 3), (100, 100, 3), (1000, 1000, 3), (2000, 2000, 1)];
    for (waiters, clients, nodes) in tasks.into_iter().chain(clients) {
        let cluster = &LocalCluster::start(nodes).await?;
        let connecting = futures::stream::iter(0..clients).map(|_| cluster.client());
        let clients: Vec<_> = connecting.buffer_unordered(8).try_collect().await?;
        let commands = async || info(cluster, 0, "total_commands_processed").await;
        let second = async |seconds| -> Outcome<f64> {
            let (before, began) = (commands().await?, Instant::now());
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            Ok((commands().await? - before) / began.elapsed().as_secs_f64())
        };
        let idle = second(2).await?;

        let (served, mut counted) = tokio::sync::watch::channel(0_usize);
        let mut tasks = tokio::task::JoinSet::new();
        for client in clients.iter().cycle().take(waiters) {
            let (lock, served) = (client.fair_mutex("queue"), served.clone());
            tasks.spawn(async move {
                while let Ok(_guard) = lock.lock().await {
                    served.send_modify(|count| *count += 1);
                }
            });
        }
        let (before, began) = (*counted.wait_for(|&count| count >= waiters).await?, Instant::now());
        let busy = second(10).await?;
        let rate = (*counted.borrow() - before) as f64 / began.elapsed().as_secs_f64();
        println!(
            "| {waiters} | {} | {nodes} | {rate:.0} | {:.1} | {:.1} |",
            clients.len(),
            busy / rate,
            (busy - idle) / rate
        );
        tasks.shutdown().await;
        try_join_all(clients.into_iter().map(|c| tokio::spawn(async move { c.shutdown().await })))
            .await?;
    }
    Ok(())
}

/// The tasks of one client fill a name with entries, and then all let go at once.
pub async fn entries(cluster: &LocalCluster) -> Outcome<()> {
    let client = cluster.client().await?;
    println!("| Tasks | Take all permits | Release them | Multi-locks that share one name |");
    println!("|--:|--:|--:|--:|");
    for tasks in [100, limits::PERMITS] {
        let (pool, began) = (client.semaphore("pool", tasks), Instant::now());
        let guards = try_join_all((0..tasks).map(|_| pool.lock())).await?;
        let (taking, began) = (began.elapsed(), Instant::now());
        try_join_all(guards.into_iter().map(Guard::release)).await?;
        let (releasing, began) = (began.elapsed(), Instant::now());
        let transfer =
            async |n| client.multi(["bank".into(), format!("{n}")]).lock().await?.release().await;
        try_join_all((0..tasks).map(transfer)).await?;
        println!("| {tasks} | {taking:.1?} | {releasing:.1?} | {:.1?} |", began.elapsed());
    }
    Ok(())
}
