//! What a client knows of the cluster at one moment.

use std::sync::Arc;

use super::{Contact, Node};
use crate::{
    Failure, clock,
    protocol::{
        quorum::{Seats, majority},
        record::Standing,
        roster::Roster,
        time::{Bounds, Moment, Reading},
    },
};

#[derive(Clone)]
pub(crate) struct View {
    pub(crate) roster: Option<Arc<Roster>>,
    /// When the roster took the place of another.
    pub(super) changed: Moment,
    pub(crate) nodes: Vec<Node>,
    pub(crate) stopped: bool,
    /// For each seat, the place in `nodes` of the node that fills it.
    pub(super) seats: Vec<Option<usize>>,
    /// Nodes with lower ids have a monitor.
    pub(super) watched: u64,
    pub(super) next_id: u64,
}

impl View {
    pub(super) fn node_mut(&mut self, id: u64) -> Option<&mut Node> {
        self.nodes.iter_mut().find(|node| node.id == id)
    }

    pub(crate) fn node_at(&self, address: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.endpoint.address() == address)
    }

    pub(crate) fn configured(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.configured)
    }

    /// The node that fills the seat at `place` in the roster.
    pub(crate) fn seated(&self, place: usize) -> Option<&Node> {
        Some(&self.nodes[(*self.seats.get(place)?)?])
    }

    /// The place in the roster of the seat that `node` fills.
    pub(crate) fn place_of(&self, node: &Node) -> Option<usize> {
        (0..self.seats.len()).find(|&place| self.seated(place).is_some_and(|n| n.id == node.id))
    }

    /// The place in the roster of the seat that a user means by `address`.
    pub(crate) fn place_at(&self, address: &str) -> Option<usize> {
        let by_hint = self.roster.as_ref()?.seats.iter().position(|seat| seat.address == address);
        let node = self.node_at(address);
        let fills =
            |seated: &Node| node.is_some_and(|n| n.id == seated.id || n.is_same_server(seated));
        by_hint
            .or_else(|| (0..self.seats.len()).find(|&place| self.seated(place).is_some_and(fills)))
    }

    /// The nodes in the seats or, if there is no roster, the configured ones.
    pub(crate) fn members(&self) -> Vec<Option<&Node>> {
        match self.roster {
            Some(_) => (0..self.seats.len()).map(|place| self.seated(place)).collect(),
            None => self.configured().map(Some).collect(),
        }
    }

    pub(crate) fn standing(&self, node: &Node) -> Option<Standing> {
        Some(node.seen()?.standing(self.roster.as_deref()))
    }

    /// The places of the ready seats, and their connections.
    pub(crate) fn ready(&self) -> impl Iterator<Item = (usize, &Contact)> {
        (0..self.seats.len()).filter_map(|place| {
            let node = self.seated(place)?;
            (self.standing(node)? == Standing::Ready).then_some((place, node.contact()?))
        })
    }

    pub(crate) fn has_quorum(&self) -> bool {
        self.roster.as_ref().is_some_and(|roster| self.ready().count() >= roster.majority())
    }

    /// How many ready seats vote on locks. A seat that is leaving may have no vote.
    pub(crate) fn voters(&self) -> usize {
        let ready = self.ready().map(|(place, _)| place).collect::<Seats>();
        self.roster.as_ref().map_or(0, |roster| (ready & roster.quorum().voters).len())
    }

    /// Whether every address has been tried.
    pub(crate) fn is_settled(&self) -> bool {
        self.nodes.iter().all(|node| node.tried)
    }

    pub(super) fn is_swept(&self) -> bool {
        self.nodes.iter().all(|node| node.swept || node.health.is_err())
    }

    /// Whether a member is only being dialled, or brought into the new epoch.
    pub(crate) fn is_between_states(&self) -> bool {
        self.members().into_iter().flatten().any(|node| {
            matches!(node.health, Err(Failure::Connecting))
                || self.standing(node) == Some(Standing::Behind)
        })
    }

    /// Whether a seat is about to be ready, or to be dialled, so that it is too early to count.
    pub(crate) fn is_in_flux(&self) -> bool {
        let is_learning = |node| self.standing(node) == Some(Standing::Learner);
        self.is_between_states()
            || self.members().into_iter().flatten().any(is_learning) && self.can_copy()
    }

    /// Whether enough nodes are ready for a learner to take its copy.
    pub(crate) fn can_copy(&self) -> bool {
        self.roster.as_ref().is_some_and(|roster| self.ready().count() >= roster.cover())
    }

    /// Bounds on cluster time now.
    pub(crate) fn time(&self) -> Option<Bounds> {
        let (members, now) = (self.members(), clock::now());
        let clocks = members.iter().filter_map(|&node| Some(node?.contact()?.connection.clock()));
        Some(Reading::cluster(clocks, majority(members.len()), now)?.at(now))
    }
}
