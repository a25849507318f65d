//! Running one load in processes of its own, against any kind of lock.
//!
//! The benchmark starts itself again for each client process. A worker connects, says so, waits
//! for the word to start, and prints what it measured.

use std::{
    error::Error,
    fmt::Write as _,
    io::{BufRead, BufReader, Write as _},
    process::{Command, Stdio},
    time::{Duration, Instant, SystemTime},
};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

const WORKER: &str = "SPEED_WORKER";

/// A way to take and release locks.
pub trait Locker: Clone + Send + 'static {
    type Guard: Send;

    fn lock(&mut self, name: &str) -> impl Future<Output = Outcome<Self::Guard>> + Send;
    fn unlock(&mut self, guard: Self::Guard) -> impl Future<Output = Outcome<()>> + Send;
}

/// What the tasks do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Load {
    pub processes: usize,
    /// In each process.
    pub tasks: usize,
    /// How many names all tasks share. `None` takes a fresh name for each cycle.
    pub names: Option<u64>,
    pub name_prefix: String,
    /// How long a lock is kept.
    pub hold: Duration,
    /// A task yields up to this many times while it holds, so that the tasks fall out of step.
    pub ragged: u64,
    /// Between a release and the next request.
    pub pause: Duration,
    pub duration: Duration,
    pub multi_thread: bool,
    /// Whether to keep the times of every hold.
    pub trace: bool,
}

impl Load {
    pub fn of(tasks: usize) -> Self {
        Self {
            processes: 1,
            tasks,
            names: None,
            name_prefix: "bench:order:".into(),
            hold: Duration::ZERO,
            ragged: 0,
            pause: Duration::ZERO,
            duration: Duration::from_secs(1),
            multi_thread: false,
            trace: false,
        }
    }
}

/// What the tasks did.
#[derive(Default, Serialize, Deserialize)]
pub struct Measured {
    /// For each task, how many cycles it made.
    pub cycles: Vec<u64>,
    pub errors: u64,
    /// Microseconds to get the lock, and how often.
    waits: Vec<(u64, u64)>,
    /// When each hold began and ended, if traced.
    pub holds: Vec<(SystemTime, SystemTime)>,
    pub seconds: f64,
}

impl Measured {
    pub fn total(&self) -> u64 {
        self.cycles.iter().sum()
    }

    pub fn rate(&self) -> f64 {
        self.total() as f64 / self.seconds
    }

    /// In milliseconds.
    pub fn wait(&self, quantile: f64) -> f64 {
        let mut all = histogram();
        self.waits.iter().for_each(|&(micros, count)| all.saturating_record_n(micros, count));
        all.value_at_quantile(quantile) as f64 / 1000.0
    }

    /// Jain's index over the tasks: 1 if all made equally many cycles.
    pub fn fairness(&self) -> f64 {
        let squares: f64 = self.cycles.iter().map(|&n| (n as f64).powi(2)).sum();
        (self.total() as f64).powi(2) / (squares * self.cycles.len() as f64)
    }

    fn add(mut self, other: Self) -> Self {
        self.cycles.extend(other.cycles);
        self.errors += other.errors;
        self.waits.extend(other.waits);
        self.holds.extend(other.holds);
        self.seconds = self.seconds.max(other.seconds);
        self
    }
}

fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(600_000_000, 2).expect("the bounds are valid")
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Runs `load` in workers that are told to use `system`.
pub fn run(system: &impl Serialize, load: &Load) -> Outcome<Measured> {
    let job = serde_json::to_string(&(system, load))?;
    let mut workers = Vec::new();
    for _ in 0..load.processes {
        let mut command = Command::new(std::env::current_exe()?);
        let mut child =
            command.env(WORKER, &job).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(child.stdout.take().ok_or("no stdout")?).lines();
        lines.next().ok_or("a worker did not connect")??;
        workers.push((child, lines));
    }
    for (child, _) in &mut workers {
        writeln!(child.stdin.take().ok_or("no stdin")?)?;
    }
    workers.into_iter().try_fold(Measured::default(), |all, (mut child, mut lines)| {
        let measured = serde_json::from_str(&lines.next().ok_or("a worker failed")??)?;
        child.wait()?;
        Ok(all.add(measured))
    })
}

/// The job, and a runtime for it, if this process is a worker.
pub fn job<S: DeserializeOwned>() -> Outcome<Option<(S, Load, tokio::runtime::Runtime)>> {
    let Ok(job) = std::env::var(WORKER) else { return Ok(None) };
    let (system, load): (S, Load) = serde_json::from_str(&job)?;
    let mut runtime = match load.multi_thread {
        true => tokio::runtime::Builder::new_multi_thread(),
        false => tokio::runtime::Builder::new_current_thread(),
    };
    Ok(Some((system, load, runtime.enable_all().build()?)))
}

/// A worker's part. It takes one locker for each task.
pub async fn work(lockers: Vec<impl Locker>, load: &Load) -> Outcome<()> {
    let mut warm = lockers[0].clone();
    let guard = warm.lock(&format!("warm:{}", std::process::id())).await?;
    warm.unlock(guard).await?;
    println!("connected");
    tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?;

    let began = Instant::now();
    let tasks = lockers.into_iter().zip(0..);
    let tasks: Vec<_> =
        tasks.map(|(l, n)| tokio::spawn(cycle(l, n, load.clone(), began))).collect();
    let mut all = Measured::default();
    for task in tasks {
        all = all.add(task.await?);
    }
    println!("{}", serde_json::to_string(&all)?);
    Ok(())
}

async fn cycle(mut locker: impl Locker, task: u64, load: Load, began: Instant) -> Measured {
    let (mut measured, mut waits, mut cycles) = (Measured::default(), histogram(), 0);
    let mut name = match load.names {
        Some(_) => load.name_prefix.clone(),
        None => format!("{}{}:{task}:", load.name_prefix, std::process::id()),
    };
    let stem = name.len();
    let mut asked = Instant::now();
    while asked - began < load.duration {
        name.truncate(stem);
        let _ = write!(name, "{}", load.names.map_or(cycles, |names| rand::random_range(0..names)));
        match locker.lock(&name).await {
            Ok(guard) => {
                waits.saturating_record(asked.elapsed().as_micros() as u64);
                let granted = load.trace.then(SystemTime::now);
                rest(load.hold, load.ragged).await;
                measured.holds.extend(granted.map(|granted| (granted, SystemTime::now())));
                measured.errors += u64::from(locker.unlock(guard).await.is_err());
                cycles += 1;
            }
            Err(_) => measured.errors += 1,
        }
        rest(load.pause, 0).await;
        asked = Instant::now();
    }
    let waits =
        waits.iter_recorded().map(|v| (v.value_iterated_to(), v.count_at_value())).collect();
    Measured { cycles: vec![cycles], waits, seconds: began.elapsed().as_secs_f64(), ..measured }
}

async fn rest(span: Duration, most_yields: u64) {
    if !span.is_zero() {
        tokio::time::sleep(span).await;
    }
    if most_yields > 0 {
        for _ in 0..rand::random_range(0..=most_yields) {
            tokio::task::yield_now().await;
        }
    }
}
