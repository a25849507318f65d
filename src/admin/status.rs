//! The roster, and the health of each node.

use std::{fmt, sync::Arc, time::Duration};

use futures::{Stream, stream};
use serde::Serialize;
use tokio::time::timeout;

use super::Admin;
use crate::{
    Failure, Result, clock,
    protocol::{quorum::majority, record::Standing},
    topology::{Node, View},
};

/// A node that is between two states for less than this is not reported as having changed.
const PASSING: Duration = Duration::from_millis(250);

/// The cluster as one client sees it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The namespace that the client uses.
    pub namespace: String,
    /// Whether the client knows a roster.
    pub initialised: bool,
    /// Changes when the cluster is founded anew.
    pub generation: Option<String>,
    /// Rises with each change of the roster.
    pub epoch: Option<u32>,
    /// The longest lease that may be asked for.
    pub max_lease_ms: Option<u64>,
    /// How many seats there are.
    pub seats: usize,
    /// How many seats make a quorum.
    pub quorum: usize,
    /// How many seats can vote.
    pub ready: usize,
    /// The seats in the roster's order, then the configured nodes that have none.
    pub nodes: Vec<NodeStatus>,
    /// Where the configured list of nodes disagrees with the roster.
    pub warnings: Vec<String>,
}

/// One node's health.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NodeStatus {
    /// The address, without credentials.
    pub address: String,
    /// The number of its seat.
    pub seat: Option<u32>,
    /// What it can do.
    pub state: NodeState,
    /// Why it is in that state, unless it is ready.
    pub reason: Option<String>,
    /// How long the last heartbeat took.
    pub latency_ms: Option<f64>,
    /// How far its clock is ahead of cluster time.
    pub clock_offset_ms: Option<f64>,
    /// How many names it has entries for, expired ones too.
    pub names: Option<u64>,
}

/// What a node can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NodeState {
    /// It votes.
    Ready,
    /// It is being admitted, or is taking its copy.
    Joining,
    /// It has not kept all its state, and has no vote until it is admitted again.
    Lost,
    /// It does not answer, or cannot be used.
    Down,
    /// Its seat is being removed.
    Leaving,
    /// It has left the roster, and should be switched off.
    Retired,
    /// It answers, but has no seat in this cluster.
    Unseated,
}

impl NodeState {
    /// The word for the state, as in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Joining => "joining",
            Self::Lost => "lost",
            Self::Down => "down",
            Self::Leaving => "leaving",
            Self::Retired => "retired",
            Self::Unseated => "unseated",
        }
    }
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Status {
    pub(crate) fn of(view: &View, namespace: &str) -> Self {
        let (roster, members) = (view.roster.as_deref(), view.members());
        let seated = (0..roster.map_or(0, |roster| roster.seats.len()))
            .map(|place| NodeStatus::of(view, members[place], Some(place)));
        let others = view.configured().filter(|node| view.place_of(node).is_none());
        Self {
            namespace: namespace.to_owned(),
            initialised: roster.is_some(),
            generation: roster.map(|roster| format!("{:016x}", roster.stamp.generation.id)),
            epoch: roster.map(|roster| roster.stamp.epoch.0),
            max_lease_ms: roster.map(|roster| roster.max_lease.as_millis() as u64),
            seats: members.len(),
            quorum: majority(members.len()),
            ready: view.voters(),
            nodes: seated
                .chain(others.map(|node| NodeStatus::of(view, Some(node), None)))
                .collect(),
            warnings: view.disagreements(),
        }
    }

    /// Whether enough seats are ready. Nodes that are out of memory count, though they refuse new
    /// locks: [`Admin::doctor`] finds those.
    pub fn has_quorum(&self) -> bool {
        self.ready >= self.quorum
    }

    /// Whether anything but measurements differs.
    fn differs_from(&self, other: &Self) -> bool {
        let states = |status: &Self| -> Vec<_> {
            status.nodes.iter().map(|node| (node.address.clone(), node.state)).collect()
        };
        (&self.generation, self.epoch, states(self))
            != (&other.generation, other.epoch, states(other))
    }
}

