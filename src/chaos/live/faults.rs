//! Inflicting faults. Each undoes itself before it returns.

use std::time::Duration;

use futures::future::try_join_all;
use rustix::process::Signal;
use tokio::time::{Instant, sleep, timeout};

use super::{
    CLIENTS, PATIENCE, Result, SPARE, World,
    process::Process,
    schedule::{Entry, Fault, Lane, LinkHarm, NodeHarm},
};
use crate::{Error, chaos::history::Event, testing::Direction};

const BETWEEN_CUTS: Duration = Duration::from_millis(100);
/// An operator's call is cancelled after this long, and made again.
const ATTEMPT: Duration = Duration::from_secs(3);
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(100);

impl Fault {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Nodes(NodeHarm::Freeze, nodes) if nodes.len() > 1 => "majority frozen",
            Self::Nodes(_, nodes) if nodes.len() > 1 => "majority wiped",
            Self::Nodes(harm, _) => harm.name(),
            Self::Links(LinkHarm::CutOff, _) => "partition",
            Self::Links(LinkHarm::BlackHole(Direction::Both), _) => "silent partition",
            Self::Links(LinkHarm::BlackHole(_), _) => "one-way partition",
            Self::Links(LinkHarm::Stall(_), _) => "one-way stall",
            Self::Links(LinkHarm::Delay(_), _) => "delay",
            Self::Links(LinkHarm::CutReplies, _) => "replies cut short",
            Self::ClockStep { .. } => "clock step",
            Self::KillClient(_) => "client killed",
            Self::PauseClient(_) => "client paused",
            Self::Grow => "seat added",
            Self::Shrink(_) => "seat removed",
            Self::Replace(_) => "seat replaced",
        }
    }

    /// The nodes that no other fault may touch meanwhile. A node that leaves the roster is among
    /// them, because the promises assume that it keeps its tombstone.
    fn reserves(&self) -> &[usize] {
        match self {
            Self::Nodes(_, nodes) => nodes,
            Self::Shrink(node) | Self::Replace(node) => std::slice::from_ref(node),
            _ => &[],
        }
    }

    fn target(&self) -> String {
        match self {
            Self::Nodes(harm, nodes) => format!("{}: nodes {nodes:?}", harm.name()),
            Self::Links(harm, links) => format!("{harm:?} on (network, node) {links:?}"),
            Self::ClockStep { node, seconds } => format!("node {node} by {seconds:+}s, and back"),
            Self::KillClient(place) | Self::PauseClient(place) => format!("on network {place}"),
            Self::Grow => format!("node {SPARE}, and back"),
            Self::Shrink(node) | Self::Replace(node) => format!("node {node}, and back"),
        }
    }
}

impl NodeHarm {
    fn name(self) -> &'static str {
        match self {
            Self::Kill => "node killed",
            Self::RestartEmpty => "node restarted empty",
            Self::RestartStale => "node restarted stale",
            Self::Freeze => "node frozen",
            Self::Flush => "node flushed",
            Self::OutOfMemory => "node out of memory",
        }
    }
}

impl World {
    pub(super) async fn inflict_all(&self, lane: Lane, end: Instant) -> Result {
        for Entry { after, fault, lasts } in lane {
            sleep(after.min(end - Instant::now())).await;
            let mut reserved = Vec::new();
            for &node in fault.reserves() {
                reserved.push(self.nodes[node].lock().await);
            }
            if Instant::now() >= end {
                break;
            }
            let since = self.recorder.now();
            self.inflict(&fault, lasts, end).await?;
            let (name, target) = (fault.name().into(), fault.target());
            self.recorder.record(Event::Fault { name, target, since });
        }
        Ok(())
    }

