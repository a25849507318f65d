//! Watching the nodes, over connections that no network fault strikes.

use std::{convert::Infallible, pin::pin, time::Duration};

use futures::{StreamExt, future::join_all};
use redis::InfoDict;
use tokio::time::{Instant, sleep};

use super::{PATIENCE, Result, SPARE, World};
use crate::{NodeState, NodeStatus, Status, chaos::history::Event};

/// How many samples of memory a long run takes of each process.
const SAMPLES: u32 = 300;
const BETWEEN_COUNTS: Duration = Duration::from_millis(200);

impl World {
    pub(super) async fn observe(&self) -> Infallible {
        tokio::join!(self.follow_states(), self.sample_memory()).1
    }

    pub(super) fn sample_every(&self) -> Duration {
        (self.plan.duration / SAMPLES).max(Duration::from_secs(1))
    }

    /// Waits for the seats to be free of names, and records how many are left.
    pub(super) async fn count_leftovers(&self) -> Result {
        let end = Instant::now() + PATIENCE;
        loop {
            let status = self.admin.status().await?;
            let seated =
                |node| Some((node, self.entry(&status, node).filter(|n| n.seat.is_some())?));
            let counts: Vec<_> = (0..=SPARE).filter_map(seated).collect();
            if counts.iter().all(|(_, seat)| seat.names == Some(0)) || Instant::now() >= end {
                for (node, seat) in counts {
                    match seat.names {
                        Some(names) => self.recorder.record(Event::Swept { node, names }),
                        None => self.recorder.fail(format_args!("node {node} does not answer")),
                    }
                }
                return Ok(());
            }
            sleep(BETWEEN_COUNTS).await;
        }
    }

    async fn follow_states(&self) {
        let mut states = [None; SPARE + 1];
        let mut changes = pin!(self.admin.changes());
        while let Some(status) = changes.next().await {
            for (node, last) in states.iter_mut().enumerate() {
                let state = self.entry(&status, node).map_or(NodeState::Unseated, |n| n.state);
                if last.replace(state) != Some(state) {
                    self.recorder.record(Event::Node { node, state: state.to_string() });
                }
            }
        }
    }

    async fn sample_memory(&self) -> Infallible {
        let sample = async |node| {
            let server = redis::Client::open(self.cluster.url(node)).ok()?;
            let mut connection = server.get_multiplexed_async_connection().await.ok()?;
            let info = redis::cmd("INFO").arg("memory").query_async(&mut connection).await;
            let bytes = InfoDict::get(&info.ok()?, "used_memory")?;
            self.recorder.record(Event::NodeMemory { node, bytes });
            Some(())
        };
        loop {
            // A node that is down or frozen has no sample.
            tokio::join!(join_all((0..=SPARE).map(&sample)), sleep(self.sample_every()));
        }
    }

    fn entry<'a>(&self, status: &'a Status, node: usize) -> Option<&'a NodeStatus> {
        status.nodes.iter().find(|entry| entry.address == self.cluster.address(node))
    }
}
