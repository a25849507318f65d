//! Lock-and-release cycles in every shape of load, beside rslock on the same five nodes.
//!
//! `cargo bench --bench speed [-- SECTION...]`, on a machine that is doing nothing else.

mod crowds;
mod load;
mod lockers;
mod scale;
mod throughput;
mod waiting;

use redfence::testing::LocalCluster;

use crate::{
    load::{Load, Measured, Outcome},
    lockers::{Kind, System},
};

const SECTIONS: [&str; 11] = [
    "ratios", "kinds", "setups", "faults", "fairness", "hand-off", "killed", "queue", "entries",
    "held", "run",
];

fn main() -> Outcome<()> {
    if let Some((system, load, runtime)) = load::job::<System>()? {
        return runtime.block_on(system.work(&load));
    }
    let asked: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    let sections = if asked.is_empty() { SECTIONS.map(String::from).into() } else { asked };

    tokio::runtime::Runtime::new()?.block_on(async {
        for section in sections {
            println!("\n## {section}\n");
            let cluster = &LocalCluster::start(5).await?;
            match section.as_str() {
                "ratios" => throughput::ratios(cluster)?,
                "kinds" => throughput::kinds(cluster).await?,
                "setups" => throughput::setups(cluster).await?,
                "faults" => throughput::faults(cluster).await?,
                "fairness" => waiting::fairness(cluster)?,
                "hand-off" => waiting::hand_off(cluster)?,
                "killed" => waiting::killed(cluster).await?,
                "queue" => crowds::queue().await?,
                "entries" => crowds::entries(cluster).await?,
                "held" => scale::held(cluster).await?,
                "run" => scale::run(cluster)?,
                _ => return Err(format!("the sections are {SECTIONS:?}").into()),
            }
        }
        Ok(())
    })
}

fn measure(cluster: &LocalCluster, kind: Kind, load: &Load) -> Outcome<Measured> {
    load::run(&System::new(kind, cluster.urls()), load)
}

/// A number from one node's `INFO`.
async fn info(cluster: &LocalCluster, node: usize, field: &str) -> Outcome<f64> {
    let mut connection = cluster.connection(node).await;
    let info: redis::InfoDict = redis::cmd("INFO").query_async(&mut connection).await?;
    Ok(info.get(field).ok_or("INFO lacks the field")?)
}
