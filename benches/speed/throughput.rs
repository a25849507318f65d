//! Cycles a second.

use std::time::Duration;

use redfence::testing::{Direction, LocalCluster};

use crate::{
    info,
    load::{self, Load, Measured, Outcome, median},
    lockers::{Kind, System},
    measure,
};

/// How many times each load is run, in turn with those that it is compared to.
const ROUNDS: usize = 3;

fn hot(tasks: usize) -> Load {
    Load { names: Some(1), ..Load::of(tasks) }
}

/// redfence beside rslock, each on its better runtime flavour.
pub fn ratios(cluster: &LocalCluster) -> Outcome<()> {
    println!("| Load | redfence | on multi-thread | rslock | on multi-thread | Ratio | Errors |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for (label, kind, load) in [
        ("1 task", Kind::Mutex, Load::of(1)),
        ("1 task, dropping its guards", Kind::Dropped, Load::of(1)),
        ("16 tasks, distinct names", Kind::Mutex, Load::of(16)),
        ("256 tasks, distinct names", Kind::Mutex, Load::of(256)),
        (
            "256 tasks, distinct names, out of step",
            Kind::Mutex,
            Load { ragged: 8, ..Load::of(256) },
        ),
        ("1,024 tasks, distinct names", Kind::Mutex, Load::of(1024)),
        (
            "256 tasks, 1,000 names at random",
            Kind::Mutex,
            Load { names: Some(1000), ..Load::of(256) },
        ),
        ("64 tasks, one name", Kind::Mutex, hot(64)),
        (
            "4 processes of 64 tasks, distinct names",
            Kind::Mutex,
            Load { processes: 4, ..Load::of(64) },
        ),
    ] {
        let runs = [(kind, false), (kind, true), (Kind::Rslock, false), (Kind::Rslock, true)];
        let (mut rates, mut errors) = ([const { Vec::new() }; 4], 0);
        for _ in 0..ROUNDS {
            for (rates, (kind, multi_thread)) in rates.iter_mut().zip(runs) {
                let measured = measure(cluster, kind, &Load { multi_thread, ..load.clone() })?;
                rates.push(measured.rate());
                errors += if kind == Kind::Rslock { 0 } else { measured.errors };
            }
        }
        let [ours, ours_multi, theirs, theirs_multi] = rates.map(median);
        let ratio = ours.max(ours_multi) / theirs.max(theirs_multi);
        println!(
            "| {label} | {ours:.0} | {ours_multi:.0} | {theirs:.0} | {theirs_multi:.0} | {ratio:.1} | {errors} |"
        );
    }
    Ok(())
}

/// Every kind of lock, with what a cycle costs each server.
pub async fn kinds(cluster: &LocalCluster) -> Outcome<()> {
    println!("| Lock | 1 task | 256 tasks | Server µs a cycle | 64 tasks, one name | Errors |");
    println!("|---|--:|--:|--:|--:|--:|");
    let cpu = async || -> Outcome<f64> {
        Ok(info(cluster, 0, "used_cpu_user").await? + info(cluster, 0, "used_cpu_sys").await?)
    };
    use Kind::*;
    for kind in [Mutex, Fair, Read, Semaphore, Multi, Striped, Reentrant] {
        let (one, before) = (measure(cluster, kind, &Load::of(1))?, cpu().await?);
        let many = measure(cluster, kind, &Load::of(256))?;
        let micros = (cpu().await? - before) * 1e6 / many.total() as f64;
        let hot = measure(cluster, kind, &hot(64))?;
        let errors = one.errors + many.errors + hot.errors;
        let [one, many, hot] = [one, many, hot].map(|measured| measured.rate());
        println!("| {kind:?} | {one:.0} | {many:.0} | {micros:.2} | {hot:.0} | {errors} |");
    }
    Ok(())
}

