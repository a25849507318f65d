//! A holder, and a stream of rivals that check what they are granted.

use std::{
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Instant, SystemTime, UNIX_EPOCH},
};

use redfence::{Client, Config, Error, Guard, Token};
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{LONG, renewal};
use crate::support::{PATIENCE, connect, eventually, ms, secs, soon};

/// How the holder keeps a lock.
#[derive(Clone, Copy, PartialEq)]
pub enum Holding {
    /// A short lease, which survives only as long as renewals reach a quorum.
    Renewed,
    /// A lease that its holder never touches again, so only copying brings it to another node.
    Fixed,
}

impl Holding {
    pub fn name(self) -> &'static str {
        match self {
            Self::Renewed => "renewed",
            Self::Fixed => "fixed",
        }
    }
}

/// What a rival does, over and over.
#[derive(Clone, Copy)]
enum Job {
    /// Tries the holder's locks.
    Intrude,
    /// Takes turns with the other rival.
    Contend,
    /// Takes a name that nobody else wants, without waiting.
    TakeFree,
}

#[derive(Default)]
struct Ledger {
    guards: Vec<Guard>,
    /// The rounds that each job has ended, and how many of them ended without a failure.
    tried: [AtomicU64; 3],
    passed: [AtomicU64; 3],
    /// Between two rounds of a job, unless the test is waiting for them.
    pause_ms: AtomicU64,
    hurry: Notify,
    takeovers: AtomicU64,
    names: AtomicU64,
    last_turn: Mutex<(Weak<Guard>, Token)>,
    violations: Mutex<Vec<String>>,
    failures: Mutex<Vec<Error>>,
}

pub struct Traffic {
    pub holder: Client,
    pub rival: Client,
    holdings: Vec<Holding>,
    ledger: Arc<Ledger>,
    _jobs: JoinSet<()>,
}

impl Traffic {
    /// A holder of both kinds of lock, and rivals, on a cluster whose `max_lease` is [`LONG`].
    pub async fn start(config: Config) -> Self {
        Self::between(config.clone(), config, &[Holding::Renewed, Holding::Fixed]).await
    }

    pub async fn between(holder: Config, rivals: Config, holdings: &[Holding]) -> Self {
        let holder = connect(holder).await;
        let max_lease = ms(holder.admin().status().await.unwrap().max_lease_ms.unwrap());
        let mut guards = Vec::new();
        for &holding in holdings {
            let lock = holder.mutex(holding.name());
            let lock = match holding {
                Holding::Renewed => lock.lease(max_lease.min(secs(6))),
                Holding::Fixed => lock.lease(LONG).no_renewal(),
            };
            guards.push(soon(lock.lock()).await.unwrap());
        }

        let ledger = Arc::new(Ledger { guards, pause_ms: 20.into(), ..Ledger::default() });
        let (rival, other) = (connect(rivals.clone()).await, connect(rivals).await);
        let mut jobs = JoinSet::new();
        jobs.spawn(ledger.clone().work(Job::Intrude, rival.clone()));
        jobs.spawn(ledger.clone().work(Job::Contend, rival.clone()));
        jobs.spawn(ledger.clone().work(Job::Contend, other.clone()));
        jobs.spawn(ledger.clone().work(Job::TakeFree, other));
        Self { holder, rival, holdings: holdings.to_vec(), ledger, _jobs: jobs }
    }

    /// For a test that runs many of these.
    pub fn slow_down(&self) {
        self.ledger.pause_ms.store(200, Relaxed);
    }

    pub fn guard(&self, holding: Holding) -> &Guard {
        &self.ledger.guards[self.holdings.iter().position(|&h| h == holding).unwrap()]
    }

    /// Waits until a rival has made a whole attempt on the holder's locks, however that ends.
    pub async fn is_challenged(&self) {
        self.ledger.advance(&self.ledger.tried[..1]).await;
    }

    /// Waits until every job has had a whole round without a failure.
    pub async fn goes_on(&self) {
        self.ledger.advance(&self.ledger.passed).await;
    }

