//! Simulated processes. Each has its own clock, and all its tasks stand still while it is paused.
//!
//! tokio schedules the tasks and keeps the time. A task is only wrapped, to say whose it is.

use std::{
    cell::{Cell, RefCell},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker, ready},
    time::Duration,
};

use futures::future::{BoxFuture, Either};
use rand::seq::SliceRandom;
use tokio::{
    task::JoinHandle,
    time::{Sleep, sleep},
};

use super::world::{self, World};

/// Time moves only when every task waits, so a process that never does must be stopped. A step is
/// a poll of a task, or a look at the clock.
const STEPS_AT_ONE_TIME: u32 = 100_000;

thread_local! {
    static RUNNING: Cell<Option<ProcessId>> = const { Cell::new(None) };
    /// The tasks that the running one has woken.
    static WOKEN: RefCell<Vec<Arc<Bell>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ProcessId(pub(super) u32);

impl ProcessId {
    /// The nodes, the network and whoever observes them. It is never paused.
    pub(super) const WORLD: Self = Self(0);
}

#[derive(Default)]
pub(super) struct Process {
    /// The share of true time that its clock loses. Timers run on true time, so a clock that
    /// gained would make them late as no real one does.
    pub(super) lag: f64,
    pub(super) paused_until: Duration,
    tasks: u32,
    /// When it last took a step, and how many it took at that time.
    steps: (Duration, u32),
}

impl World {
    pub(super) fn new_process(&mut self, lag: f64) -> ProcessId {
        self.processes.push(Process { lag, ..Process::default() });
        ProcessId(self.processes.len() as u32 - 1)
    }

    pub(super) fn process(&mut self, id: ProcessId) -> &mut Process {
        &mut self.processes[id.0 as usize]
    }

    /// The running process's clock.
    pub(super) fn local_time(&mut self) -> Duration {
        self.step().mul_f64(1.0 - self.process(running()).lag)
    }

    /// Counts a step of the running process, and returns true time.
    fn step(&mut self) -> Duration {
        let (now, steps) = (self.now(), &mut self.process(running()).steps);
        *steps = (now, if steps.0 == now { steps.1 + 1 } else { 1 });
        assert!(steps.1 % STEPS_AT_ONE_TIME != 0, "it is in a busy loop");
        now
    }
}

pub(super) fn running() -> ProcessId {
    RUNNING.get().expect("every task that the library spawns goes through `task::own`")
}

/// Runs `work` by the clock of another process, even a paused one.
pub(super) fn as_process<T>(id: ProcessId, work: impl FnOnce() -> T) -> T {
    let caller = RUNNING.replace(Some(id));
    let result = work();
    RUNNING.set(caller);
    result
}

pub(super) fn spawn<T: Send + 'static>(
    id: ProcessId,
    task: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    tokio::spawn(Task::new(id, Box::pin(task)))
}

/// Gives a task to the running process, if there is a simulation.
pub(crate) fn adopt<F: Future + Send + 'static>(task: F) -> impl Future<Output = F::Output> + Send {
    match RUNNING.get() {
        Some(id) => Either::Left(Task::new(id, Box::pin(task))),
        None => Either::Right(task),
    }
}

struct Task<T> {
    name: (u32, u32),
    future: Option<BoxFuture<'static, T>>,
    waker: Option<Waker>,
    pause: Option<Pin<Box<Sleep>>>,
}

impl<T> Task<T> {
    fn new(id: ProcessId, future: BoxFuture<'static, T>) -> Self {
        let number = world::with(|world| {
            world.process(id).tasks += 1;
            world.process(id).tasks
        });
        Self { name: (id.0, number), future: Some(future), waker: None, pause: None }
    }

    /// Is ready while the process is not paused.
    fn poll_unpaused(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            let id = ProcessId(self.name.0);
            let paused_for = world::with(|w| w.process(id).paused_until.saturating_sub(w.now()));
            if paused_for.is_zero() {
                return Poll::Ready(());
            }
            ready!(self.pause.insert(Box::pin(sleep(paused_for))).as_mut().poll(cx));
        }
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        ready!(self.poll_unpaused(cx));
        let Self { name, future, waker, .. } = &mut *self;
        let bell = || Arc::new(Bell { name: *name, task: cx.waker().clone() }).into();
        let mut cx = Context::from_waker(waker.get_or_insert_with(bell));
        let poll = AssertUnwindSafe(|| {
            world::with(World::step);
            future.as_mut().expect("there until dropped").as_mut().poll(&mut cx)
        });
        take_turn(ProcessId(name.0), || catch_unwind(poll)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            world::fail(format!("process {} panicked: {text}", name.0));
            resume_unwind(panic)
        })
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        take_turn(ProcessId(self.name.0), || self.future = None);
    }
}

/// Runs `work`, and then wakes the tasks that it woke in an order drawn from the seed. tokio's
/// `watch` would wake them in one drawn from a generator that only unstable builds can seed.
fn take_turn<T>(id: ProcessId, work: impl FnOnce() -> T) -> T {
    let result = as_process(id, work);
    WOKEN.with_borrow_mut(|woken| {
        if woken.len() > 1 {
            woken.sort_unstable_by_key(|bell| bell.name);
            woken.dedup_by_key(|bell| bell.name);
            world::if_any(|world| woken.shuffle(&mut world.rng));
        }
        woken.drain(..).for_each(|bell| bell.task.wake_by_ref());
    });
    result
}

struct Bell {
    name: (u32, u32),
    task: Waker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        match RUNNING.get() {
            Some(_) => WOKEN.with_borrow_mut(|woken| woken.push(self)),
            None => self.task.wake_by_ref(),
        }
    }
}
