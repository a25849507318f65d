//! Keeping a view up to date: its roster, the addresses to dial, and the node in each seat.

use std::sync::{Arc, Weak};

use super::{Node, View};
use crate::{
    Config, Failure, clock,
    config::Endpoint,
    protocol::{choice, record::Standing, roster::Roster, time::Moment},
};

impl View {
    pub(super) fn new(config: &Config) -> Self {
        let (nodes, seats) = (Vec::new(), Vec::new());
        let mut view = Self {
            roster: None,
            changed: Moment::ORIGIN,
            nodes,
            stopped: false,
            seats,
            watched: 0,
            next_id: 0,
        };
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

    /// Dials `endpoint` afresh, as it may come with credentials that were not known before. All
    /// who pin one address come to share one `pin`.
    pub(super) fn pin(&mut self, endpoint: Endpoint, pin: &mut Arc<()>) {
        let old = self.nodes.iter().position(|node| node.endpoint.address() == endpoint.address());
        if let Some(shared) = old.and_then(|old| self.nodes[old].pin.upgrade()) {
            *pin = shared;
        }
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

    pub(super) fn adopt(&mut self, roster: Roster) {
        let is_news = |old: &Arc<Roster>| old.cluster != roster.cluster || old.stamp < roster.stamp;
        if self.roster.as_ref().is_none_or(is_news) {
            tracing::debug!(epoch = roster.stamp.epoch.0, seats = roster.seats.len(), "new roster");
            if self.roster.replace(Arc::new(roster)).is_some() {
                self.changed = clock::now();
            }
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
