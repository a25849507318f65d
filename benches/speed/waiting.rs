//! Waiting: fairness, the time of a hand-off, and passing over the dead.

use std::{
    pin::pin,
    process::Stdio,
    time::{Duration, Instant},
};

use futures::TryStreamExt;
use redfence::testing::LocalCluster;
use tokio::process::Command;

use crate::{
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
    for _ in 0..9 {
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

/// Thirteen `redfence run` processes queue behind a holder, and five of them are killed.
pub async fn killed(cluster: &LocalCluster) -> Outcome<()> {
    const KILLED: [usize; 5] = [11, 7, 4, 1, 0];
    let (client, log) = (cluster.client().await?, tempfile::NamedTempFile::new()?);
    let guard = client.fair_mutex("line").lock().await?;
    let mut waiters = Vec::new();
    for place in 0..13 {
        let mut run = Command::new(env!("CARGO_BIN_EXE_redfence"));
        run.args(["run", "--fair", "line", "--", "echo", &place.to_string()]);
        run.env("REDFENCE_NODES", cluster.urls().join(",")).stdin(Stdio::null());
        waiters.push(run.stdout(log.as_file().try_clone()?).kill_on_drop(true).spawn()?);
        let listed = async || pin!(client.admin().locks("line")).try_next().await;
        while listed().await?.is_none_or(|lock| lock.waiters.len() <= place) {
            tokio::time::sleep(MILLISECOND).await;
        }
    }
    for place in KILLED {
        waiters.remove(place).kill().await?;
    }

    let began = Instant::now();
    guard.release().await?;
    for waiter in &mut waiters {
        assert!(waiter.wait().await?.success());
    }
    let (took, order) = (began.elapsed(), std::fs::read_to_string(log)?.replace('\n', " "));
    println!("With {KILLED:?} killed, the others ran in {took:.0?}, in the order {order}");
    Ok(())
}
