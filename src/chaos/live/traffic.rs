//! What each client does: every kind of lock, by every verb, with a fenced transfer under it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use rand::{RngExt, rngs::StdRng};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{MAX_LEASE, Result, bank::Bank, holder::Holder, recorder::Recorder, schedule::dice};
use crate::{
    Access, Client, Error, Guard, Lock, Owner,
    chaos::history::{Event, GuardId, Kind},
};

const ACCOUNTS: u32 = 4096;
/// Multi-locks keep to the first accounts, so that they meet each other.
const MULTI_ACCOUNTS: u32 = 32;
const PERMITS: usize = 3;
/// Tasks begin their rounds on a common beat, so that their requests share batches. That leaves
/// most of the processor to the faults, and to other runs.
const BEAT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
enum Job {
    /// One of many names, seldom contended.
    Account,
    /// One name for everybody, which the tasks of a client pass among themselves.
    Hot,
    /// Held across renewals and faults, while others wait. This is where two holders would meet.
    Long(u8),
    Fair,
    Read,
    Write,
    Permit,
    Multi,
    Stripe,
    Reentrant,
    Leader,
}

/// Each job, how many tasks do it, and how many beats a round takes.
const TASKS: [(Job, usize, u32); 13] = [
    // Many slow tasks keep their pace where a round trip is slow, which a few fast ones cannot.
    (Job::Account, 64, 4),
    (Job::Stripe, 2, 2),
    (Job::Multi, 2, 2),
    (Job::Hot, 4, 4),
    (Job::Read, 2, 4),
    (Job::Permit, 2, 4),
    (Job::Fair, 1, 4),
    (Job::Reentrant, 1, 4),
    (Job::Write, 1, 8),
    (Job::Leader, 1, 8),
    (Job::Long(0), 1, 1),
    (Job::Long(1), 1, 1),
    (Job::Long(2), 1, 1),
];

impl Job {
    fn kind(self) -> Kind {
        match self {
            Self::Account | Self::Hot | Self::Long(_) => Kind::Mutex,
            Self::Fair => Kind::FairMutex,
            Self::Read => Kind::Read,
            Self::Write => Kind::Write,
            Self::Permit => Kind::Semaphore { permits: PERMITS },
            Self::Multi => Kind::Multi,
            Self::Stripe => Kind::Striped,
            Self::Reentrant => Kind::Reentrant,
            Self::Leader => Kind::Election,
        }
    }

    /// How long to keep the lock, between reading and writing.
    fn hold(self, dice: &mut StdRng) -> Duration {
        let longest_ms = match self {
            Self::Long(_) | Self::Leader => 1500,
            Self::Account | Self::Hot | Self::Multi | Self::Stripe => return Duration::ZERO,
            _ if dice.random_ratio(1, 40) => 600,
            Self::Read | Self::Permit => 80,
            Self::Fair | Self::Write | Self::Reentrant => 20,
        };
        millis(dice, longest_ms)
    }
}

fn millis(dice: &mut StdRng, longest: u64) -> Duration {
    Duration::from_millis(dice.random_range(1..=longest))
}

pub(super) struct Traffic {
    number: u32,
    client: Client,
    recorder: Recorder,
    finishing: watch::Receiver<bool>,
    serials: AtomicU32,
    began: Instant,
}

impl Traffic {
    pub fn new(
        number: u32,
        client: Client,
        recorder: Recorder,
        finishing: watch::Receiver<bool>,
    ) -> Self {
        let (serials, began) = (AtomicU32::new(0), Instant::now());
        Self { number, client, recorder, finishing, serials, began }
    }

    /// Returns when it was asked to finish, and each task has had one more lock since.
    pub async fn run(self, seed: u64, bank: Bank) -> Result {
        let (traffic, mut tasks) = (Arc::new(self), JoinSet::new());
        let jobs = TASKS.into_iter().flat_map(|(job, tasks, beats)| vec![(job, beats); tasks]);
        for (index, (job, beats)) in (0..).zip(jobs) {
            let dice = dice([seed, 1, traffic.number.into(), index]);
            let task =
                Task { traffic: traffic.clone(), bank: bank.clone(), job, dice, last: false };
            tasks.spawn(task.run(BEAT * beats));
        }
        while let Some(ended) = tasks.join_next().await {
            ended??;
        }
        Ok(())
    }
}

struct Task {
    traffic: Arc<Traffic>,
    bank: Bank,
    job: Job,
    dice: StdRng,
    /// Whether this round is the proof of progress, which waits for as long as it takes.
    last: bool,
}

impl Task {
    async fn run(mut self, period: Duration) -> Result {
        let mut due = self.traffic.began;
        loop {
            self.last = *self.traffic.finishing.borrow();
            let granted = self.round().await?;
            if granted && self.last {
                return Ok(());
            }
            // Rounds that an outage took are made up for, two at a time.
            due += if granted { period } else { Duration::ZERO };
            if !granted || due > Instant::now() || self.dice.random() {
                let beats = self.traffic.began.elapsed().div_duration_f64(BEAT) as u32;
                sleep_until(due.max(self.traffic.began + BEAT * (beats + 1))).await;
            }
        }
    }

