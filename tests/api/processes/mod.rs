//! Every kind of lock, contended by real processes while nodes are killed and restarted.

mod journal;
mod worker;

use std::{collections::HashMap, fs};

use redfence::{Client, testing::LocalCluster};
use tempfile::TempDir;
use tokio::{process::Child, time::sleep};

use self::{
    journal::{Deed, Reader, Task},
    worker::{Job, Kind, NAME, PERMITS},
};
use crate::support::*;

/// A cluster, and the processes that work on it.
struct Crew {
    processes: Vec<Child>,
    job: Job,
    journal: Reader,
    cluster: LocalCluster,
    client: Client,
    _directory: TempDir,
}

impl Crew {
    async fn start(kind: Kind, processes: usize, tasks: usize) -> Self {
        let (cluster, [client]) = start(5).await;
        let scratch = TempDir::new().unwrap();
        let (nodes, directory) = (cluster.urls(), scratch.path().to_owned());
        let job = Job { kind, process: 0, tasks, turns: usize::MAX, nodes, directory };
        let journal = Reader::create(&job.journal());
        let mut crew =
            Self { processes: Vec::new(), job, journal, cluster, client, _directory: scratch };
        (0..processes).for_each(|_| crew.hire());
        crew
    }

    fn hire(&mut self) {
        self.processes.push(Job { process: self.processes.len(), ..self.job.clone() }.spawn());
    }

    /// Who got a lock, in order.
    fn grants(&mut self) -> Vec<Task> {
        let deeds = self.journal.deeds().iter();
        deeds.filter_map(|(task, deed)| matches!(deed, Deed::Enter(_)).then_some(*task)).collect()
    }

    /// Waits until every task has had this many more turns.
    async fn advance(&mut self, turns: usize) {
        let (before, tasks) = (self.grants().len(), self.processes.len() * self.job.tasks);
        let mut done = 0;
        // Patience is for a standstill, not for the whole of the work.
        while done < turns {
            let last = done;
            eventually(async || {
                let counts = count(&self.grants()[before..]);
                done = if counts.len() < tasks { 0 } else { counts.into_values().min().unwrap() };
                done > last
            })
            .await;
        }
    }

    /// Stops the processes and checks their journal. Returns the most holders at once.
    async fn finish(&mut self) -> usize {
        self.processes.iter_mut().for_each(|process| drop(process.stdin.take()));
        for process in &mut self.processes {
            assert!(soon(process.wait()).await.unwrap().success());
        }
        journal::check(self.journal.deeds()).unwrap()
    }

    /// Every task goes on through each fault. The last quorum is of restarted nodes alone.
    async fn endure_faults(&mut self) -> usize {
        self.advance(2).await;
        for nodes in [[0, 1], [2, 3]] {
            for node in nodes {
                self.cluster.kill(node).await;
            }
            self.advance(2).await;
            for node in nodes {
                self.cluster.restart(node).await;
            }
            soon(self.client.admin().ready()).await.unwrap();
        }
        self.cluster.kill(4).await;
        self.advance(2).await;
        self.finish().await
    }
}

fn count(grants: &[Task]) -> HashMap<Task, usize> {
    let mut counts = HashMap::new();
    grants.iter().for_each(|&task| *counts.entry(task).or_default() += 1);
    counts
}

async fn most_holders_under_faults(kind: Kind) -> usize {
    Crew::start(kind, 3, 3).await.endure_faults().await
}

#[tokio::test]
async fn eight_processes_that_add_to_one_counter_lose_no_update() {
    let mut crew = Crew::start(Kind::Mutex, 8, 2).await;
    assert_eq!(crew.endure_faults().await, 1);
    assert_eq!(fs::read_to_string(crew.job.counter()).unwrap(), crew.grants().len().to_string());
}

#[tokio::test]
async fn a_fair_mutex_has_one_holder() {
    assert_eq!(most_holders_under_faults(Kind::Fair).await, 1);
}

#[tokio::test]
async fn a_reentrant_lock_has_one_owner() {
    assert_eq!(most_holders_under_faults(Kind::Reentrant).await, 1);
}

#[tokio::test]
async fn an_election_has_one_leader() {
    assert_eq!(most_holders_under_faults(Kind::Election).await, 1);
}

#[tokio::test]
async fn a_lock_with_a_shortest_and_a_longest_hold_has_one_holder() {
    assert_eq!(most_holders_under_faults(Kind::Bounded).await, 1);
}

