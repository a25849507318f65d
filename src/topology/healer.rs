//! The task that carries out the plan: readmission, removal, refounding.
//!
//! Clients keep out of each other's way, but safety does not depend on it: every step is a
//! compare-and-set on what the client saw.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{Node, Setback, Topology, View};
use crate::{
    Failure, clock, entropy,
    protocol::{
        plan::{self, Step},
        record::{Record, Standing},
        time::Moment,
        validity::Drift,
    },
};

/// A client that wrote a record this recently, plus the time of a step, is taken to be at work.
const COURTESY: Duration = Duration::from_millis(250);
/// About the most round trips that a step takes, with the look before it.
const ROUND_TRIPS: u32 = 6;
const LONGEST_STEP: Duration = Duration::from_secs(3);
/// For this long, plans leave out a node on which a step failed.
const SHUN: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_millis(500);

pub(super) async fn run(topology: Arc<Topology>) {
    let mut healer = Healer { topology, shunned: Vec::new(), doomed: None };
    let drift = healer.topology.drift();
    let mut setbacks = 0;
    let is_due =
        |view: &View| plan(view, drift, &[]) != Step::Rest || dropped(view).next().is_some();
    while healer.topology.until(is_due).await.is_ok() {
        match healer.step().await {
            Ok(()) => setbacks = 0,
            Err(setback) => {
                if let Setback::Node(failed) = setback {
                    tracing::warn!(node = failed.address, failure = %failed.failure, "cannot heal");
                    healer.shunned.push((failed.address, clock::now() + SHUN));
                }
                let step = step_time(&healer.topology.view());
                sleep(entropy::backoff(setbacks, FIRST_RETRY + step, LONGEST_RETRY + 2 * step))
                    .await;
                setbacks += 1;
            }
        }
    }
}

/// Whether there is anything to do that is worth delaying an exit for.
pub(super) fn has_work(view: &View, drift: Drift) -> bool {
    !matches!(plan(view, drift, &[]), Step::Rest | Step::Wait(_)) || dropped(view).next().is_some()
}

fn plan(view: &View, drift: Drift, shunned: &[(String, Moment)]) -> Step {
    let is_newer = |node: &Node| matches!(node.health, Err(Failure::NewerFormat(_)));
    let Some(roster) = view.roster.as_ref().filter(|_| !view.nodes.iter().any(is_newer)) else {
        return Step::Rest;
    };
    let welcome = |node: &&Node| shunned.iter().all(|(other, _)| other != node.endpoint.address());
    let members = view.members();
    let seen: Vec<_> = members.iter().map(|node| node.filter(welcome)?.seen()).collect();
    plan::next(roster, &seen, drift)
}

/// How long a step takes at the nodes' median latency. Clients that wait less than this for each
/// other keep spoiling each other's ballots.
fn step_time(view: &View) -> Duration {
    let contacts = view.nodes.iter().filter_map(Node::contact);
    let mut latencies: Vec<_> = contacts.map(|contact| contact.report.latency).collect();
    latencies.sort_unstable();
    let median = latencies.get(latencies.len() / 2).copied().unwrap_or_default();
    LONGEST_STEP.min(median * ROUND_TRIPS)
}

/// The nodes that have left the roster, and have no tombstone yet.
fn dropped(view: &View) -> impl Iterator<Item = &Node> {
    let left = |node: &&Node| view.standing(node) == Some(Standing::Dropped);
    view.nodes.iter().filter(left).filter(|node| view.has_quorum() && view.place_of(node).is_none())
}

struct Healer {
    topology: Arc<Topology>,
    shunned: Vec<(String, Moment)>,
    /// The records at the last look, if that showed no intact quorum.
    doomed: Option<Vec<Option<Record>>>,
}

impl Healer {
    async fn step(&mut self) -> Result<(), Setback> {
        let topology = &self.topology;
        let view = topology.survey().await;
        self.shunned.retain(|&(_, until)| until > clock::now());
        let step = plan(&view, topology.drift(), &self.shunned);
        let Some(roster) = view.roster.as_deref() else { return Ok(()) };
        let (doomed, courtesy) = (self.doomed.take(), COURTESY + step_time(&view));

        match step {
            Step::Rest => {
                let node = dropped(&view).next().ok_or(Setback::Overtaken)?;
                return topology.retire(node, roster).await;
            }
            // Requests are refused until a roster is installed, so that waits for nobody.
            Step::Install(_) => {}
            _ if self.is_anothers_turn(&view, courtesy) => {
                sleep(entropy::jitter(courtesy)).await;
                return Ok(());
            }
            // A survey is no snapshot. Before it ends the service, make sure that it stands still.
            Step::Dissolve(_) => {
                let members = view.members();
                let records = members.iter().map(|&node| node?.seen()?.record.clone()).collect();
                self.doomed = Some(records);
                if doomed != self.doomed {
                    sleep(COURTESY).await;
                    return Ok(());
                }
                tracing::warn!("no quorum is intact: locking resumes after max_lease");
            }
            _ => {}
        }
        topology.carry_out(step, &view, &view.members(), roster.max_lease).await
    }

    fn is_anothers_turn(&self, view: &View, courtesy: Duration) -> bool {
        let workers = view.nodes.iter().filter_map(|node| node.contact()?.report.worker.as_ref());
        let last = workers.min_by_key(|(_, ago)| ago);
        last.is_some_and(|(name, ago)| *ago < courtesy && name != self.topology.client.as_bytes())
    }
}
