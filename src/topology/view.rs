//! What a client knows of the cluster at one moment.

use std::sync::{Arc, Weak};

use tokio::sync::Notify;

use crate::{
    Config, Error, Failure, NodeFailure, Result, clock,
    config::Endpoint,
    node::{Connection, Report},
    protocol::{
        choice,
        quorum::{cover, majority},
        record::{Observation, Standing},
        roster::{Roster, Seat},
        time::{Bounds, Reading},
    },
};

/// A connection, and the last look through it.
#[derive(Clone)]
pub(crate) struct Contact {
    pub(crate) connection: Connection,
    pub(crate) report: Arc<Report>,
}

/// An address that the client dials.
#[derive(Clone)]
pub(crate) struct Node {
    pub(super) id: u64,
    pub(crate) endpoint: Endpoint,
    pub(crate) configured: bool,
    pub(crate) health: Result<Contact, Failure>,
    /// Whether a first attempt to connect has ended.
    pub(super) tried: bool,
    /// Whether the first sweep has ended.
    pub(super) swept: bool,
    /// Cuts short its monitor's pause.
    pub(super) wake: Arc<Notify>,
    /// The seat that it last filled, and that seat's address then. This ties a restarted node to
    /// its seat where the client spells the address differently from the roster.
    filled: Option<(u32, String)>,
    pin: Weak<()>,
}

impl Node {
    pub(crate) fn contact(&self) -> Option<&Contact> {
        self.health.as_ref().ok()
    }

    pub(crate) fn seen(&self) -> Option<&Observation> {
        Some(&self.contact()?.report.seen)
    }

    pub(crate) fn run_id(&self) -> Option<&str> {
        Some(self.contact()?.connection.run_id())
    }

    pub(crate) fn is_same_server(&self, other: &Self) -> bool {
        self.run_id().is_some() && self.run_id() == other.run_id()
    }

    pub(crate) fn blame(&self, failure: Failure) -> NodeFailure {
        NodeFailure { address: self.endpoint.address().to_owned(), failure }
    }

    /// Whether this is where the seat's node is to be found, even if that has restarted.
    fn leads_to(&self, seat: &Seat) -> bool {
        let remembered = self.seen().and_then(|seen| {
            let record = seen.record.as_ref()?;
            record.installed()?.seat_of(&record.incarnation)
        });
        let is_seat = |number, address: &str| number == seat.number && address == seat.address;
        self.endpoint.address() == seat.address
            || self.filled.as_ref().is_some_and(|(number, address)| is_seat(*number, address))
            || remembered.is_some_and(|old| is_seat(old.number, &old.address))
    }
}

#[derive(Clone)]
pub(crate) struct View {
    pub(crate) roster: Option<Arc<Roster>>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) stopped: bool,
    /// For each seat, the place in `nodes` of the node that fills it.
    seats: Vec<Option<usize>>,
    /// Nodes with lower ids have a monitor.
    watched: u64,
    next_id: u64,
}

impl View {
    pub(super) fn new(config: &Config) -> Self {
        let (nodes, seats) = (Vec::new(), Vec::new());
        let mut view = Self { roster: None, nodes, stopped: false, seats, watched: 0, next_id: 0 };
        for endpoint in &config.nodes {
            view.add(endpoint.clone()).configured = true;
        }
        view
    }

    fn add(&mut self, endpoint: Endpoint) -> &mut Node {
        let place = self.nodes.len();
        self.nodes.push(Node {
            id: self.next_id,
            endpoint,
            configured: false,
            health: Err(Failure::Connecting),
            tried: false,
            swept: false,
            wake: Arc::default(),
            filled: None,
            pin: Weak::new(),
        });
        self.next_id += 1;
        &mut self.nodes[place]
    }

    /// Dials `endpoint` afresh, as it may come with credentials that were not known before.
    pub(super) fn pin(&mut self, endpoint: Endpoint, pin: &Arc<()>) {
        let old = self.nodes.iter().position(|node| node.endpoint.address() == endpoint.address());
        match old {
            Some(old) if self.nodes[old].health.is_ok() => {
                self.nodes[old].pin = Arc::downgrade(pin)
            }
            _ => {
                let old = old.map(|old| self.nodes.remove(old));
                let node = self.add(endpoint);
                node.pin = Arc::downgrade(pin);
                if let Some(old) = old {
                    (node.configured, node.filled) = (old.configured, old.filled);
                }
                self.fill_seats();
            }
        }
    }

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

    /// Whether every address has been tried.
    pub(crate) fn is_settled(&self) -> bool {
        self.nodes.iter().all(|node| node.tried)
    }

    pub(super) fn is_swept(&self) -> bool {
        self.nodes.iter().all(|node| node.swept || node.health.is_err())
    }

    /// Where batches for the seat at `place` go, or why they go nowhere.
    pub(crate) fn route(&self, place: usize) -> Result<&Connection, Failure> {
        let node = self.members()[place].ok_or(Failure::Connecting)?;
        let contact = node.health.as_ref().map_err(Failure::clone)?;
        match contact.report.seen.standing(self.roster.as_deref()) {
            Standing::Ready | Standing::Learner | Standing::Behind => Ok(&contact.connection),
            Standing::Candidate => Err(Failure::NoVote("it is waiting to be admitted")),
            Standing::Dropped | Standing::Retired => Err(Failure::NoVote("it has left the roster")),
            Standing::Lost(reason) => Err(Failure::NoVote(reason)),
            Standing::Foreign => Err(Failure::NoVote("it belongs to another cluster")),
        }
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
        Error::NoQuorum { needed: majority(seats), seats, nodes: absent.map(blame).collect() }
    }

