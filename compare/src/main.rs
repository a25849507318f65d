//! The same loads against redfence and each alternative. `scripts/compare` starts the servers.
//!
//! `compare redis`, `compare etcd ADDRESS...`, `compare zookeeper ADDRESS...` and
//! `compare postgres URL` each print rows of a table. `compare chart` draws the table on its input.

mod chart;
// These two are shared with the speed benchmark, which uses more of them.
#[allow(dead_code)]
#[path = "../../benches/speed/load.rs"]
mod load;
#[allow(dead_code)]
#[path = "../../benches/speed/lockers.rs"]
mod lockers;
mod others;

use std::time::Duration;

use redfence::testing::LocalCluster;
use serde::{Deserialize, Serialize};

use crate::{
    load::{Load, Outcome, median},
    lockers::{Kind, System},
};

#[derive(Serialize, Deserialize)]
enum Contender {
    Quorum(System),
    SetNx(String),
    Etcd(Vec<String>),
    ZooKeeper(Vec<String>),
    Postgres(String),
}

fn main() -> Outcome<()> {
    if let Some((contender, load, runtime)) = load::job()? {
        return runtime.block_on(async {
            match contender {
                Contender::Quorum(system) => system.work(&load).await,
                Contender::SetNx(url) => others::set_nx(&url, &load).await,
                Contender::Etcd(members) => others::etcd(&members, &load).await,
                Contender::ZooKeeper(members) => others::zookeeper(&members, &load).await,
                Contender::Postgres(url) => others::postgres(&url, &load).await,
            }
        });
    }

    let args: Vec<_> = std::env::args().skip(1).collect();
    match args.split_first().map(|(word, rest)| (word.as_str(), rest)) {
        Some(("redis", [])) => tokio::runtime::Runtime::new()?.block_on(async {
            let cluster = LocalCluster::start(5).await?;
            let quorum = |kind| Contender::Quorum(System::new(kind, cluster.urls()));
            row("redfence, 5 nodes", &quorum(Kind::Mutex))?;
            row("rslock, 5 nodes", &quorum(Kind::Rslock))?;
            row("Redis SET NX, 1 node", &Contender::SetNx(cluster.url(0)))
        }),
        Some(("etcd", members)) => row("etcd, 5 members", &Contender::Etcd(members.into())),
        Some(("zookeeper", members)) => {
            let zookeeper = Contender::ZooKeeper(members.into());
            // The servers' compiler needs a while to warm up.
            load::run(&zookeeper, &Load { duration: Duration::from_secs(30), ..Load::of(64) })?;
            row("ZooKeeper, 5 members", &zookeeper)
        }
        Some(("postgres", [url])) => {
            row("PostgreSQL advisory, 1 server", &Contender::Postgres(url.clone()))
        }
        Some(("chart", [])) => chart::draw(&std::io::read_to_string(std::io::stdin())?),
        _ => Err("run scripts/compare".into()),
    }
}

/// Cycles a second in each load: the median of three runs, on the better runtime flavour.
fn row(label: &str, contender: &Contender) -> Outcome<()> {
    print!("| {label} |");
    for load in [Load::of(1), Load::of(256), Load { names: Some(1), ..Load::of(64) }] {
        let mut best = 0.0_f64;
        for multi_thread in [false, true] {
            let run = |_| {
                let measured = load::run(contender, &Load { multi_thread, ..load.clone() })?;
                match measured.errors {
                    0 => Ok(measured.rate()),
                    errors => Err(format!("{label} had {errors} errors").into()),
                }
            };
            best = best.max(median((0..3).map(run).collect::<Outcome<_>>()?));
        }
        print!(" {best:.0} |");
    }
    println!();
    Ok(())
}
