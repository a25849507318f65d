//! `redfence bench`

use std::{
    cell::RefCell,
    fmt::Write,
    rc::Rc,
    time::{Duration, Instant},
};

use clap::value_parser;
use hdrhistogram::Histogram;
use redfence::{Client, Error};
use serde::Serialize;
use tokio::task::LocalSet;

use super::{
    exit::Result,
    output, parse,
    session::{Session, until_interrupted, with_client},
};

/// A contended lock that takes longer than this counts as an error.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Measure lock-and-release cycles on the configured nodes
#[derive(clap::Args)]
pub struct Args {
    /// How many cycles are under way at once
    #[arg(long, value_name = "N", default_value_t = 256)]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    tasks: u32,

    /// Contend for this many names [default: a fresh name for each cycle]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    names: Option<u64>,

    /// How long to measure
    #[arg(long, value_name = "D", default_value = "5s", value_parser = parse::duration)]
    duration: Duration,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self, session: &Session) -> Result {
        let measure = async |client: &Client| until_interrupted(self.measure(client)).await;
        let report = with_client(session.config()?, measure).await?;
        if self.json { Ok(output::json(&report)?) } else { report.print() }
    }

    async fn measure(&self, client: &Client) -> Result<Report> {
        let fresh = format!("redfence:bench:{:08x}:", rand::random::<u32>());
        // A cluster that cannot lock at all is an error, not a result.
        client.mutex(fresh.as_str()).try_lock().await?.release().await?;

        let start = Instant::now();
        let bench = Rc::new(Bench {
            client: client.clone(),
            // Several processes with the same --names contend with each other.
            prefix: if self.names.is_some() { "redfence:bench:".into() } else { fresh },
            names: self.names,
            end: start + self.duration,
            tally: RefCell::new(Tally::new()),
        });
        let tasks = LocalSet::new();
        for _ in 0..self.tasks {
            tasks.spawn_local(Rc::clone(&bench).work());
        }
        tasks.await;
        Ok(Report::new(self, &bench.tally.borrow(), start.elapsed()))
    }
}

/// What the tasks share. They are on one thread, so counting costs no synchronisation.
struct Bench {
    client: Client,
    prefix: String,
    names: Option<u64>,
    end: Instant,
    tally: RefCell<Tally>,
}

impl Bench {
    async fn work(self: Rc<Self>) {
        let mut start = Instant::now();
        while start < self.end {
            let number = self.tally.borrow_mut().begin();
            let number = self.names.map_or(number, |names| number % names);
            let mut name = String::with_capacity(self.prefix.len() + 20);
            let _ = write!(name, "{}{number}", self.prefix);
            match self.cycle(name).await {
                Ok(acquired) => {
                    let released = Instant::now();
                    self.tally.borrow_mut().record(acquired - start, released - start);
                    start = released;
                }
                Err(error) => {
                    self.tally.borrow_mut().fail(&error);
                    // An error can be immediate, and the client needs the thread to reconnect.
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    start = Instant::now();
                }
            }
        }
    }

    /// Returns when the lock was acquired.
    async fn cycle(&self, name: String) -> Result<Instant, Error> {
        let lock = self.client.mutex(name);
        let guard = match self.names {
            Some(_) => lock.try_lock_for(LONGEST_WAIT).await?,
            None => lock.try_lock().await?,
        };
        let acquired = Instant::now();
        guard.release().await.map(|()| acquired)
    }
}

struct Tally {
    begun: u64,
    errors: u64,
    acquire_us: Histogram<u64>,
    cycle_us: Histogram<u64>,
}

impl Tally {
    fn new() -> Self {
        let histogram = || Histogram::new_with_max(3_600_000_000, 3).expect("the bounds are valid");
        Self { begun: 0, errors: 0, acquire_us: histogram(), cycle_us: histogram() }
    }

    fn begin(&mut self) -> u64 {
        self.begun += 1;
        self.begun
    }

    fn record(&mut self, acquire: Duration, cycle: Duration) {
        self.acquire_us.saturating_record(acquire.as_micros() as u64);
        self.cycle_us.saturating_record(cycle.as_micros() as u64);
    }

    fn fail(&mut self, error: &Error) {
        if self.errors == 0 {
            output::note(format!("the first error: {error}"));
        }
        self.errors += 1;
    }
}

#[derive(Serialize)]
struct Report {
    tasks: u32,
    names: Option<u64>,
    seconds: f64,
    cycles: u64,
    cycles_per_second: f64,
    errors: u64,
    acquire_us: Percentiles,
    cycle_us: Percentiles,
}

impl Report {
    fn new(args: &Args, tally: &Tally, elapsed: Duration) -> Self {
        let (cycles, seconds) = (tally.cycle_us.len(), elapsed.as_secs_f64());
        Self {
            tasks: args.tasks,
            names: args.names,
            seconds,
            cycles,
            cycles_per_second: cycles as f64 / seconds,
            errors: tally.errors,
            acquire_us: Percentiles::of(&tally.acquire_us),
            cycle_us: Percentiles::of(&tally.cycle_us),
        }
    }

    fn print(&self) -> Result {
        let Self { tasks, seconds, cycles, cycles_per_second, errors, .. } = self;
        output::line(format!(
            "{cycles_per_second:.0} cycles a second: \
             {cycles} cycles by {tasks} tasks in {seconds:.1}s, with {errors} errors"
        ))?;
        Ok(output::table([
            ["", "p50", "p90", "p99", "p99.9", "max"].map(String::from),
            self.acquire_us.row("acquire"),
            self.cycle_us.row("cycle"),
        ])?)
    }
}

#[derive(Serialize)]
struct Percentiles {
    p50: u64,
    p90: u64,
    p99: u64,
    p999: u64,
    max: u64,
}

impl Percentiles {
    fn of(histogram: &Histogram<u64>) -> Self {
        let [p50, p90, p99, p999, max] =
            [0.5, 0.9, 0.99, 0.999, 1.0].map(|quantile| histogram.value_at_quantile(quantile));
        Self { p50, p90, p99, p999, max }
    }

    fn row(&self, label: &str) -> [String; 6] {
        let cell = |micros| output::duration(Duration::from_micros(micros));
        [
            label.into(),
            cell(self.p50),
            cell(self.p90),
            cell(self.p99),
            cell(self.p999),
            cell(self.max),
        ]
    }
}
