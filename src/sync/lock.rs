//! The verbs and the options that every kind of lock has.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::Owner;
use crate::{
    Claim, Client, Error, Guard, Result,
    protocol::terms::{Request, Terms},
    telemetry,
};

/// A lock that can be taken, any number of times. Making one costs no round trip.
///
/// # Cancel safety
///
/// Cancelling any of its futures gives up the place in the queue, and releases on all nodes
/// whatever had been granted.
#[derive(Clone, Debug)]
#[must_use = "nothing is locked until `lock`, `try_lock` or `try_lock_for` is awaited"]
pub struct Lock {
    client: Client,
    request: Arc<Request>,
    pub(super) owner: Option<Owner>,
    /// What was wrong with the arguments that the lock was made with.
    pub(super) flaw: Option<Box<Error>>,
}

impl Lock {
    pub(super) fn new(client: &Client, names: Vec<String>, terms: Terms) -> Self {
        let request = Arc::new(Request { names, terms });
        Self { client: client.clone(), request, owner: None, flaw: None }
    }

    pub(super) fn with(mut self, change: impl FnOnce(&mut Terms)) -> Self {
        change(&mut Arc::make_mut(&mut self.request).terms);
        self
    }

    /// How long the lock stays taken if its holder dies. The default is 30 s, or the cluster's
    /// `max_lease` if that is less.
    pub fn lease(self, lease: Duration) -> Self {
        self.with(|terms| terms.lease = Some(lease))
    }

    /// Lets the lease run out instead of renewing it.
    pub fn no_renewal(self) -> Self {
        self.with(|terms| terms.fixed = true)
    }

    /// Ends the guard's validity after this long, in case it is never dropped.
    pub fn hold_at_most(self, longest: Duration) -> Self {
        self.with(|terms| terms.longest_hold = Some(longest))
    }

    /// Keeps others out for this long after the grant, even if the guard is released or the process
    /// exits. A quick cron job then does not run again on a host whose clock is a little late.
    pub fn hold_at_least(self, shortest: Duration) -> Self {
        self.with(|terms| terms.shortest_hold = shortest)
    }

    /// Waits for the lock, through busy periods and outages.
    pub async fn lock(&self) -> Result<Guard> {
        self.acquire(None).await
    }

    /// Takes the lock if it is free. Otherwise fails with [`Error::Busy`] or [`Error::NoQuorum`].
    pub async fn try_lock(&self) -> Result<Guard> {
        self.acquire(Some(Duration::ZERO)).await
    }

    /// Waits for the lock for up to `wait`, then does as [`try_lock`](Self::try_lock). If nodes are
    /// silent, finding out why can take the configured timeout longer.
    pub async fn try_lock_for(&self, wait: Duration) -> Result<Guard> {
        self.acquire(Some(wait)).await
    }

    /// Waits for the lock, runs `work` under it, and releases it. If the lock is lost, `work` is
    /// dropped and [`Error::Lost`] is returned.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = redfence::testing::LocalCluster::start(3).await?;
    /// # let client = cluster.client().await?;
    /// let token = client.mutex("report").scope(async |claim| claim.token).await?;
    /// assert!(client.mutex("report").try_lock().await?.token() > token);
    /// # Ok(()) }
    /// ```
    pub async fn scope<F: Future>(&self, work: impl FnOnce(Claim) -> F) -> Result<F::Output> {
        let guard = self.lock().await?;
        let done = guard.protect(work(guard.claim())).await?;
        match guard.release().await {
            Err(lost @ Error::Lost(_)) => Err(lost),
            // The work was done under a valid guard, and the lock frees by itself.
            _ => Ok(done),
        }
    }

    async fn acquire(&self, wait: Option<Duration>) -> Result<Guard> {
        if let Some(flaw) = &self.flaw {
            return Err(Error::clone(flaw));
        }
        self.request.check()?;
        let handle = &self.client.handle;
        let waiting = telemetry::Wait::begin(&self.request);
        waiting.end(match &self.owner {
            Some(owner) => Box::pin(owner.enter(handle, &self.request, wait)).await,
            None if self.request.names.len() > 1 => Box::pin(self.acquire_multi(wait)).await,
            None => handle.acquire(&self.request, wait).await,
        })
    }

    /// A task whose time runs out at a turnstile still gets its answer from the nodes.
    async fn acquire_multi(&self, wait: Option<Duration>) -> Result<Guard> {
        let (began, passing) = (Instant::now(), self.client.turnstiles.pass(&self.request.names));
        let _passages = match wait {
            None => passing.await,
            Some(Duration::ZERO) => Vec::new(),
            Some(wait) => timeout(wait, passing).await.unwrap_or_default(),
        };
        let wait = wait.map(|wait| wait.saturating_sub(began.elapsed()));
        self.client.handle.acquire(&self.request, wait).await
    }
}
