//! What the clients do, and recording what they see.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::{
    process::{self, ProcessId},
    world::{self, one_in, pick, up_to},
};
use crate::{
    Client, Error, Guard, Lock, Owner, Result,
    chaos::history::{Event, GuardId, Kind, Time},
};

const PERMITS: usize = 2;

/// One way to use one lock.
#[derive(Clone, Copy, Debug)]
pub(super) struct Usage {
    pub(super) kind: Kind,
    /// All kinds that can share names do. For a striped lock this is the key.
    pub(super) name: &'static str,
    /// `None` stands for `max_lease`.
    pub(super) lease: Option<Duration>,
    pub(super) term: Term,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Term {
    Renewed,
    Fixed,
    AtMost(Duration),
    AtLeast(Duration),
}

impl Usage {
    /// A mutex that is renewed.
    pub(super) const PLAIN: Self =
        Self { kind: Kind::Mutex, name: "a", lease: None, term: Term::Renewed };

    /// One that every `max_lease` from `longest` up allows.
    pub(super) fn random(longest: Duration) -> Self {
        use Kind::*;
        let semaphore = Semaphore { permits: PERMITS };
        let kinds =
            [Mutex, Mutex, FairMutex, Read, Write, semaphore, Multi, Striped, Reentrant, Election];
        let some = longest / 4 + up_to(longest * 3 / 4);
        let unusual = pick([Term::Fixed, Term::Fixed, Term::AtMost(some), Term::AtLeast(some / 4)]);
        Self {
            kind: pick(kinds),
            name: pick(["a", "a", "a", "b"]),
            lease: pick([None, Some(longest), Some(longest / 2)]),
            term: pick([Term::Renewed, Term::Renewed, unusual]),
        }
    }

    fn lock(&self, client: &Client, owner: &Owner) -> Lock {
        let name = self.name;
        let lock = match self.kind {
            Kind::Mutex => client.mutex(name),
            Kind::FairMutex | Kind::Election => client.fair_mutex(name),
            Kind::Read => client.rw_lock(name).read(),
            Kind::Write => client.rw_lock(name).write(),
            Kind::Semaphore { permits } => client.semaphore("pool", permits),
            Kind::Multi => client.multi(["a", "b"]),
            Kind::Striped => client.striped("keys").stripes(2).get(name),
            Kind::Reentrant => client.reentrant(name, owner),
        };
        let lock = self.lease.into_iter().fold(lock, Lock::lease);
        match self.term {
            Term::Renewed => lock,
            Term::Fixed => lock.no_renewal(),
            Term::AtMost(longest) => lock.hold_at_most(longest),
            Term::AtLeast(shortest) => lock.hold_at_least(shortest),
        }
    }

    /// Asks for the lock. The call is cancelled after `wait` if `cancels`, and else limited to it.
    pub(super) async fn take(
        &self,
        client: &Client,
        wait: Duration,
        cancels: bool,
    ) -> Result<Held> {
        let (asked, owner) = (world::now().into(), Owner::new());
        let (lock, busy) = (self.lock(client, &owner), |_| Error::Busy { name: self.name.into() });
        let guard = if self.kind == Kind::Election {
            let election = client.election(self.name);
            let election = self.lease.into_iter().fold(election, crate::Election::lease);
            timeout(wait, election.campaign("me")).await.map_err(busy)??
        } else if cancels {
            timeout(wait, lock.lock()).await.map_err(busy)??
        } else {
            lock.try_lock_for(wait).await?
        };
        let held = Held::new(guard, self.kind, asked);
        if self.kind == Kind::Reentrant {
            match lock.try_lock().await {
                Ok(again) => assert_eq!(again.token(), held.guard.token()),
                Err(error) => assert!(!held.guard.is_held(), "cannot enter again: {error}"),
            }
        }
        Ok(held)
    }
}

/// A guard whose life is being recorded.
pub(super) struct Held {
    id: GuardId,
    guard: Guard,
}

impl Held {
    fn new(guard: Guard, kind: Kind, asked: Time) -> Self {
        let serial = world::with(|world| world.recorded()) as u32;
        let id = GuardId { client: process::running().0, serial };
        let (claim, until) = (guard.claim(), valid_until(id, &guard).into());
        world::record(Event::Granted { guard: id, kind, claim, asked, until });
        Self { id, guard }
    }

