//! Carrying out one step of a plan.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::sleep;

use super::{Node, Topology, View};
use crate::{
    Failure, NodeFailure, clock, entropy,
    node::Write,
    protocol::{
        paxos,
        plan::{self, Step},
        quorum::majority,
        record::{Observation, Record},
        roster::Roster,
        time::Reading,
    },
};

/// Why a step was not completed. Taking a fresh look and planning again is always safe.
#[derive(Debug)]
pub(crate) enum Setback {
    /// The state is no longer the one that the step was planned for.
    Overtaken,
    Node(NodeFailure),
}

impl Setback {
    pub(super) fn on(node: &Node) -> impl Fn(Failure) -> Self {
        |failure| match failure {
            failure if failure.is_passing() => Self::Overtaken,
            failure => Self::Node(node.blame(failure)),
        }
    }
}

fn seen(node: &Node) -> Result<&Observation, Setback> {
    node.seen().ok_or(Setback::Overtaken)
}

pub(super) fn record(node: &Node) -> Result<&Record, Setback> {
    seen(node)?.record.as_ref().ok_or(Setback::Overtaken)
}

impl Topology {
    /// Carries out a step that was planned for `nodes` as `view` shows them. `max_lease` is for a
    /// generation that the step founds.
    pub(crate) async fn carry_out(
        self: &Arc<Self>,
        step: Step,
        view: &View,
        nodes: &[Option<&Node>],
        max_lease: Duration,
    ) -> Result<(), Setback> {
        let node = |place: usize| nodes[place].ok_or(Setback::Overtaken);
        let roster = view.roster.as_deref();
        match step {
            Step::Rest => Ok(()),
            Step::Wait(left) => {
                sleep(clock::nap_before(clock::now() + left)).await;
                Ok(())
            }
            Step::Install(records) => {
                let writes = records.iter().map(async |(place, new)| {
                    let node = node(*place)?;
                    write(node, Write { old: Some(record(node)?), new, worker: None }).await
                });
                join_all(writes).await.into_iter().collect()
            }
            Step::Enlist(places) | Step::Dissolve(places) => {
                let writes =
                    places.iter().map(async |&place| self.enlist(node(place)?, roster).await);
                join_all(writes).await.into_iter().collect()
            }
            Step::Agree(next) => self.agree(view, next).await,
            Step::Copy { target, source, cursor } => {
                let roster = roster.ok_or(Setback::Overtaken)?;
                self.copy(roster, node(source)?, node(target)?, cursor).await
            }
            Step::Found => {
                let nodes: Vec<_> = (0..nodes.len()).map(node).collect::<Result<_, _>>()?;
                self.found(view, &nodes, max_lease).await
            }
        }
    }

    /// Changes a record, as the client that is at work.
    pub(super) async fn revise(
        &self,
        node: &Node,
        old: &Record,
        new: &Record,
    ) -> Result<(), Setback> {
        write(node, Write { old: Some(old), new, worker: Some(&self.client) }).await
    }

    /// Empties a node and starts a new incarnation on it. The nonce is never sent again, so an
    /// admission that names it cannot take effect on a node that was emptied once more.
    pub(crate) async fn enlist(&self, node: &Node, roster: Option<&Roster>) -> Result<(), Setback> {
        let seen = seen(node)?;
        let new = &Record::candidate(&seen.server, entropy::id(), roster);
        tracing::info!(node = node.endpoint.address(), "starting a new incarnation");
        write(node, Write { old: seen.record.as_ref(), new, worker: Some(&self.client) }).await
    }

    pub(super) async fn retire(&self, node: &Node, roster: &Roster) -> Result<(), Setback> {
        let old = record(node)?;
        write(node, Write { old: Some(old), new: &old.retire(roster), worker: None }).await
    }

    /// One round of Paxos on the next roster. The one that is chosen need not be `wanted`.
    pub(crate) async fn agree(
        self: &Arc<Self>,
        view: &View,
        wanted: Roster,
    ) -> Result<(), Setback> {
        let needed = view.roster.as_ref().ok_or(Setback::Overtaken)?.majority();
        let ready = view.ready().filter_map(|(place, _)| view.seated(place));
        let acceptors: Vec<_> = ready.filter_map(|n| Some((n, record(n).ok()?.clone()))).collect();

        let ballot = paxos::ballot(acceptors.iter().map(|(_, record)| record), entropy::id());
        let promised =
            self.revise_quorum(&acceptors, needed, |r| paxos::promise(r, ballot)).await?;
        let value = paxos::unfinished(promised.iter().map(|(_, record)| record)).unwrap_or(&wanted);
        self.revise_quorum(&promised, needed, |record| Some(paxos::accept(record, value))).await?;
        tracing::info!(
            epoch = value.stamp.epoch.0,
            seats = value.seats.len(),
            "agreed on a roster"
        );
        self.adopt(value.clone());
        Ok(())
    }

    /// Changes the records of these nodes, and returns those that took it if they are enough.
    async fn revise_quorum<'a>(
        &self,
        nodes: &[(&'a Node, Record)],
        needed: usize,
        change: impl Fn(&Record) -> Option<Record>,
    ) -> Result<Vec<(&'a Node, Record)>, Setback> {
        let mut writes = Vec::new();
        for (node, old) in nodes {
            writes.extend(change(old).map(|new| async move {
                self.revise(node, old, &new).await.ok().map(|()| (*node, new))
            }));
        }
        let revised: Vec<_> = join_all(writes).await.into_iter().flatten().collect();
        if revised.len() >= needed { Ok(revised) } else { Err(Setback::Overtaken) }
    }

    /// Founds a generation on these candidates by installing it on one of them. Every client
    /// picks the same one, so that one roster results. The rest are then merely behind.
    async fn found(
        self: &Arc<Self>,
        view: &View,
        nodes: &[&Node],
        max_lease: Duration,
    ) -> Result<(), Setback> {
        let (remembered, now) = (view.roster.as_deref(), clock::now());
        let clocks = nodes.iter().filter_map(|node| Some(node.contact()?.connection.clock()));
        let time =
            Reading::cluster(clocks, majority(nodes.len()), now).ok_or(Setback::Overtaken)?;
        let all: Vec<_> = nodes.iter().map(|node| seen(node)).collect::<Result<_, _>>()?;
        let generation = plan::generation(remembered, &all, time.at(now).estimate(), entropy::id());

        let mut recruits = Vec::new();
        for node in nodes {
            let seat = remembered.zip(view.place_of(node)).map(|(old, place)| &old.seats[place]);
            let address = seat.map_or(node.endpoint.address(), |seat| &seat.address);
            recruits.push(plan::recruit(address, record(node)?));
        }
        let cluster = remembered.map_or_else(entropy::id, |old| old.cluster);
        let roster = Roster::found(cluster, generation, max_lease, recruits);

        let seats = nodes.iter().zip(&roster.seats);
        let (node, seat) = seats.min_by_key(|(node, _)| node.run_id()).ok_or(Setback::Overtaken)?;
        let old = record(node)?;
        self.revise(node, old, &old.install(&roster, seat)).await?;
        tracing::info!(seats = roster.seats.len(), "founded a generation");
        self.adopt(roster);
        Ok(())
    }
}

async fn write(node: &Node, write: Write<'_>) -> Result<(), Setback> {
    let connection = &node.contact().ok_or(Setback::Overtaken)?.connection;
    let written = connection.write(write).await.map_err(Setback::on(node))?;
    if written { Ok(()) } else { Err(Setback::Overtaken) }
}
