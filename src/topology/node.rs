//! One address that a client dials, and what it last saw there.

use std::sync::{Arc, Weak};

use tokio::sync::Notify;

use crate::{
    Failure, NodeFailure,
    config::Endpoint,
    node::{Connection, Report},
    protocol::{record::Observation, roster::Seat},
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
    pub(super) filled: Option<(u32, String)>,
    pub(super) pin: Weak<()>,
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
    pub(super) fn leads_to(&self, seat: &Seat) -> bool {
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
