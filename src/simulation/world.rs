//! Everything that a run consists of, and its one clock and one source of randomness.
//!
//! A run has a thread to itself, so the world is a thread-local that its seams can reach.

use std::{
    cell::RefCell,
    hash::{DefaultHasher, Hasher},
    ops::RangeInclusive,
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::IndexedRandom};
use tokio::{runtime::Builder, time::Instant};

use super::{
    flaws::Flaw,
    network::Network,
    nodes::Node,
    process::{self, Process, ProcessId},
};
use crate::chaos::{
    checker::{self, Violation},
    history::{Event, History, Record},
};

/// Timers have whole milliseconds, and one that rings early by a slow clock is set once more.
const GRACE: Duration = Duration::from_millis(2);

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

/// How to run a seed.
#[derive(Clone, Copy, Default)]
pub(super) struct Options {
    pub(super) flaw: Option<Flaw>,
    /// Whether to keep each node's commands, and to record each change of its entries.
    pub(super) detailed: bool,
}

pub(super) struct World {
    pub(super) options: Options,
    pub(super) rng: Xoshiro256PlusPlus,
    pub(super) nodes: Vec<Node>,
    pub(super) network: Network,
    pub(super) processes: Vec<Process>,
    /// Takes in every command that a node carries out.
    pub(super) digest: DefaultHasher,
    records: Vec<Record>,
    began: Instant,
}

/// What a run came to.
pub(super) struct Outcome {
    pub(super) history: History,
    pub(super) violations: Vec<Violation>,
    pub(super) nodes: Vec<Node>,
    commands: u64,
}

impl Outcome {
    /// A hash of the history, and of when each node carried out which command.
    pub(super) fn digest(&self) -> u64 {
        let mut digest = DefaultHasher::new();
        digest.write_u64(self.commands);
        digest.write(&serde_json::to_vec(self.history.records()).unwrap());
        digest.finish()
    }
}

/// Plays `story` in a new world, and checks what happened.
pub(super) fn simulate(
    seed: u64,
    options: Options,
    story: impl Future<Output = ()> + Send + 'static,
) -> Outcome {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        WORLD.set(Some(World {
            options,
            rng: SeedableRng::seed_from_u64(seed),
            nodes: Vec::new(),
            network: Network::default(),
            processes: vec![Process::default()],
            digest: DefaultHasher::new(),
            records: Vec::new(),
            began: Instant::now(),
        }));
        // A panic is in the history already.
        let _ = process::spawn(ProcessId::WORLD, story).await;
    });
    let World { records, nodes, digest, .. } = WORLD.take().expect("set above");
    drop(runtime);

    let history = History::from_iter(records);
    let violations = checker::check(&history, GRACE);
    Outcome { history, violations, nodes, commands: digest.finish() }
}

/// `work` must not call the library, whose seams would come back here.
pub(super) fn with<T>(work: impl FnOnce(&mut World) -> T) -> T {
    if_any(work).expect("a simulation is running")
}

pub(super) fn if_any<T>(work: impl FnOnce(&mut World) -> T) -> Option<T> {
    WORLD.with_borrow_mut(|world| world.as_mut().map(work))
}

impl World {
    /// True time, since the run began.
    pub(super) fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub(super) fn record(&mut self, event: Event) {
        self.records.push(Record { at: self.now().into(), event });
    }

    /// How many records there are so far.
    pub(super) fn recorded(&self) -> usize {
        self.records.len()
    }

    pub(super) fn millis(&mut self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.rng.random_range(range))
    }
}

pub(super) fn now() -> Duration {
    with(|world| world.now())
}

pub(super) fn record(event: Event) {
    with(|world| world.record(event));
}

/// Records something that no fault excuses.
pub(super) fn fail(what: String) {
    record(Event::Failed { what });
}

pub(super) fn millis(range: RangeInclusive<u64>) -> Duration {
    with(|world| world.millis(range))
}

/// A span from zero to `longest`, in whole milliseconds.
pub(super) fn up_to(longest: Duration) -> Duration {
    millis(0..=longest.as_millis() as u64)
}

pub(super) fn one_in(cases: u32) -> bool {
    with(|world| world.rng.random_ratio(1, cases))
}

pub(super) fn any<T: Clone>(choices: &[T]) -> Option<T> {
    with(|world| choices.choose(&mut world.rng).cloned())
}

pub(super) fn pick<T: Clone, const N: usize>(choices: [T; N]) -> T {
    any(&choices).expect("there is a choice")
}