    async fn inflict(&self, fault: &Fault, lasts: Duration, end: Instant) -> Result {
        let (admin, url) = (&self.admin, |node| self.cluster.url(node));
        match *fault {
            Fault::Nodes(harm, ref nodes) => {
                try_join_all(nodes.iter().map(|&node| self.harm_node(harm, node, lasts))).await?;
            }
            Fault::Links(harm, ref links) => self.harm_links(harm, links, lasts).await,
            Fault::ClockStep { node, seconds } => {
                self.cluster.step_clock(node, seconds).await;
                sleep(lasts).await;
                self.cluster.step_clock(node, -seconds).await;
            }
            Fault::KillClient(place) => {
                let mut place = self.clients[place].lock().await;
                let process = place.take().ok_or("a client is missing")?;
                let successor = process.client + CLIENTS as u32;
                process.kill().await?;
                sleep(lasts).await;
                *place = Some(Process::start(self, successor).await?);
            }
            Fault::PauseClient(place) => {
                let place = self.clients[place].lock().await;
                let process = place.as_ref().ok_or("a client is missing")?;
                process.signal(Signal::STOP)?;
                sleep(lasts).await;
                process.signal(Signal::CONT)?;
            }
            Fault::Grow => {
                let spare = &url(SPARE);
                self.insist("add a seat", end, || admin.add_node(spare)).await;
                sleep(lasts).await;
                self.insist("remove a seat", end, || admin.remove_node(spare)).await;
            }
            Fault::Shrink(node) => {
                let node = &url(node);
                self.insist("remove a seat", end, || admin.remove_node(node)).await;
                sleep(lasts).await;
                self.insist("add a seat", end, || admin.add_node(node)).await;
            }
            Fault::Replace(node) => {
                let (node, spare) = (&url(node), &url(SPARE));
                self.insist("replace a node", end, || admin.replace_node(node, spare)).await;
                sleep(lasts).await;
                self.insist("replace a node", end, || admin.replace_node(spare, node)).await;
            }
        }
        Ok(())
    }

    async fn harm_node(&self, harm: NodeHarm, node: usize, lasts: Duration) -> Result {
        let cluster = &self.cluster;
        match harm {
            NodeHarm::Kill => {
                cluster.kill(node).await;
                sleep(lasts).await;
                cluster.restart(node).await;
            }
            NodeHarm::RestartEmpty => cluster.restart(node).await,
            NodeHarm::RestartStale => {
                cluster.snapshot(node).await;
                sleep(lasts).await;
                cluster.restart_from_snapshot(node).await;
            }
            NodeHarm::Freeze => {
                cluster.freeze(node).await;
                sleep(lasts).await;
                cluster.thaw(node).await;
            }
            NodeHarm::Flush => cluster.flush(node).await,
            NodeHarm::OutOfMemory => {
                let mut connection = cluster.connection(node).await;
                let limit = |bytes| redis::cmd("CONFIG").arg(&["SET", "maxmemory", bytes]).clone();
                limit("1").exec_async(&mut connection).await?;
                sleep(lasts).await;
                limit("0").exec_async(&mut connection).await?;
            }
        }
        Ok(())
    }

    async fn harm_links(&self, harm: LinkHarm, links: &[(usize, usize)], lasts: Duration) {
        let end = Instant::now() + lasts;
        let links = || links.iter().map(|&(client, node)| (&self.networks[client], node));
        // A cut strikes one reply, so it is set again and again. For the rest that changes nothing.
        while Instant::now() < end {
            links().for_each(|(network, node)| match harm {
                LinkHarm::CutOff => network.cut_off(node),
                LinkHarm::BlackHole(direction) => network.black_hole(node, direction),
                LinkHarm::Stall(direction) => network.stall(node, direction),
                LinkHarm::Delay(delay) => network.delay(node, Direction::Both, delay),
                LinkHarm::CutReplies => network.cut_next_reply(node),
            });
            sleep(BETWEEN_CUTS).await;
        }
        links().for_each(|(network, node)| network.heal(node));
    }

    /// Repeats a change of membership, which other faults may get in the way of, until it is made.
    /// Progress is promised only once they have ended.
    async fn insist<F: Future<Output = crate::Result<()>>>(
        &self,
        what: &str,
        faults_end: Instant,
        call: impl Fn() -> F,
    ) {
        let end = faults_end.max(Instant::now()) + PATIENCE;
        let why = loop {
            let why = match timeout(ATTEMPT, call()).await {
                Ok(Ok(())) => return,
                Ok(Err(error @ (Error::NoQuorum { .. } | Error::Node(_) | Error::Refused(_)))) => {
                    error.to_string()
                }
                Ok(Err(error)) => break error.to_string(),
                Err(_) => "the call does not return".into(),
            };
            if Instant::now() >= end {
                break why;
            }
            sleep(BETWEEN_ATTEMPTS).await;
        };
        self.recorder.fail(format_args!("could not {what}: {why}"));
    }
}