impl NodeStatus {
    fn of(view: &View, node: Option<&Node>, place: Option<usize>) -> Self {
        let (state, reason) = state_of(view, node, place);
        let contact = node.and_then(Node::contact);
        let offset = contact.zip(view.time()).map(|(contact, cluster)| {
            let own = contact.connection.clock().at(clock::now());
            (own.estimate().0 - cluster.estimate().0) as f64 / 1000.0
        });
        let address = place.map(|place| view.address(place)).or(node.map(|n| n.endpoint.address()));
        Self {
            address: address.unwrap_or_default().to_owned(),
            seat: view.roster.as_ref().zip(place).map(|(roster, place)| roster.seats[place].number),
            state,
            reason,
            latency_ms: contact.map(|contact| contact.report.latency.as_micros() as f64 / 1000.0),
            clock_offset_ms: offset,
            names: contact.map(|contact| contact.report.names),
        }
    }
}

fn state_of(view: &View, node: Option<&Node>, place: Option<usize>) -> (NodeState, Option<String>) {
    let Some(standing) = node.and_then(|node| view.standing(node)) else {
        let failure = node.and_then(|node| node.health.as_ref().err());
        return (NodeState::Down, Some(failure.unwrap_or(&Failure::Connecting).to_string()));
    };
    let is_leaving = place.is_some() && place == view.roster.as_ref().and_then(|r| r.leaver());
    let (state, reason) = match (standing, place) {
        (Standing::Foreign, _) => (NodeState::Unseated, "it belongs to another cluster"),
        (Standing::Retired | Standing::Dropped, None) => (NodeState::Retired, "switch it off"),
        (_, None) if view.roster.is_none() => {
            (NodeState::Unseated, "the cluster is not initialised")
        }
        (_, None) => (NodeState::Unseated, "it has no seat in the roster"),
        (Standing::Ready, _) if is_leaving => {
            (NodeState::Leaving, "its locks are being copied away")
        }
        (Standing::Ready, _) => return (NodeState::Ready, None),
        (Standing::Learner, _) => (NodeState::Joining, "it is taking a copy"),
        (Standing::Behind, _) => (NodeState::Joining, "it has yet to install the roster"),
        (Standing::Candidate, _) if view.has_quorum() => {
            (NodeState::Joining, "it is being admitted")
        }
        (Standing::Candidate, _) => (
            NodeState::Joining,
            "no quorum is intact: service resumes max_lease after all seats answer",
        ),
        (Standing::Lost(reason), _) => (NodeState::Lost, reason),
        (Standing::Retired | Standing::Dropped, _) => (NodeState::Lost, "it has an earlier roster"),
    };
    (state, Some(reason.to_owned()))
}

impl Admin {
    /// Looks at every node. It fails only if the credentials are refused or the configuration does
    /// not fit; an outage, or a cluster that is not initialised, shows in the result.
    pub async fn status(&self) -> Result<Status> {
        let view = self.look().await?;
        match view.fault() {
            None | Some(crate::Error::NotInitialised) => {
                Ok(Status::of(&view, &self.watcher.config.namespace))
            }
            Some(fault) => Err(fault),
        }
    }

    /// Waits until every seat is ready: the gate between the steps of a rolling restart.
    pub async fn ready(&self) -> Result<()> {
        let is_whole =
            |view: &View| view.has_quorum() && view.ready().count() == view.members().len();
        loop {
            // Only a fresh look shows a restart that has just happened.
            let view = self.look().await?;
            if let Some(fault) = view.fault() {
                return Err(fault);
            }
            if is_whole(&view) {
                return Ok(());
            }
            self.watcher.until(|view| is_whole(view) || view.fault().is_some()).await?;
        }
    }

    /// The status now, and again whenever the roster or a node's state changes. It ends when the
    /// client is shut down.
    pub fn changes(&self) -> impl Stream<Item = Status> + Send + use<> {
        stream::unfold((Arc::clone(&self.watcher), None::<Status>), async |(watcher, last)| {
            let status = |view: &View| Status::of(view, &watcher.config.namespace);
            let is_news = |view: &View| match &last {
                Some(last) => status(view).differs_from(last),
                None => view.is_settled(),
            };
            loop {
                watcher.until(is_news).await.ok()?;
                let _ = timeout(PASSING, watcher.until(|view| !view.is_between_states())).await;
                let view = watcher.view();
                if is_news(&view) && !view.stopped {
                    let next = status(&view);
                    return Some((next.clone(), (watcher, Some(next))));
                }
            }
        })
    }
}