    /// Keeps the guard for `span`, unless it is lost.
    pub(super) async fn keep(self, span: Duration) -> Option<Self> {
        let (id, guard) = (self.id, Arc::new(self.guard));
        // The observer sees the guard even while its process is paused or dead. It has a task of
        // its own, so that its timer cannot stand in for one that `lost` fails to set.
        let observed = Arc::downgrade(&guard);
        process::spawn(ProcessId::WORLD, async move {
            while let Some(left) = observed.upgrade().and_then(|guard| observe(id, &guard)) {
                sleep(left).await;
            }
        });
        if timeout(span, guard.lost()).await.is_ok() {
            world::record(Event::Lost { guard: id });
            assert!(!guard.is_held(), "a guard that was reported lost is held");
            return None;
        }
        observe(id, &guard);
        Some(Self { id, guard: Arc::into_inner(guard)? })
    }

    pub(super) fn into_guard(self) -> Guard {
        world::record(Event::Released { guard: self.id });
        self.guard
    }
}

/// When the guard stops being valid, in true time.
fn valid_until(id: GuardId, guard: &Guard) -> Duration {
    let holder = ProcessId(id.client);
    let left = process::as_process(holder, || guard.remaining());
    world::with(|world| world.now() + left.div_f64(1.0 - world.process(holder).lag))
}

/// Records that the guard is valid, and returns for how long, if it is.
fn observe(id: GuardId, guard: &Guard) -> Option<Duration> {
    let until = valid_until(id, guard);
    let left = Some(until - world::now()).filter(|left| !left.is_zero())?;
    world::record(Event::Renewed { guard: id, until: until.into() });
    Some(left)
}

/// Takes locks until `end`. Spans of holding and waiting are in proportion to `lease`.
pub(super) async fn work(client: Client, usages: Vec<Usage>, lease: Duration, end: Duration) {
    loop {
        sleep(Duration::from_millis(1) + up_to(lease / pick([1, 4]))).await;
        let Some(usage) = world::any(&usages).filter(|_| world::now() < end) else { return };
        if one_in(5) {
            // Tasks that wait together and hold briefly hand the lock to each other.
            let holds = [0, 1, 1].map(Duration::from_millis);
            join_all(holds.map(|hold| visit(&client, usage, lease, hold))).await;
        } else {
            let (wait, hold) = (up_to(lease * pick([0, 1, 2])), up_to(lease * pick([1, 1, 4, 16])));
            visit(&client, usage, wait, hold / 8).await;
        }
    }
}

async fn visit(client: &Client, usage: Usage, wait: Duration, hold: Duration) -> Option<()> {
    let mut held =
        usage.take(client, wait, one_in(3)).await.map_err(denied).ok()?.keep(hold).await?;
    if usage.kind == Kind::Write && one_in(2) && held.guard.downgrade().is_ok() {
        world::record(Event::Downgraded { guard: held.id });
        held = held.keep(hold).await?;
    }
    let guard = held.into_guard();
    if one_in(2) {
        guard.release().await.ok()?;
    }
    Some(())
}

fn denied(error: Error) {
    let client = process::running().0;
    match error {
        Error::Busy { .. } => world::record(Event::Denied { client, busy: true }),
        Error::NoQuorum { .. } | Error::NotInitialised | Error::Shutdown => {
            world::record(Event::Denied { client, busy: false });
        }
        error => world::fail(format!("client {client} was told: {error}")),
    }
}