    /// The roster, if a quorum of it is ready.
    pub(crate) fn living(&self) -> Result<&Arc<Roster>> {
        self.roster.as_ref().filter(|_| self.has_quorum()).ok_or_else(|| self.why_not_living())
    }

    pub(crate) fn why_not_living(&self) -> Error {
        self.fault().unwrap_or_else(|| self.no_quorum())
    }

    /// Whether a seat is about to be ready, or to be dialled, so that it is too early to count.
    pub(crate) fn is_in_flux(&self) -> bool {
        self.members().into_iter().flatten().any(|node| {
            matches!(node.health, Err(Failure::Connecting))
                || self.standing(node) == Some(Standing::Behind)
                || self.standing(node) == Some(Standing::Learner) && self.can_copy()
        })
    }

    /// Whether enough nodes are ready for a learner to take its copy.
    pub(crate) fn can_copy(&self) -> bool {
        self.roster.as_ref().is_some_and(|roster| self.ready().count() >= roster.cover())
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

    /// Bounds on cluster time now.
    pub(crate) fn time(&self) -> Option<Bounds> {
        let (members, now) = (self.members(), clock::now());
        let clocks = members.iter().filter_map(|&node| Some(node?.contact()?.connection.clock()));
        Some(Reading::cluster(clocks, majority(members.len()), now)?.at(now))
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
        if denied.len() >= fatal {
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

    pub(super) fn adopt(&mut self, roster: Roster) {
        let is_news = |old: &Arc<Roster>| old.cluster != roster.cluster || old.stamp < roster.stamp;
        if self.roster.as_ref().is_none_or(is_news) {
            tracing::debug!(epoch = roster.stamp.epoch.0, seats = roster.seats.len(), "new roster");
            self.roster = Some(Arc::new(roster));
            self.nodes.iter().filter(|node| node.tried).for_each(|node| node.wake.notify_one());
            self.fill_seats();
        }
    }

    /// Works out what follows from a change. Returns the nodes that have no monitor yet.
    pub(super) fn reconcile(&mut self, config: &Config) -> Vec<Node> {
        let tried = self.configured().all(|node| node.tried);
        let witnesses: Vec<_> = self.members().into_iter().map(|node| node?.seen()).collect();
        let seen = self.nodes.iter().filter_map(Node::seen);
        let best = choice::roster(self.roster.as_deref(), &witnesses, seen, tried);
        if let Some(best) = best.filter(|&best| self.roster.as_deref() != Some(best)) {
            self.adopt(best.clone());
        }
        self.fill_seats();
        if tried {
            self.follow_hints(config);
        }
        let watched = std::mem::replace(&mut self.watched, self.next_id);
        self.nodes.iter().filter(|node| node.id >= watched).cloned().collect()
    }

    /// Finds each seat's node: the server that was admitted, or else one at the seat's address.
    /// No server fills two seats.
    fn fill_seats(&mut self) {
        let Some(roster) = self.roster.clone() else { return };
        let mut taken: Vec<_> =
            roster.seats.iter().map(|s| s.incarnation.run_id.as_str()).collect();
        let mut seats = Vec::new();
        for seat in &roster.seats {
            let admitted = |node: &Node| node.run_id() == Some(&seat.incarnation.run_id);
            let free = |node: &Node| node.run_id().is_none_or(|run_id| !taken.contains(&run_id));
            let nodes = self.nodes.iter().enumerate();
            let best = nodes
                .filter(|&(_, node)| admitted(node) || free(node) && node.leads_to(seat))
                .max_by_key(|&(_, node)| (admitted(node), node.health.is_ok(), node.configured));
            taken.extend(best.and_then(|(_, node)| node.run_id()));
            seats.push(best.map(|(place, _)| place));
        }
        for (seat, place) in roster.seats.iter().zip(&seats) {
            let Some(place) = *place else { continue };
            // Another address of the same server leads to the seat as well.
            let run_id = self.nodes[place].run_id().map(str::to_owned);
            let same = |node: &&mut Node| run_id.is_some() && node.run_id() == run_id.as_deref();
            for node in self.nodes.iter_mut().filter(same) {
                node.filled = Some((seat.number, seat.address.clone()));
            }
        }
        self.seats = seats;
    }

    /// Dials the roster's address for each seat that no other node fills, and lets go of the
    /// addresses that are of no more use.
    fn follow_hints(&mut self, config: &Config) {
        let Some(roster) = self.roster.clone() else { return };
        let needed = |node: &Node| {
            node.configured
                || node.pin.strong_count() > 0
                || self.place_of(node).is_some()
                || self.standing(node) == Some(Standing::Dropped)
        };
        let unfilled = |address: &str| {
            roster
                .seats
                .iter()
                .zip(&self.seats)
                .any(|(s, node)| node.is_none() && s.address == address)
        };
        let kept =
            self.nodes.iter().filter(|node| needed(node) || unfilled(node.endpoint.address()));
        let kept: Vec<_> = kept.cloned().collect();
        let hints = roster.seats.iter().map(|seat| seat.address.as_str());
        let hints: Vec<_> = hints.filter(|a| unfilled(a) && self.node_at(a).is_none()).collect();

        self.nodes = kept;
        for hint in hints {
            match config.endpoint(hint) {
                Ok(endpoint) if self.node_at(endpoint.address()).is_some() => {}
                Ok(endpoint) => {
                    let seat = roster.seats.iter().find(|seat| seat.address == hint);
                    self.add(endpoint).filled = seat.map(|seat| (seat.number, hint.to_owned()));
                }
                Err(error) => tracing::debug!(%error, "cannot dial an address from the roster"),
            }
        }
        self.fill_seats();
    }
}
