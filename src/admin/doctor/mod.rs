//! Checking a deployment, and saying what to change.

mod cluster;
mod node;

use std::{cmp::Reverse, fmt};

use futures::future::join_all;
use serde::Serialize;

use super::{Admin, NodeState, NodeStatus, Status};
use crate::{Error, Failure, NodeFailure, Result, node::checkup::Checkup, topology::View};

/// What [`Admin::doctor`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// How many seats there are.
    pub seats: usize,
    /// How many seats are ready, and take writes.
    pub working: usize,
    /// How many more nodes can fail before locking stops. `None` if it has stopped.
    pub spare_failures: Option<usize>,
    /// The nodes, in the order of [`Status::nodes`].
    pub nodes: Vec<Vitals>,
    /// What to change, worst first.
    pub findings: Vec<Finding>,
    /// Why no lock can be taken, if none can.
    #[serde(skip)]
    pub fault: Option<Error>,
}

/// One node's measurements. Those that could not be taken are `None`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Vitals {
    /// The address, without credentials.
    pub address: String,
    /// What it can do.
    pub state: NodeState,
    /// The server's version.
    pub version: Option<String>,
    /// The median of five round trips.
    pub latency_ms: Option<f64>,
    /// How far its clock is ahead of cluster time.
    pub clock_offset_ms: Option<f64>,
    /// The share of a quarter of a second for which it was at work, from 0 to 1.
    pub load: Option<f64>,
    /// The memory that it uses.
    pub memory_bytes: Option<u64>,
    /// Its `maxmemory`, if it has one.
    pub max_memory_bytes: Option<u64>,
    /// Its `maxmemory-policy`.
    pub eviction_policy: Option<String>,
}

/// Something to change, or a check that could not be made.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// The name of the check, such as `latency`. Scripts may rely on it.
    pub check: &'static str,
    /// The node's address, unless the finding is about the cluster.
    pub node: Option<String>,
    /// What is wrong.
    pub problem: String,
    /// What to do about it.
    pub advice: String,
}

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// The check could not be made, as when the user is not permitted to.
    Skipped,
    /// Locking works, but is slower or more fragile than it should be.
    Warning,
    /// No lock can be taken.
    Critical,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Skipped => "skipped",
            Self::Warning => "warning",
            Self::Critical => "critical",
        })
    }
}

impl Finding {
    fn warning(check: &'static str, problem: impl fmt::Display, advice: &str) -> Self {
        let (problem, advice) = (problem.to_string(), advice.to_owned());
        Self { severity: Severity::Warning, check, node: None, problem, advice }
    }
}

/// One node, and all that is known of it.
struct Patient<'a> {
    status: &'a NodeStatus,
    checkup: Result<Checkup, Failure>,
}

impl Admin {
    /// Examines every node and the cluster as a whole. It changes no lock and no setting. Whatever
    /// is wrong, an outage or refused credentials too, shows in the result.
    pub async fn doctor(&self) -> Result<Diagnosis> {
        let (view, config) = (self.look().await?, &self.watcher.config);
        let status = Status::of(&view, &config.namespace);
        let patients = status.nodes.iter().map(|node| self.examine(&view, node));
        let (patients, hosts) =
            futures::join!(join_all(patients), cluster::hosts(&view, config.timeout));

        let members = &patients[..status.seats];
        let idle: Vec<_> = members.iter().filter_map(Patient::why_idle).collect();
        let working = status.seats - idle.len();
        let spare_failures = working.checked_sub(status.quorum);
        let fault = view.check_distinct().err().or_else(|| view.fault());
        let fault = fault.or_else(|| spare_failures.is_none().then(|| view.short_of_quorum(idle)));

        let mut findings = cluster::findings(&status, working, fault.as_ref(), &hosts);
        findings.extend(patients.iter().flat_map(|patient| node::findings(patient, config)));
        findings.sort_by_key(|finding| Reverse(finding.severity));
        let nodes = patients.iter().map(Patient::vitals).collect();
        Ok(Diagnosis { seats: status.seats, working, spare_failures, nodes, findings, fault })
    }

    async fn examine<'a>(&self, view: &View, status: &'a NodeStatus) -> Patient<'a> {
        let checkup = match view.node_at(&status.address).map(|n| (&n.endpoint, &n.health)) {
            Some((endpoint, Ok(_))) => Checkup::of(endpoint, &self.watcher.config).await,
            Some((_, Err(failure))) => Err(failure.clone()),
            None => Err(Failure::Unreachable("its address cannot be dialled".into())),
        };
        Patient { status, checkup }
    }
}

impl Patient<'_> {
    /// Why the node would not vote on a request for a lock.
    fn why_idle(&self) -> Option<NodeFailure> {
        let failure = match (&self.checkup, self.status.state) {
            (Err(failure), _) => failure.clone(),
            (Ok(checkup), NodeState::Ready | NodeState::Leaving) => {
                // Healing and hints need these, but a vote does not.
                let is_vital = |name: &str| !["HSCAN", "UNLINK", "PUBLISH"].contains(&name);
                checkup.refused.iter().find(|(name, _)| is_vital(name))?.1.clone()
            }
            (Ok(_), _) => Failure::NoVote("it is not ready"),
        };
        Some(NodeFailure { address: self.status.address.clone(), failure })
    }

    fn vitals(&self) -> Vitals {
        let checkup = self.checkup.as_ref().ok();
        let facts = checkup.and_then(|checkup| checkup.facts.as_ref().ok());
        Vitals {
            address: self.status.address.clone(),
            state: self.status.state,
            version: facts.and_then(|facts| facts.version.clone()),
            latency_ms: checkup.map(|checkup| checkup.latency.as_micros() as f64 / 1000.0),
            clock_offset_ms: self.status.clock_offset_ms,
            load: facts.and_then(|facts| facts.load),
            memory_bytes: facts.and_then(|facts| facts.memory_bytes),
            max_memory_bytes: facts.and_then(|facts| facts.max_memory_bytes),
            eviction_policy: facts.and_then(|facts| facts.eviction_policy.clone()),
        }
    }
}
