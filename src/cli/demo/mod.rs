//! `redfence demo`: coupon redemption, with several requests racing for every coupon.

mod coupons;
mod postgres;
mod sqlite;
mod traffic;

use std::time::Duration;

use clap::value_parser;
use redfence::testing::LocalCluster;
use serde::Serialize;

use super::{
    exit::{self, Exit, Result},
    output, parse,
    session::{until_interrupted, with_client},
};
use coupons::{Counts, Coupons};
use postgres::Postgres;
use sqlite::Sqlite;
use traffic::{NODES, REQUESTS_PER_COUPON, Served, Traffic};

/// Redeem coupons under contention, on a cluster of its own that loses two nodes on the way
#[derive(clap::Args)]
pub struct Args {
    /// Leave out the lock and the fence, to show the damage
    #[arg(long)]
    no_lock: bool,

    /// Keep the coupons in a temporary schema of this database [default: in SQLite]
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,

    /// How many coupons there are [default: 25000, or 2500 with --postgres]
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(1..=10_000_000))]
    coupons: Option<i64>,

    /// How many requests are under way at once [default: 512, or 32 with --postgres]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    tasks: Option<u16>,

    /// How long a request waits for its lock
    #[arg(long, value_name = "D", default_value = "1s", value_parser = parse::duration)]
    wait: Duration,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result {
        let report = match &self.postgres {
            None => self.run(Sqlite::create(self.coupons.unwrap_or(25_000))?).await?,
            Some(url) => {
                self.run(Postgres::create(url, self.coupons.unwrap_or(2_500)).await?).await?
            }
        };
        if self.json {
            output::json(&report)?
        } else {
            report.print()?
        }
        if report.errors > 0 || (report.locked && report.counts.double_redemptions > 0) {
            return Err(Exit::new(exit::FAILED, "the demo did not run cleanly"));
        }
        Ok(())
    }

    /// Removes the store's data, however the demo ends.
    async fn run(&self, store: impl Coupons) -> Result<Report> {
        let report = until_interrupted(self.serve(&store)).await;
        let removed = store.remove().await;
        let report = report?;
        removed?;
        Ok(report)
    }

    async fn serve<S: Coupons>(&self, store: &S) -> Result<Report> {
        let coupons = store.count().await?.coupons;
        let requests = coupons * REQUESTS_PER_COUPON;
        output::note(format!("{requests} requests for {coupons} coupons in {}", S::NAME));
        let traffic = Traffic::new(store, requests, self.tasks.unwrap_or(S::TASKS).into());
        let served = if self.no_lock {
            traffic.serve_unlocked().await
        } else {
            let cluster = LocalCluster::start(NODES).await?;
            output::note(format!("started {NODES} Redis nodes"));
            let serve =
                async |client: &_| Ok(traffic.serve_locked(client, self.wait, &cluster).await);
            // The nodes share this machine, and are slow whenever it is.
            with_client(cluster.config().timeout(Duration::from_secs(10)), serve).await?
        };
        let Served { errors, nodes_killed, elapsed } = served;
        Ok(Report {
            store: S::NAME,
            locked: !self.no_lock,
            nodes_killed,
            requests,
            seconds: elapsed.as_secs_f64(),
            requests_per_second: requests as f64 / elapsed.as_secs_f64(),
            errors,
            counts: store.count().await?,
        })
    }
}

#[derive(Serialize)]
struct Report {
    store: &'static str,
    locked: bool,
    nodes_killed: usize,
    requests: i64,
    seconds: f64,
    requests_per_second: f64,
    errors: u64,
    #[serde(flatten)]
    counts: Counts,
}

impl Report {
    fn print(&self) -> Result {
        let protection = match self.locked {
            true => format!("lock and fence, with {} of {NODES} nodes killed", self.nodes_killed),
            false => "none".into(),
        };
        let rows = [
            ("Protection", protection),
            ("Requests", format!("{} in {:.1}s", self.requests, self.seconds)),
            ("Requests a second", format!("{:.0}", self.requests_per_second)),
            ("Errors", self.errors.to_string()),
            ("Coupons redeemed", format!("{} of {}", self.counts.redeemed, self.counts.coupons)),
            ("Double redemptions", self.counts.double_redemptions.to_string()),
        ];
        Ok(output::table(rows.map(|(label, value)| [label.into(), value]))?)
    }
}