#[tokio::test]
async fn readers_share_but_never_with_a_writer() {
    assert!(most_holders_under_faults(Kind::ReadWrite).await > 1);
}

#[tokio::test]
async fn a_semaphore_has_no_more_holders_than_permits() {
    assert!((2..=PERMITS).contains(&most_holders_under_faults(Kind::Semaphore).await));
}

#[tokio::test]
async fn overlapping_multi_locks_exclude_each_other_and_all_get_on() {
    assert!(most_holders_under_faults(Kind::Multi).await <= 2);
}

#[tokio::test]
async fn each_stripe_has_one_holder() {
    assert!((2..=3).contains(&most_holders_under_faults(Kind::Striped).await));
}

/// Waits are counted in grants to others, which a slow machine does not stretch.
#[tokio::test]
async fn none_of_32_tasks_in_4_processes_starves() {
    for (kind, least_fairness) in [(Kind::Fair, 0.99), (Kind::Mutex, 0.9)] {
        let mut crew = Crew::start(kind, 4, 8).await;
        crew.advance(1).await;
        let warm = crew.grants().len();
        crew.advance(20).await;
        let grants = &crew.grants()[warm..];
        assert_eq!(crew.finish().await, 1);

        let squares: usize = count(grants).values().map(|count| count * count).sum();
        let jain = grants.len().pow(2) as f64 / (32 * squares) as f64;
        assert!(jain >= least_fairness, "{kind:?}: Jain's index is {jain}");
        let mut last = HashMap::new();
        let waits =
            grants.iter().enumerate().map(|(at, task)| at - last.insert(task, at).unwrap_or(0));
        let worst = waits.max().unwrap();
        assert!(worst <= 8 * 32, "{kind:?}: a task waited for {worst} grants, and the mean is 32");
    }
}

/// The dead waiters' entries last longer than the test's patience.
#[tokio::test]
async fn live_waiters_are_served_in_order_and_killed_ones_are_passed_over() {
    let mut crew = Crew::start(Kind::Fair, 0, 1).await;
    crew.job.turns = 1;
    let guard = crew.client.fair_mutex(NAME).lock().await.unwrap();
    for place in 1..=13 {
        crew.hire();
        until_queued(&crew.client, NAME, place).await;
    }
    for killed in [11, 7, 4, 1, 0] {
        crew.processes.remove(killed).kill().await.unwrap();
    }
    // A waiter whose death a node has not seen yet would be granted the lock, and die holding it.
    for node in 0..5 {
        let channels = || command::<Vec<String>>(&crew.cluster, node, &["PUBSUB", "CHANNELS"]);
        eventually(async || channels().await.len() == 1 + 8).await;
    }
    guard.release().await.unwrap();
    assert_eq!(crew.finish().await, 1);
    assert_eq!(crew.grants(), [2, 3, 5, 6, 8, 9, 10, 12].map(|process| (process, 0)));
}

#[tokio::test]
async fn a_killed_holders_lock_goes_to_the_waiter() {
    let mut crew = Crew::start(Kind::Forever, 1, 1).await;
    eventually(async || !crew.grants().is_empty()).await;
    let waiter = enqueue(&crew.client, NAME, 1, crew.client.mutex(NAME)).await;
    crew.processes[0].kill().await.unwrap();
    assert!(soon(waiter).await.unwrap().is_held());
}

#[tokio::test]
async fn a_killed_holders_entry_is_swept_though_nobody_asks_for_the_name() {
    let mut crew = Crew::start(Kind::Forever, 1, 1).await;
    until_stored(&crew.cluster, 0..5, &[NAME]).await;
    crew.processes[0].kill().await.unwrap();
    until_stored(&crew.cluster, 0..5, &[]).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_frozen_node_does_not_make_a_clients_memory_grow() {
    let mut crew = Crew::start(Kind::Fresh, 1, 16).await;
    let status = format!("/proc/{}/status", crew.processes[0].id().unwrap());
    let resident_kib = || -> usize {
        let status = fs::read_to_string(&status).unwrap();
        status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    crew.advance(1).await;
    crew.cluster.freeze(0).await;
    // What is sent before the node times out is kept until then.
    sleep(ms(1500)).await;
    let before = resident_kib();
    // Keeping the requests of these turns would take 25 MB.
    crew.advance(200).await;
    let after = resident_kib();
    assert!(after < before + 8 * 1024, "from {before} KiB to {after} KiB");
    crew.finish().await;
}