/// The mutex under other settings.
pub async fn setups(cluster: &LocalCluster) -> Outcome<()> {
    println!("| Set-up | 1 task | 256 tasks | Errors |\n|---|--:|--:|--:|");
    let row = |label: &str, system: &System, prefix: &str| -> Outcome<()> {
        let run =
            |tasks| load::run(system, &Load { name_prefix: prefix.into(), ..Load::of(tasks) });
        let (one, many) = (run(1)?, run(256)?);
        println!(
            "| {label} | {:.0} | {:.0} | {} |",
            one.rate(),
            many.rate(),
            one.errors + many.errors
        );
        Ok(())
    };
    let (five, short) = (System::new(Kind::Mutex, cluster.urls()), Load::of(1).name_prefix);
    row("5 seats", &five, &short)?;
    row("5 seats, names of 1 KiB", &five, &"n".repeat(1024))?;
    for seats in [1, 3, 7] {
        let cluster = LocalCluster::start(seats).await?;
        row(&format!("{seats} seats"), &System::new(Kind::Mutex, cluster.urls()), &short)?;
    }
    let (_cluster, _files, system) = with_tls().await?;
    row("5 seats, TLS", &system, &short)
}

async fn with_tls() -> Outcome<(LocalCluster, tempfile::TempDir, System)> {
    let files = tempfile::tempdir()?;
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    let [cert, key] = ["cert", "key"].map(|name| files.path().join(name).display().to_string());
    std::fs::write(&cert, made.cert.pem())?;
    std::fs::write(&key, made.signing_key.serialize_pem())?;

    let args = ["--port", "0", "--tls-port", "{port}", "--tls-auth-clients", "no"];
    let args = args.into_iter().chain(["--tls-cert-file", &cert, "--tls-key-file", &key]);
    let cluster = LocalCluster::builder().server_args(args).uninitialised().start().await?;
    let urls: Vec<_> = (0..5).map(|node| format!("rediss://{}", cluster.address(node))).collect();
    let admin = redfence::Admin::connect(redfence::Config::new(&urls)?.tls_ca_file(&cert)).await?;
    admin.init(redfence::Init { new: true, max_lease: None }).await?;
    Ok((cluster, files, System { kind: Kind::Mutex, urls, ca_file: Some(cert) }))
}

/// A node that freezes in the middle of a run, and a long wire.
pub async fn faults(cluster: &LocalCluster) -> Outcome<()> {
    let load = Load { duration: Duration::from_secs(2), ..Load::of(256) };
    let (mut healthy, mut frozen) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        healthy.push(measure(cluster, Kind::Mutex, &load)?);
        let (system, load) = (System::new(Kind::Mutex, cluster.urls()), load.clone());
        let running = tokio::task::spawn_blocking(move || load::run(&system, &load));
        tokio::time::sleep(Duration::from_millis(100)).await;
        cluster.freeze(0).await;
        frozen.push(running.await??);
        cluster.thaw(0).await;
    }
    println!("| 256 tasks | Cycles a second | 99th percentile, ms | Errors |\n|---|--:|--:|--:|");
    for (label, runs) in [("healthy", healthy), ("one node frozen", frozen)] {
        let rate = median(runs.iter().map(Measured::rate).collect());
        let p99 = median(runs.iter().map(|run| run.wait(0.99)).collect());
        println!(
            "| {label} | {rate:.0} | {p99:.2} | {} |",
            runs.iter().map(|r| r.errors).sum::<u64>()
        );
    }

    let network = cluster.proxied();
    (0..5).for_each(|node| network.delay(node, Direction::Replies, Duration::from_millis(1)));
    let acquire = load::run(&System::new(Kind::Mutex, network.urls()), &Load::of(1))?.wait(0.5);
    let mut node = redis::Client::open(network.url(0))?.get_multiplexed_async_connection().await?;
    let mut pings = Vec::new();
    for _ in 0..200 {
        let sent = std::time::Instant::now();
        redis::cmd("PING").exec_async(&mut node).await?;
        pings.push(sent.elapsed().as_secs_f64() * 1000.0);
    }
    println!(
        "\nWith 1 ms of delay: an acquire takes {acquire:.2} ms, a PING {:.2} ms.",
        median(pings)
    );
    Ok(())
}
