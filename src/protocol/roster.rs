//! Who is in the cluster, and the changes that lead from one roster to the next.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    quorum::{Quorum, cover, majority},
    token::Token,
};
use crate::limits;

/// Counts the rosters of one generation.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Epoch(pub(crate) u32);

impl Epoch {
    /// Before every epoch.
    pub(crate) const NONE: Self = Self(0);
    /// The epoch in which a generation is founded.
    pub(crate) const FIRST: Self = Self(1);
}

/// One unbroken life of the cluster. A later generation has a higher floor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Generation {
    /// Every token of the generation is above this.
    pub(crate) floor: Token,
    pub(crate) id: u64,
}

/// Names one roster. Every request carries one, and a node refuses any but its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub(crate) generation: Generation,
    pub(crate) epoch: Epoch,
}

/// One unbroken life of a node's state. A restart changes the `run_id`, and a flush takes the
/// nonce, which is written once and never again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Incarnation {
    pub(crate) run_id: String,
    pub(crate) nonce: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Seat {
    /// Stays the same when the node restarts or is replaced.
    pub(crate) number: u32,
    /// Where the node was last known to be. It holds no credentials.
    pub(crate) address: String,
    pub(crate) incarnation: Incarnation,
    pub(crate) admitted: Epoch,
}

/// A node that is to take a seat.
#[derive(Clone, Debug)]
pub(crate) struct Recruit {
    pub(crate) address: String,
    pub(crate) incarnation: Incarnation,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Roster {
    /// Stays the same from one generation to the next, and tells this cluster from others.
    pub(crate) cluster: u64,
    pub(crate) stamp: Stamp,
    pub(crate) max_lease: Duration,
    /// The longest lease that may still be running: above `max_lease` for a while after that was
    /// lowered.
    pub(crate) horizon: Duration,
    pub(crate) seats: Vec<Seat>,
    /// The number of the seat that is being removed.
    pub(crate) leaving: Option<u32>,
    /// The number of a seat that is to be removed once the last one, which replaces it, is ready.
    pub(crate) outgoing: Option<u32>,
}

impl Roster {
    pub(crate) fn found(
        cluster: u64,
        generation: Generation,
        max_lease: Duration,
        recruits: impl IntoIterator<Item = Recruit>,
    ) -> Self {
        let stamp = Stamp { generation, epoch: Epoch::FIRST };
        let seats = recruits.into_iter().zip(1..).map(|(recruit, n)| recruit.seat(n, stamp));
        Self {
            cluster,
            stamp,
            max_lease,
            horizon: max_lease,
            seats: seats.collect(),
            leaving: None,
            outgoing: None,
        }
    }

    /// Whether a roster that was read from a node keeps the rules that this module relies on.
    pub(crate) fn is_sound(&self) -> bool {
        let distinct = self.seats.iter().enumerate().all(|(place, seat)| {
            self.seats[..place].iter().all(|other| {
                other.number != seat.number && other.incarnation.run_id != seat.incarnation.run_id
            })
        });
        (1..=limits::SEATS).contains(&self.seats.len())
            && distinct
            && self.leaving.is_none_or(|_| self.seats.len() > 1 && self.leaver().is_some())
            && self.outgoing.is_none_or(|_| self.seats.len() > 1 && self.predecessor().is_some())
            && (self.max_lease..=limits::MAX_LEASE).contains(&self.horizon)
            && self.stamp.epoch.0 < u32::MAX
            && self.seats.iter().all(|seat| seat.number < u32::MAX)
    }

    pub(crate) fn majority(&self) -> usize {
        majority(self.seats.len())
    }

    /// How many ready nodes a copy must read to find every lease and token.
    pub(crate) fn cover(&self) -> usize {
        cover(self.seats.len())
    }

    /// The place of the seat that is being removed.
    pub(crate) fn leaver(&self) -> Option<usize> {
        self.seats.iter().position(|seat| Some(seat.number) == self.leaving)
    }

    /// The place of the seat that is to be removed once its successor is ready.
    pub(crate) fn predecessor(&self) -> Option<usize> {
        self.seats.iter().position(|seat| Some(seat.number) == self.outgoing)
    }

    /// While a seat leaves, a grant needs a majority both with it and without it. Among an even
    /// number of seats, every majority is both. Among an odd number, the leaver cannot count.
    pub(crate) fn quorum(&self) -> Quorum {
        let silent = self.leaver().filter(|_| self.seats.len() % 2 == 1);
        let voters = (0..self.seats.len()).filter(|&place| Some(place) != silent).collect();
        Quorum { voters, needed: self.majority() }
    }

    pub(crate) fn seat_of(&self, incarnation: &Incarnation) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.incarnation == *incarnation)
    }

    /// The roster of the next epoch, after `change`.
    fn next(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = self.clone();
        next.stamp.epoch.0 += 1;
        change(&mut next);
        next
    }

    /// Gives each of these places to a returned or a replacing node.
    pub(crate) fn admit(&self, recruits: impl IntoIterator<Item = (usize, Recruit)>) -> Self {
        self.next(|next| {
            for (place, recruit) in recruits {
                next.seats[place] = recruit.seat(next.seats[place].number, next.stamp);
            }
        })
    }

    pub(crate) fn add(&self, recruit: Recruit) -> Self {
        let number = self.seats.iter().map(|seat| seat.number).max().unwrap_or(0) + 1;
        self.next(|next| next.seats.push(recruit.seat(number, next.stamp)))
    }

    /// Replaces a seat by growing first, for a roster that has no quorum without it.
    pub(crate) fn succeed(&self, place: usize, recruit: Recruit) -> Self {
        Self { outgoing: Some(self.seats[place].number), ..self.add(recruit) }
    }

    /// Starts the removal of a seat. Its leases must reach the others before [`Self::remove`].
    pub(crate) fn drain(&self, place: usize) -> Self {
        self.next(|next| (next.leaving, next.outgoing) = (Some(next.seats[place].number), None))
    }

    pub(crate) fn remove(&self) -> Self {
        self.next(|next| {
            next.seats.retain(|seat| Some(seat.number) != self.leaving);
            next.leaving = None;
        })
    }

    pub(crate) fn with_max_lease(&self, max_lease: Duration) -> Self {
        self.next(|next| {
            next.max_lease = max_lease;
            next.horizon = next.horizon.max(max_lease);
        })
    }

    /// Forgets an earlier, longer `max_lease`, once its leases have run out.
    pub(crate) fn settle(&self) -> Self {
        self.next(|next| next.horizon = next.max_lease)
    }
}

impl Recruit {
    fn seat(self, number: u32, stamp: Stamp) -> Seat {
        Seat { number, address: self.address, incarnation: self.incarnation, admitted: stamp.epoch }
    }
}
