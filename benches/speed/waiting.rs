//! Waiting: fairness, the time of a hand-off, and the cost of a long queue.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, future::try_join_all};
use redfence::testing::LocalCluster;

use crate::{
    info,
    load::{self, Load, Outcome, median},
    lockers::{Kind, System},
    measure,
};

const MILLISECOND: Duration = Duration::from_millis(1);

pub fn fairness(cluster: &LocalCluster) -> Outcome<()> {
    println!(
        "| 4 processes of 8 tasks, one name, held 1 ms | Cycles a second | Jain | Mean wait, ms | 99th percentile | Worst | Errors |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let duration = Duration::from_secs(5);
    let load = Load { processes: 4, names: Some(1), hold: MILLISECOND, duration, ..Load::of(8) };
    for kind in [Kind::Fair, Kind::Mutex, Kind::Rslock] {
        let run = measure(cluster, kind, &load)?;
        let (rate, jain, errors) = (run.rate(), run.fairness(), run.errors);
        let [mean, p99, worst] = [31_000.0 / rate, run.wait(0.99), run.wait(1.0)];
        println!(
            "| {kind:?} | {rate:.0} | {jain:.3} | {mean:.1} | {p99:.1} | {worst:.1} | {errors} |"
        );
    }

    let system = System::new(Kind::Mutex, cluster.urls());
    let crowd = Load { names: Some(1), duration: Duration::from_secs(2), ..Load::of(64) };
    let loner = Load { tasks: 1, pause: 5 * MILLISECOND, ..crowd.clone() };
    let (crowd, loner) = std::thread::scope(|scope| {
        let crowd = scope.spawn(|| load::run(&system, &crowd));
        let loner = load::run(&system, &loner);
        (crowd.join().expect("the run does not panic"), loner)
    });
    let (rate, loner) = (crowd?.rate(), loner?);
    let (p50, p99) = (loner.wait(0.5), loner.wait(0.99));
    println!(
        "\nBeside 64 tasks at {rate:.0} cycles a second on one name, a second process waits {p50:.2} ms (99th percentile {p99:.2} ms)."
    );
    Ok(())
}

/// From one process's call of `release` to the other's grant.
pub fn hand_off(cluster: &LocalCluster) -> Outcome<()> {
    // The pause lets the machine fall idle, as it does while the other process holds.
    let alone = Load { names: Some(1), pause: 2 * MILLISECOND, ..Load::of(1) };
    let turns = Load { processes: 2, hold: 6 * MILLISECOND, trace: true, ..alone.clone() };
    let eager = Load { pause: Duration::ZERO, ..turns.clone() };
    let gap = |load: &Load| -> Outcome<f64> {
        let mut holds = measure(cluster, Kind::Fair, load)?.holds;
        holds.sort();
        let gaps = holds.windows(2).map(|two| Ok(two[1].0.duration_since(two[0].1)?.as_secs_f64()));
        Ok(1000.0 * median(gaps.collect::<Outcome<_>>()?))
    };
    let mut times = [const { Vec::new() }; 3];
    for _ in 0..3 {
        times[0].push(measure(cluster, Kind::Fair, &alone)?.wait(0.5));
        times[1].push(gap(&turns)?);
        times[2].push(gap(&eager)?);
    }
    let times = times.map(median);
    println!("| Median of | ms | Acquires |\n|---|--:|--:|");
    let labels = ["an uncontended acquire", "a hand-off", "one whose releaser asks again at once"];
    for (label, time) in labels.into_iter().zip(times) {
        println!("| {label} | {time:.3} | {:.1} |", time / times[0]);
    }
    Ok(())
}

/// A queue of steady length: each waiter that is served queues again at the back.
pub async fn queue(cluster: &LocalCluster) -> Outcome<()> {
    println!(
        "| Waiters | Clients | Hand-offs a second | Commands on a node for each | Of which heartbeats |"
    );
    println!("|--:|--:|--:|--:|--:|");
    for (waiters, clients) in [(10, 5), (1000, 5), (10, 10), (100, 100)] {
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
        let busy = second(3).await?;
        let rate = (*counted.borrow() - before) as f64 / began.elapsed().as_secs_f64();
        println!(
            "| {waiters} | {} | {rate:.0} | {:.1} | {:.1} |",
            clients.len(),
            busy / rate,
            idle / rate
        );
        tasks.shutdown().await;
        try_join_all(clients.into_iter().map(|c| tokio::spawn(async move { c.shutdown().await })))
            .await?;
    }
    Ok(())
}
