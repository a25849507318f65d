//! One client's network.

use std::{io, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Direction, LocalCluster,
    link::{Damage, Faults, Flow, Link},
};
use crate::{Config, Result};

/// The way through one client's [`Proxies`], in a form that can be sent to another process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Route {
    nodes: Vec<String>,
    detours: Vec<(String, u16)>,
}

impl Route {
    /// What [`Proxies::config`] gives.
    pub fn config(&self) -> Result<Config> {
        Ok(Config::new(&self.nodes)?.with_detours(self.detours.clone()))
    }
}

/// A proxy between one client and each node of a [`LocalCluster`].
///
/// A fault takes effect before its method returns, and lasts until [`heal`](Self::heal). The
/// proxies have their own threads, so they work while the caller's runtime is blocked. Dropping
/// them closes their connections.
pub struct Proxies {
    links: Vec<Link>,
    urls: Vec<String>,
    route: Route,
}

impl Proxies {
    pub(super) fn start(cluster: &LocalCluster, nodes: usize) -> io::Result<Self> {
        let links = (0..nodes).map(|node| Link::open(cluster.port(node)));
        let links = links.collect::<io::Result<Vec<_>>>()?;
        let urls = links.iter().map(|link| cluster.url_at(link.port)).collect();
        let detours = (0..nodes).map(|node| (cluster.address(node), links[node].port)).collect();
        Ok(Self { links, urls, route: Route { nodes: cluster.urls(), detours } })
    }

    /// Like [`LocalCluster::config`], with the same addresses, but every connection goes through
    /// a proxy, even one to an address from the roster.
    pub fn config(&self) -> Config {
        self.route.config().expect("local URLs are valid")
    }

    /// The same for a client in another process.
    pub fn route(&self) -> Route {
        self.route.clone()
    }

    /// The proxies' own URLs for the nodes that the cluster started with, for another process.
    ///
    /// A client that cannot reach a seat by these may dial the roster's address instead, and so get
    /// around a fault. Prefer [`config`](Self::config).
    pub fn urls(&self) -> Vec<String> {
        self.urls[..self.route.nodes.len()].to_vec()
    }

    /// The URL of one node's proxy.
    pub fn url(&self, node: usize) -> String {
        self.urls[node].clone()
    }

    /// Closes the connections to a node, and every new one.
    pub fn cut_off(&self, node: usize) {
        self.links[node].change(|faults| faults.cut_off = true);
        self.drop_connections(node);
    }

    /// Ends all faults on the way to a node.
    pub fn heal(&self, node: usize) {
        self.links[node].change(|faults| *faults = Faults::default());
    }

    /// Closes the connections to a node once, losing whatever is on its way.
    pub fn drop_connections(&self, node: usize) {
        self.links[node].drop_connections();
    }

    /// Holds bytes back. Healing delivers them, even if their sender has hung up since.
    pub fn stall(&self, node: usize, direction: Direction) {
        self.links[node].change_lanes(direction, |lane| lane.flow = Flow::Stalled);
    }

    /// Loses bytes silently. Healing closes the connections that lost any, as TCP leaves no gaps.
    pub fn black_hole(&self, node: usize, direction: Direction) {
        self.links[node].change_lanes(direction, |lane| lane.flow = Flow::BlackHole);
    }

    /// Whether a black hole has swallowed bytes of a connection to this node.
    pub fn has_lost_bytes(&self, node: usize) -> bool {
        self.links[node].has_lost_bytes()
    }

    /// Adds latency, to each way if to both. Delays overlap, as on a long wire.
    pub fn delay(&self, node: usize, direction: Direction, delay: Duration) {
        self.links[node].change_lanes(direction, |lane| lane.delay = delay);
    }

    /// Closes the connection instead of delivering the node's next reply.
    ///
    /// That may be the reply to a heartbeat. To lose a certain one, [`stall`](Self::stall) the
    /// replies, wait for the request's effect, drop the connections and heal.
    pub fn lose_next_reply(&self, node: usize) {
        self.links[node].change(|faults| faults.next_reply = Some(Damage::Lose));
    }

    /// Delivers half of the node's next reply, and closes the connection.
    pub fn cut_next_reply(&self, node: usize) {
        self.links[node].change(|faults| faults.next_reply = Some(Damage::Halve));
    }
}
