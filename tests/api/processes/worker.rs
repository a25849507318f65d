//! The child processes. Each is this test binary, run again with a job in its environment.

use std::{
    env, fs, io,
    path::PathBuf,
    process::{self, Stdio},
    sync::atomic::{AtomicBool, Ordering},
};

use futures::future::join_all;
use redfence::{Access, Client, Config, Guard, Owner};
use serde::{Deserialize, Serialize};
use tokio::{
    process::{Child, Command},
    task::yield_now,
    time::sleep,
};

use super::journal::{Deed, Journal, Task};
use crate::support::*;

const JOB: &str = "TEST_WORKER_JOB";
pub const NAME: &str = "contended";
pub const PERMITS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Mutex,
    Fair,
    ReadWrite,
    Reentrant,
    Semaphore,
    Multi,
    Striped,
    Election,
    /// With a shortest and a longest hold.
    Bounded,
    /// Takes a lock with a short lease, and keeps it.
    Forever,
    /// A new long name each time.
    Fresh,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub kind: Kind,
    pub process: usize,
    pub tasks: usize,
    /// How many times each task takes the lock, unless its process is told to stop first.
    pub turns: usize,
    pub nodes: Vec<String>,
    pub directory: PathBuf,
}

impl Job {
    /// The process stops when its input is closed, so it cannot outlive the test.
    pub fn spawn(&self) -> Child {
        Command::new(env::current_exe().unwrap())
            .args(["--exact", "processes::worker::work", "--ignored", "--nocapture"])
            .env(JOB, serde_json::to_string(self).unwrap())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap()
    }

    pub fn journal(&self) -> PathBuf {
        self.directory.join("journal")
    }

    /// A file that each holder of the mutex reads, and then writes with one more.
    pub fn counter(&self) -> PathBuf {
        self.directory.join("counter")
    }

    async fn take(&self, client: &Client, (process, task): Task, turn: usize) -> Guard {
        let pick = process + task + turn;
        let lock = match self.kind {
            Kind::Mutex => client.mutex(NAME),
            Kind::Fair => client.fair_mutex(NAME),
            Kind::ReadWrite if pick.is_multiple_of(3) => client.rw_lock(NAME).write(),
            Kind::ReadWrite => client.rw_lock(NAME).read(),
            Kind::Semaphore => client.semaphore(NAME, PERMITS),
            Kind::Multi => client.multi([pick, pick + 1 + task].map(|n| (n % 5).to_string())),
            Kind::Striped => client.striped(NAME).stripes(3).get(pick.to_string()),
            Kind::Bounded => client.mutex(NAME).hold_at_least(ms(5)).hold_at_most(PATIENCE),
            Kind::Forever => client.mutex(NAME).lease(secs(1)),
            Kind::Fresh => client.mutex(format!("{task} {turn:04000}")),
            Kind::Election => return client.election(NAME).campaign("me").await.unwrap(),
            Kind::Reentrant => {
                let lock = client.reentrant(NAME, &Owner::new());
                let outer = lock.lock().await.unwrap();
                let inner = lock.try_lock().await.unwrap();
                assert_eq!(inner.token(), outer.token());
                return inner;
            }
        };
        lock.lock().await.unwrap()
    }

    async fn take_turn(&self, client: &Client, journal: &Journal, task: Task, turn: usize) {
        let mut guard = self.take(client, task, turn).await;
        let mut claim = guard.claim();
        if self.kind == Kind::Fresh {
            claim.names.clear();
        }
        journal.note(task, Deed::Enter(claim));
        match self.kind {
            Kind::Mutex => {
                let count = fs::read_to_string(self.counter()).map_or(0, |n| n.parse().unwrap());
                yield_now().await;
                fs::write(self.counter(), (count + 1_usize).to_string()).unwrap();
            }
            Kind::ReadWrite if guard.claim().access == Access::Exclusive && turn % 2 == 1 => {
                journal.note(task, Deed::Downgrade);
                guard.downgrade().unwrap();
                sleep(ms(2)).await;
            }
            Kind::Forever => drop(guard.lost().await),
            Kind::Fresh => {}
            _ => sleep(ms(2)).await,
        }
        journal.note(task, Deed::Leave);
        guard.release().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "the other tests of this module run it as a child process"]
async fn work() {
    static STOP: AtomicBool = AtomicBool::new(false);
    let Ok(job) = env::var(JOB) else { return };
    let job: Job = serde_json::from_str(&job).unwrap();
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        STOP.store(true, Ordering::Relaxed);
        std::thread::sleep(PATIENCE);
        process::exit(1);
    });

    let config = Config::new(&job.nodes).unwrap();
    // Memory is bounded by the timeout, so that job has the default one.
    let client = match job.kind {
        Kind::Fresh => Client::connect(config).await.unwrap(),
        _ => connect(config).await,
    };
    let journal = Journal::open(&job.journal());
    join_all((0..job.tasks).map(async |task| {
        for turn in (0..job.turns).take_while(|_| !STOP.load(Ordering::Relaxed)) {
            job.take_turn(&client, &journal, (job.process, task), turn).await;
        }
    }))
    .await;
    client.shutdown().await;
}
