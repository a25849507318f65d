//! Counting seats.

use std::ops::{BitAnd, BitOr, Sub};

/// A majority of `seats`, however many of them answer.
pub(crate) const fn majority(seats: usize) -> usize {
    seats / 2 + 1
}

/// The fewest of `seats` that are sure to share one with every majority.
pub(crate) const fn cover(seats: usize) -> usize {
    seats - seats / 2
}

/// A set of seats, by their places in one roster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Seats(u16);

impl Seats {
    pub(crate) fn insert(&mut self, seat: usize) {
        self.0 |= 1 << seat;
    }

    pub(crate) fn contains(self, seat: usize) -> bool {
        self.0 & (1 << seat) != 0
    }

    pub(crate) fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = usize> {
        (0..(u16::BITS - self.0.leading_zeros()) as usize).filter(move |&seat| self.contains(seat))
    }

    pub(crate) fn filter(self, keep: impl Fn(usize) -> bool) -> Self {
        self.iter().filter(|&seat| keep(seat)).collect()
    }
}

impl FromIterator<usize> for Seats {
    fn from_iter<I: IntoIterator<Item = usize>>(seats: I) -> Self {
        Self(seats.into_iter().fold(0, |set, seat| set | 1 << seat))
    }
}

impl BitOr for Seats {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Seats {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Seats {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// Which seats vote on locks, and how many of them must agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Quorum {
    pub(crate) voters: Seats,
    pub(crate) needed: usize,
}

impl Quorum {
    pub(crate) fn is_met_by(self, seats: Seats) -> bool {
        (seats & self.voters).len() >= self.needed
    }
}
