//! What a history comes to: figures for a program, and a page for a person.

mod chart;
mod page;
mod timeline;

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;

use super::{
    checker::{self, Span, Violation},
    history::{Event, History},
};

/// A checked history.
pub struct Report<'a> {
    /// Its figures.
    pub summary: Summary,
    history: &'a History,
    spans: Vec<Span<'a>>,
}

/// The figures of a run.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The seed, if the history names one.
    pub seed: Option<u64>,
    /// How long the run took, with its start and its healing.
    pub seconds: f64,
    /// How many violations the checker found.
    pub violations: usize,
    /// How many guards were granted.
    pub grants: usize,
    /// How many faults were inflicted.
    pub faults: usize,
    /// How many holders were told of a loss.
    pub losses: usize,
    /// How many transfers the store accepted.
    pub transfers: usize,
    /// How many stale holders the storage fence refused.
    pub fenced: usize,
    /// How many calls found the lock busy.
    pub busy: usize,
    /// How many calls found no quorum.
    pub no_quorum: usize,
    /// The grants of each kind of lock.
    pub grants_by_kind: BTreeMap<&'static str, usize>,
    /// The faults of each kind.
    pub faults_by_kind: BTreeMap<String, usize>,
    /// What the run had to leave out.
    pub notes: Vec<String>,
    /// The violations, earliest first.
    pub findings: Vec<Violation>,
    /// Each client's resident memory.
    pub client_memory: BTreeMap<u32, Vec<Sample>>,
    /// The memory that each node has allocated.
    pub node_memory: BTreeMap<usize, Vec<Sample>>,
}

/// A process's memory at one time.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Sample {
    /// The time since the run began.
    pub seconds: f64,
    /// The memory.
    pub bytes: u64,
}

impl<'a> Report<'a> {
    /// Checks `history`, with the `grace` of [`checker::check`].
    pub fn new(history: &'a History, grace: Duration) -> Self {
        let findings = checker::check(history, grace);
        let mut summary = Summary {
            seconds: history.end().seconds(),
            violations: findings.len(),
            findings,
            ..Summary::default()
        };
        let mut writes = 0;
        for record in history.records() {
            let sample = |bytes| Sample { seconds: record.at.seconds(), bytes };
            match record.event {
                Event::Began { seed, ref notes } => {
                    (summary.seed, summary.notes) = (Some(seed), notes.clone());
                }
                Event::Granted { kind, .. } => {
                    summary.grants += 1;
                    *summary.grants_by_kind.entry(kind.name()).or_default() += 1;
                }
                Event::Fault { ref name, .. } => {
                    summary.faults += 1;
                    *summary.faults_by_kind.entry(name.clone()).or_default() += 1;
                }
                Event::Lost { .. } => summary.losses += 1,
                Event::Wrote { .. } => writes += 1,
                Event::Fenced { .. } => summary.fenced += 1,
                Event::Denied { busy: true, .. } => summary.busy += 1,
                Event::Denied { busy: false, .. } => summary.no_quorum += 1,
                Event::ClientMemory { client, bytes } => {
                    summary.client_memory.entry(client).or_default().push(sample(bytes));
                }
                Event::NodeMemory { node, bytes } => {
                    summary.node_memory.entry(node).or_default().push(sample(bytes));
                }
                _ => {}
            }
        }
        summary.transfers = writes / 2;
        Self { summary, history, spans: checker::spans(history).0 }
    }

    /// A page that needs no other file, and runs no script.
    pub fn html(&self) -> String {
        page::render(self).into_string()
    }
}
