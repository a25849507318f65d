//! Looks after one node: connects, takes its pulse, sweeps it, and connects again.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{Contact, Node, Topology};
use crate::{
    Failure, clock, entropy,
    node::{
        Connection,
        wire::{BATCH_NAMES, Batch, Field, Op},
    },
    protocol::vote::Answer,
};

pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);
const FIRST_REDIAL: Duration = Duration::from_millis(20);
const LONGEST_REDIAL: Duration = Duration::from_millis(500);
/// For a configured address that fills no seat: it has probably been switched off for good.
const IDLE_REDIAL: Duration = Duration::from_secs(10);
/// Between two looks, however many refused batches ask for one.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

const SWEEP_NAMES: usize = 256;
const SWEEP_PAUSE: Duration = Duration::from_millis(500);

pub(super) async fn run(topology: Arc<Topology>, node: Node) {
    let mut failures = 0;
    loop {
        let dialled = clock::now();
        let subscription = topology.subscription.clone();
        let failure = match Connection::open(&node.endpoint, &topology.config, subscription).await {
            Ok(connection) => keep(&topology, &node, connection).await,
            Err(failure) => failure,
        };
        if failure != Failure::Timeout && clock::now() - dialled > LONGEST_REDIAL {
            failures = 0;
        }
        // A connection that breaks is made again at once, and only counts as down if that fails.
        let failure = match failure {
            Failure::Connecting if failures > 1 => {
                Failure::Unreachable("it keeps hanging up".into())
            }
            failure => failure,
        };
        let at_once = failure == Failure::Connecting;
        report(&topology, node.id, Err(failure));

        let view = topology.view();
        let Some(current) = view.nodes.iter().find(|other| other.id == node.id) else { return };
        let idle = view.roster.is_some() && view.place_of(current).is_none();
        drop(view);
        if !at_once {
            let longest = if idle { IDLE_REDIAL } else { LONGEST_REDIAL };
            let pause = entropy::backoff(failures, FIRST_REDIAL, longest);
            let _ = timeout(pause, node.wake.notified()).await;
        }
        failures += 1;
    }
}

/// Takes the node's pulse until the connection fails or is no longer wanted.
async fn keep(topology: &Arc<Topology>, node: &Node, connection: Connection) -> Failure {
    let mut littered = false;
    loop {
        look(topology, node.id, &connection).await;
        if let Some(failure) = connection.failure() {
            return failure.clone();
        }
        let Some(swept) = topology.view().nodes.iter().find(|n| n.id == node.id).map(|n| n.swept)
        else {
            return Failure::Connecting;
        };
        littered = sweep(topology, node.id, &connection, littered).await.unwrap_or(false);
        if !swept && !littered {
            topology.update(|view| view.node_mut(node.id).into_iter().for_each(|n| n.swept = true));
        }
        if !littered {
            tokio::select! {
                biased;
                () = connection.alarmed() => {}
                () = node.wake.notified() => {}
                () = sleep(entropy::jitter(HEARTBEAT)) => {}
            }
        }
        if connection.failure().is_none() {
            sleep(SHORTEST_PAUSE).await;
        }
    }
}

/// Inspects a node and puts the result in the view.
pub(super) async fn look(topology: &Arc<Topology>, id: u64, connection: &Connection) {
    match connection.inspect().await {
        Ok(seen) => {
            report(
                topology,
                id,
                Ok(Contact { connection: connection.clone(), report: seen.into() }),
            );
        }
        Err(failure) => {
            connection.fail(failure.clone());
            topology.update(|view| {
                let uses =
                    |node: &&mut Node| node.contact().is_some_and(|c| c.connection.is(connection));
                if let Some(node) = view.node_mut(id).filter(uses) {
                    set_health(node, Err(failure));
                }
            });
        }
    }
}

fn report(topology: &Arc<Topology>, id: u64, health: Result<Contact, Failure>) {
    topology.update(|view| {
        let Some(node) = view.node_mut(id) else { return };
        let outdated = health.as_ref().is_ok_and(|new| {
            new.connection.failure().is_some()
                || node.contact().is_some_and(|old| old.report.asked > new.report.asked)
        });
        if !outdated {
            set_health(node, health);
        }
    });
}

fn set_health(node: &mut Node, health: Result<Contact, Failure>) {
    let address = node.endpoint.address();
    match (&node.health, &health) {
        (Err(_), Ok(_)) => tracing::debug!(node = address, "connected"),
        (old, Err(failure)) if old.as_ref().err() != Some(failure) => {
            tracing::info!(node = address, %failure, "node is unavailable");
        }
        _ => {}
    }
    node.tried |= !matches!(health, Err(Failure::Connecting));
    node.health = health;
}

/// Clears expired entries from some names (P5). Returns whether so many had them that the next
/// sweep should follow at once.
async fn sweep(topology: &Topology, id: u64, connection: &Connection, eager: bool) -> Option<bool> {
    let view = topology.view();
    let node = view.nodes.iter().find(|node| node.id == id)?;
    let report = &node.contact()?.report;
    let pause = if eager { Duration::ZERO } else { SWEEP_PAUSE };
    if report.names == 0 || report.swept.is_some_and(|ago| ago < pause) {
        return None;
    }
    let view = if view.is_settled() { view } else { topology.settle().await.ok()? };
    let (roster, time) = (view.roster.as_ref()?, view.time()?);
    let seat = roster.seats.iter().find(|seat| seat.incarnation.run_id == connection.run_id())?;

    let fields = connection.sweep(pause, SWEEP_NAMES).await.ok().filter(|f| !f.is_empty())?;
    let fields: Vec<_> = fields.iter().filter_map(|f| Field::stored(f)).take(BATCH_NAMES).collect();
    let mut batch = Batch::with_capacity(fields.len());
    fields.iter().for_each(|&field| batch.push(Op::default(), &[], field));
    let batch = batch.finish(0, roster, time, false);
    let gate = Connection::gate(roster.stamp, &seat.incarnation);
    let reply = connection.run(&gate, &batch).await.ok()?;

    let had_expired = |answer: &Answer| matches!(answer, Answer::Granted { permit: 1, .. });
    Some(reply.answers().take(fields.len()).filter(had_expired).count() * 10 > fields.len())
}
