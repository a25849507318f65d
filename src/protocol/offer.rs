//! What the offers that a waiter gets add up to.
//!
//! A release brings a token for whoever is next. Each node grants that waiter's last request under
//! this token, and tells the waiter. To the protocol this is one more request for the lock, which
//! the releaser sent on the waiter's behalf. So only offers that one release caused are added up.

use super::{
    quorum::{Quorum, Seats},
    token::Token,
};

/// One node's vote. A node makes it only if the token is above its floor (P2).
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Offer {
    /// The waiter's batch that had the request.
    pub(crate) asked: u64,
    /// The client that released, and its batch.
    pub(crate) release: (String, u64),
    pub(crate) token: Token,
    pub(crate) permit: u16,
}

/// The offers for one request. They must be dropped before the next request is sent, since that
/// gives the grants back (P1).
pub(crate) struct Offers {
    asked: u64,
    got: Vec<(usize, Offer)>,
}

impl Offers {
    pub(crate) fn for_batch(asked: u64) -> Self {
        Self { asked, got: Vec::new() }
    }

    /// Takes in a seat's offer, and returns whether a quorum has now made it.
    pub(crate) fn add(&mut self, seat: usize, offer: &Offer, quorum: Quorum) -> bool {
        if offer.asked != self.asked {
            return false;
        }
        self.got.retain(|(other, _)| *other != seat);
        self.got.push((seat, offer.clone()));
        let backers = self.got.iter().filter(|(_, other)| other == offer).map(|(seat, _)| *seat);
        quorum.is_met_by(Seats::from_iter(backers))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer() -> Offer {
        Offer { asked: 7, release: ("a".into(), 3), token: Token::default().plus(9), permit: 0 }
    }

    /// Whether these offers win among three seats, when a fourth is leaving.
    fn win(offers: [(usize, Offer); 2]) -> bool {
        let quorum = Quorum { voters: (0..3).collect(), needed: 2 };
        let mut all = Offers::for_batch(7);
        offers.iter().any(|(seat, offer)| all.add(*seat, offer, quorum))
    }

    #[test]
    fn only_a_quorum_of_voters_wins() {
        assert!(win([(0, offer()), (2, offer())]));
        assert!(!win([(0, offer()), (0, offer())]));
        assert!(!win([(0, offer()), (3, offer())]));
    }

    #[test]
    fn offers_that_differ_are_not_added_up() {
        for other in [
            Offer { release: ("b".into(), 3), ..offer() },
            Offer { release: ("a".into(), 4), ..offer() },
            Offer { token: offer().token.plus(1), ..offer() },
            Offer { permit: 1, ..offer() },
        ] {
            assert!(!win([(0, offer()), (1, other.clone())]), "{other:?}");
        }
    }

    #[test]
    fn offers_for_an_earlier_request_count_for_nothing() {
        assert!(!win([0, 1].map(|seat| (seat, Offer { asked: 6, ..offer() }))));
    }
}
