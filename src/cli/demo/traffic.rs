//! The requests, and the faults among them.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use redfence::{Claim, Client, Result, testing::LocalCluster};
use tokio::sync::Notify;

use super::coupons::Coupons;
use crate::cli::output;

pub const NODES: usize = 5;
pub const REQUESTS_PER_COUPON: i64 = 4;
const COUPONS_PER_USER: i64 = 5;
const LEASE: Duration = Duration::from_secs(10);

pub struct Traffic<'a, S> {
    store: &'a S,
    requests: i64,
    tasks: usize,
    progress: ProgressBar,
    answered: Cell<i64>,
    errors: Cell<u64>,
    /// Notified after each third of the requests.
    milestone: Notify,
}

pub struct Served {
    pub errors: u64,
    pub nodes_killed: usize,
    pub elapsed: Duration,
}

impl<'a, S: Coupons> Traffic<'a, S> {
    pub fn new(store: &'a S, requests: i64, tasks: usize) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} requests");
        let progress = ProgressBar::new(requests as u64)
            .with_style(style.expect("the template is valid"))
            .with_finish(ProgressFinish::AndClear);
        let (answered, errors, milestone) = Default::default();
        Self { store, requests, tasks, progress, answered, errors, milestone }
    }

    pub async fn serve_unlocked(&self) -> Served {
        self.serve(|coupon| self.redeem(coupon, None)).await
    }

    pub async fn serve_locked(
        &self,
        client: &Client,
        wait: Duration,
        cluster: &LocalCluster,
    ) -> Served {
        let request = async |coupon| {
            let user = coupon / COUPONS_PER_USER;
            let lock = client.mutex(format!("coupon:{user}:{coupon}")).lease(LEASE);
            let guard = lock.try_lock_for(wait).await?;
            self.redeem(coupon, Some(guard.claim())).await?;
            guard.release().await
        };
        let (served, nodes_killed) = tokio::join!(self.serve(&request), self.kill_nodes(cluster));
        Served { nodes_killed, ..served }
    }

    /// Two steps, between which another request could come if nothing kept it out.
    async fn redeem(&self, coupon: i64, claim: Option<Claim>) -> Result<()> {
        if !self.store.is_used(coupon, claim.clone()).await? {
            self.store.redeem(coupon, claim).await?;
        }
        Ok(())
    }

    async fn serve<F: Future<Output = Result<()>>>(&self, request: impl Fn(i64) -> F) -> Served {
        let start = Instant::now();
        // A coupon's requests are neighbours, so they are under way together.
        stream::iter(0..self.requests)
            .map(|number| request(number / REQUESTS_PER_COUPON))
            .buffer_unordered(self.tasks)
            .for_each(async |result| self.record(result))
            .await;
        self.progress.finish_and_clear();
        Served { errors: self.errors.get(), nodes_killed: 0, elapsed: start.elapsed() }
    }

    fn record(&self, result: Result<()>) {
        if let Err(error) = result
            && self.errors.replace(self.errors.get() + 1) == 0
        {
            self.progress.suspend(|| output::note(format!("the first error: {error}")));
        }
        self.progress.inc(1);
        self.answered.update(|answered| answered + 1);
        if self.answered.get() % (self.requests / 3) == 0 {
            self.milestone.notify_one();
        }
    }

    /// Kills one node after a third of the requests, and another after two thirds.
    async fn kill_nodes(&self, cluster: &LocalCluster) -> usize {
        for (thirds, node) in (1..=2).zip(0..) {
            while self.answered.get() < thirds * (self.requests / 3) {
                self.milestone.notified().await;
            }
            cluster.kill(node).await;
            let message = format!("killed the node at {}", cluster.address(node));
            self.progress.suspend(|| output::note(message));
        }
        (0..NODES).filter(|&node| cluster.pid(node).is_none()).count()
    }
}