    /// Returns whether it had a valid guard.
    async fn round(&mut self) -> Result<bool> {
        let traffic = self.traffic.clone();
        let (client, recorder) = (traffic.number, &traffic.recorder);
        let asked = recorder.now();
        let guard = match self.acquire().await {
            Ok(Some(guard)) => guard,
            Ok(None) | Err(Error::Lost(_)) => return Ok(false),
            Err(error @ (Error::Busy { .. } | Error::NoQuorum { .. } | Error::NotInitialised)) => {
                recorder
                    .record(Event::Denied { client, busy: matches!(error, Error::Busy { .. }) });
                return Ok(false);
            }
            Err(error) => {
                recorder.fail(format_args!("client {client} could not lock: {error}"));
                return Err(error.into());
            }
        };
        let id = GuardId { client, serial: traffic.serials.fetch_add(1, Ordering::Relaxed) };
        let mut holder = Holder::new(id, self.job.kind(), guard, asked, recorder);
        if !self.transact(&mut holder).await? {
            recorder.record(Event::Fenced { guard: id });
        }
        if self.job == Job::Write && self.dice.random() && holder.downgrade().is_ok() {
            holder.during(sleep(Job::Read.hold(&mut self.dice))).await;
        }

        let valid = holder.arrived_valid;
        let guard = holder.end();
        if self.dice.random() {
            match guard.release().await {
                Ok(()) | Err(Error::Lost(_) | Error::NoQuorum { .. }) => {}
                Err(error) => recorder.fail(format_args!("{id} could not be released: {error}")),
            }
        }
        Ok(valid)
    }

    /// Reads, waits and writes. Returns whether the fence let it.
    async fn transact(&mut self, holder: &mut Holder<'_>) -> Result<bool> {
        let claim = holder.claim();
        let Some(read) = holder.during(self.bank.read(&claim)).await? else { return Ok(false) };
        let hold = self.job.hold(&mut self.dice);
        if !hold.is_zero() && !*self.traffic.finishing.borrow() {
            holder.during(sleep(hold)).await;
        }
        if claim.access == Access::Shared {
            return Ok(true);
        }
        let transfer = self.bank.transfer(&claim, read, self.dice.random_range(-100..=100));
        let Some(written) = holder.during(transfer).await? else { return Ok(false) };
        for account in written {
            let (guard, version) = (holder.id, account.version);
            self.traffic.recorder.record(Event::Wrote { guard, account: account.name, version });
        }
        Ok(true)
    }

    /// `None` if the wait was cancelled.
    async fn acquire(&mut self) -> crate::Result<Option<Guard>> {
        let client = self.traffic.client.clone();
        let dice = &mut self.dice;
        let lease = MAX_LEASE.mul_f64(dice.random_range(2..=4) as f64 / 4.0);
        let accounts = if self.job == Job::Multi { MULTI_ACCOUNTS } else { ACCOUNTS };
        let mut account = || format!("account:{}", dice.random_range(0..accounts));
        let lock = match self.job {
            Job::Account => client.mutex(account()),
            Job::Multi => client.multi([account(), account(), account()]),
            Job::Stripe => client.striped("stock").get(account()),
            Job::Long(name) => client.mutex(format!("long:{name}")),
            Job::Fair => client.fair_mutex("fair"),
            Job::Write => client.rw_lock("prices").write(),
            Job::Permit => client.semaphore("pool", PERMITS),
            Job::Reentrant => client.reentrant("reentrant", &Owner::new()),
            // Only tasks that ask on the same terms pass a lock on, or share a lease.
            Job::Hot => return self.take(&client.mutex("hot")).await,
            Job::Read => return self.take(&client.rw_lock("prices").read()).await,
            Job::Leader => {
                let election = client.election("leader").lease(lease);
                return election.campaign(&self.traffic.number.to_string()).await.map(Some);
            }
        };
        let lock = match self.dice.random_range(0..20) {
            0 => lock.lease(lease).no_renewal(),
            1 => lock.lease(lease).hold_at_most(lease + millis(&mut self.dice, 500)),
            2 => lock.lease(lease).hold_at_least(millis(&mut self.dice, 50)),
            _ => lock.lease(lease),
        };
        match self.take(&lock).await? {
            // The outer guard goes at once. The inner one must keep the lock.
            Some(_outer) if self.job == Job::Reentrant => lock.lock().await.map(Some),
            guard => Ok(guard),
        }
    }

    async fn take(&mut self, lock: &Lock) -> crate::Result<Option<Guard>> {
        let wait = millis(&mut self.dice, 200);
        match if self.last { 0 } else { self.dice.random_range(0..8) } {
            0..2 => lock.lock().await.map(Some),
            2 => lock.try_lock().await.map(Some),
            3 => timeout(wait / 4, lock.lock()).await.ok().transpose(),
            _ => lock.try_lock_for(wait).await.map(Some),
        }
    }
}
