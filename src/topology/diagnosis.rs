//! Why a node has no vote or a cluster no quorum, in the words that users get.

use std::sync::Arc;

use super::{Node, View};
use crate::{
    Error, Failure, NodeFailure, Result,
    node::Connection,
    protocol::{
        quorum::{cover, majority},
        record::Standing,
        roster::Roster,
    },
};

impl View {
    /// Where batches for the seat at `place` go, or why they go nowhere.
    pub(crate) fn route(&self, place: usize) -> Result<&Connection, Failure> {
        let node = self.members()[place].ok_or(Failure::Connecting)?;
        let contact = node.health.as_ref().map_err(Failure::clone)?;
        match contact.report.seen.standing(self.roster.as_deref()) {
            Standing::Ready | Standing::Learner | Standing::Behind => Ok(&contact.connection),
            // The new roster may have admitted it since. Another look is on its way.
            _ if contact.report.asked < self.changed => Err(Failure::Changing),
            Standing::Candidate => Err(Failure::NoVote("it is waiting to be admitted")),
            Standing::Dropped | Standing::Retired => Err(Failure::NoVote("it has left the roster")),
            Standing::Lost(reason) => Err(Failure::NoVote(reason)),
            Standing::Foreign => Err(Failure::NoVote("it belongs to another cluster")),
        }
    }

    /// Whether a quorum would still be missing once the passing failures had passed.
    pub(crate) fn is_outage_firm(&self) -> bool {
        let seats = self.members().len();
        let gone = (0..seats).filter(|&place| self.route(place).is_err_and(|f| !f.is_passing()));
        self.is_settled() && (self.roster.is_none() || gone.count() >= cover(seats))
    }

    /// The address by which messages call the member at `place`.
    pub(crate) fn address(&self, place: usize) -> &str {
        let hint = || Some(self.roster.as_ref()?.seats[place].address.as_str());
        self.members()[place].map(|node| node.endpoint.address()).or_else(hint).unwrap_or_default()
    }

    pub(crate) fn blame(&self, place: usize, failure: Failure) -> NodeFailure {
        NodeFailure { address: self.address(place).to_owned(), failure }
    }

    /// The error for an operation that needs more ready nodes than there are.
    pub(crate) fn no_quorum(&self) -> Error {
        let seats = self.members().len();
        let absent = (0..seats).filter(|&place| self.ready().all(|(ready, _)| ready != place));
        let blame = |place| self.blame(place, self.route(place).err().unwrap_or(Failure::Changing));
        self.short_of_quorum(absent.map(blame).collect())
    }

    /// The error for an operation that these nodes have left without a quorum.
    pub(crate) fn short_of_quorum(&self, nodes: Vec<NodeFailure>) -> Error {
        if self.is_locked_out(&nodes) {
            return Error::Auth { nodes };
        }
        let seats = self.members().len();
        Error::NoQuorum { needed: majority(seats), seats, nodes }
    }

    /// Whether the denials among these failures are enough to rule out a quorum.
    fn is_locked_out(&self, nodes: &[NodeFailure]) -> bool {
        let denied = nodes.iter().filter(|node| matches!(node.failure, Failure::Denied(_)));
        denied.count() >= cover(self.members().len())
    }

    /// The roster, if a quorum of it is ready.
    pub(crate) fn living(&self) -> Result<&Arc<Roster>> {
        self.roster.as_ref().filter(|_| self.has_quorum()).ok_or_else(|| self.why_not_living())
    }

    pub(crate) fn why_not_living(&self) -> Error {
        self.fault().unwrap_or_else(|| self.no_quorum())
    }

    /// An error that waiting will not mend, if it rules out a quorum.
    pub(crate) fn fault(&self) -> Option<Error> {
        if self.stopped {
            return Some(Error::Shutdown);
        }
        let members: Vec<_> = self.members();
        let fatal = cover(members.len());
        let failing = |is: fn(&Failure) -> bool| -> Vec<_> {
            let failure = |node: &Node| node.health.as_ref().err().filter(|f| is(f)).cloned();
            members.iter().flatten().filter_map(|node| Some(node.blame(failure(node)?))).collect()
        };
        let denied = failing(|failure| matches!(failure, Failure::Denied(_)));
        if self.is_locked_out(&denied) {
            return Some(Error::Auth { nodes: denied });
        }
        let newer = failing(|failure| matches!(failure, Failure::NewerFormat(_)));
        if newer.len() >= fatal {
            return Some(Error::Config(newer[0].to_string()));
        }
        if self.roster.is_some() || !self.is_settled() {
            return None;
        }
        let seen = || members.iter().filter_map(|&node| node?.seen());
        if seen().any(|seen| seen.record.as_ref().is_some_and(|record| record.roster.is_some())) {
            let advice = "the nodes belong to different clusters: check the addresses";
            return Some(Error::Config(advice.into()));
        }
        (seen().count() >= fatal).then_some(Error::NotInitialised)
    }

    /// Refuses two configured addresses that lead to one server.
    pub(crate) fn check_distinct(&self) -> Result<()> {
        for (place, node) in self.configured().enumerate() {
            if let Some(other) = self.configured().take(place).find(|n| n.is_same_server(node)) {
                let (first, second) = (other.endpoint.address(), node.endpoint.address());
                return Err(Error::Config(format!(
                    "{first} and {second} are the same server: list each server once"
                )));
            }
        }
        Ok(())
    }

    /// Where the configured nodes and the roster differ. The roster alone decides the quorum.
    pub(crate) fn disagreements(&self) -> Vec<String> {
        let spare = self.configured().filter(|node| node.tried && self.place_of(node).is_none());
        let spare = spare.filter(|_| self.roster.is_some()).map(|node| {
            format!("{} is configured, but has no seat in the roster", node.endpoint.address())
        });
        let unlisted = self.members().into_iter().flatten().filter(|node| !node.configured);
        let unlisted = unlisted.map(|node| {
            format!("{} has a seat in the roster, but is not configured", node.endpoint.address())
        });
        spare.chain(unlisted).collect()
    }
}