    /// Waits until the holder has renewed its lease.
    pub async fn is_renewed(&self) {
        renewal(self.guard(Holding::Renewed)).await;
    }

    /// The holder has kept its locks, and no acquisition has failed.
    pub async fn assert_undisturbed(&self) {
        self.assert_kept().await;
        let failures = self.ledger.failures.lock().unwrap();
        assert!(failures.is_empty(), "{} failures, first: {}", failures.len(), failures[0]);
    }

    /// The holder has kept its locks, and locking works.
    pub async fn assert_kept(&self) {
        self.goes_on().await;
        for guard in &self.ledger.guards {
            assert!(guard.is_held(), "{}: {}", guard.fence_name(), guard.lost().await);
        }
    }

    /// A rival gets the holder's lock, after the guard's end and with a higher token.
    pub async fn assert_taken_over(&self) {
        eventually(async || self.ledger.takeovers.load(Relaxed) > 0).await;
        self.goes_on().await;
    }
}

impl Ledger {
    async fn work(self: Arc<Self>, job: Job, client: Client) {
        loop {
            let began = Instant::now();
            let round = match job {
                Job::Intrude => self.intrude(&client).await,
                Job::Contend => self.contend(&client).await,
                Job::TakeFree => self.take_free(&client).await,
            };
            self.tried[job as usize].fetch_add(1, Relaxed);
            self.passed[job as usize].fetch_add(round.is_ok().into(), Relaxed);
            self.failures.lock().unwrap().extend(round.err());
            // On a busy machine, this leaves time for what is being tested.
            let pause = ms(self.pause_ms.load(Relaxed)) + (3 * began.elapsed()).min(ms(500));
            let _ = timeout(pause, self.hurry.notified()).await;
        }
    }

    async fn intrude(&self, client: &Client) -> Result<(), Error> {
        for held in &self.guards {
            match client.mutex(held.fence_name()).try_lock().await {
                Ok(guard) => {
                    self.check_succession(held.is_held(), held.token(), &guard);
                    self.takeovers.fetch_add(1, Relaxed);
                }
                Err(Error::Busy { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn contend(&self, client: &Client) -> Result<(), Error> {
        let guard = Arc::new(client.mutex("contended").try_lock_for(PATIENCE).await?);
        if guard.is_held() {
            let turn = (Arc::downgrade(&guard), guard.token());
            let (last, token) = std::mem::replace(&mut *self.last_turn.lock().unwrap(), turn);
            self.check_succession(last.upgrade().is_some_and(|g| g.is_held()), token, &guard);
            sleep(ms(5)).await;
        }
        Ok(())
    }

    async fn take_free(&self, client: &Client) -> Result<(), Error> {
        let name = format!("free:{}", self.names.fetch_add(1, Relaxed));
        let guard = client.mutex(&name).try_lock().await?;
        self.check_succession(false, Token::default(), &guard);
        guard.release().await
    }

    fn check_succession(&self, is_still_held: bool, earlier: Token, guard: &Guard) {
        let (name, token) = (guard.fence_name(), guard.token());
        let future = (SystemTime::now() + secs(1)).duration_since(UNIX_EPOCH).unwrap();
        let violation = if is_still_held {
            format!("{name} has two holders")
        } else if token <= earlier {
            format!("{name} has token {token} after {earlier}")
        } else if i64::from(token) > future.as_micros() as i64 {
            format!("{name} has token {token}, which is in the future")
        } else {
            return;
        };
        self.violations.lock().unwrap().push(violation);
    }

    /// Waits until each counter shows a round that began after this call.
    async fn advance(&self, counters: &[AtomicU64]) {
        let read = || counters.iter().map(|counter| counter.load(Relaxed));
        let before: Vec<_> = read().collect();
        eventually(async || {
            self.hurry.notify_waiters();
            let has_advanced = read().zip(&before).all(|(now, before)| now >= before + 2);
            assert_eq!(*self.violations.lock().unwrap(), [""; 0]);
            has_advanced
        })
        .await;
    }
}
