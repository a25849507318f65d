//! What the nodes' answers to one request add up to.
//!
//! Only answers to the same request are ever added up. So they share a stamp and a start of
//! validity, and a grant that its owner has since given back is never counted.

use std::time::Duration;

use super::{
    quorum::{Quorum, Seats},
    token::Token,
};
use crate::limits;

/// One node's answer about one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// The node did as it was asked.
    Granted {
        permit: u16,
        /// The owner has had this very grant since its previous request.
        kept: bool,
    },
    /// Somebody else holds the name.
    Held(Prospect),
    /// Whoever is in the way is about to take the name, or to give way.
    Contested(Prospect),
    /// An operator broke this owner's lock.
    Revoked,
    /// Others use the name with this many permits or stripes.
    Mismatch(u16),
    /// The name's queue is full.
    Full,
    /// The node could not carry out this one operation.
    Failed,
}

/// How long a refused waiter can expect to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Prospect {
    /// How many wait ahead of it.
    pub(crate) place: u16,
    /// When the first holder's lease ends, unless it is renewed.
    pub(crate) frees_in: Duration,
}

/// Which seats have replied to a batch.
#[derive(Clone, Debug)]
pub(crate) struct Turnout {
    pub(crate) quorum: Quorum,
    /// Seats that answered every operation.
    pub(crate) voted: Seats,
    /// Seats that will not vote.
    pub(crate) failed: Seats,
    /// The failed seats that are expected back in a moment.
    pub(crate) changing: Seats,
    /// For each seat that voted, the highest token of any earlier holder.
    pub(crate) floors: [Token; limits::SEATS],
}

impl Turnout {
    pub(crate) fn new(quorum: Quorum) -> Self {
        let none = Seats::default();
        Self { quorum, voted: none, failed: none, changing: none, floors: Default::default() }
    }

    fn pending(&self) -> Seats {
        self.quorum.voters - self.voted - self.failed
    }

    /// Whether a quorum has replied, or never will.
    pub(crate) fn is_in(&self) -> bool {
        self.quorum.is_met_by(self.voted) || !self.quorum.is_met_by(self.voted | self.pending())
    }
}

/// The answers to one operation. For several names, a seat grants only if it grants them all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    refused: Seats,
    held: Seats,
    fresh: Seats,
    failed: Seats,
    permits: [u16; limits::SEATS],
    prospect: Option<Prospect>,
    objection: Option<Verdict>,
    objectors: Seats,
}

/// The result of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// A quorum agreed.
    Won { permit: u16 },
    /// These seats, a quorum, granted the name, but the token is too low: ask again with a higher.
    Confirm { permit: u16, granted: Seats },
    /// A quorum granted a permit, but not the same one. Most granted this one.
    Split { permit: u16 },
    /// Somebody else is in the way: for good if `firm`, otherwise perhaps for a moment only.
    Busy { firm: bool, granted: usize, prospect: Prospect },
    /// An operator broke this owner's lock.
    Revoked,
    /// Others use the name with this many permits or stripes.
    Mismatch(u16),
    /// The name's queue is full.
    Full,
    /// Too few seats voted: for good if `firm`, otherwise because the roster is changing.
    NoQuorum { firm: bool },
}

/// The token that an acquisition proposes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Proposal {
    pub(crate) token: Token,
    /// The seats that granted the previous request, under the same stamp, with floors that this
    /// token is above.
    pub(crate) confirms: Seats,
}

impl Tally {
    pub(crate) fn add(&mut self, seat: usize, answer: Answer) {
        match answer {
            Answer::Granted { permit, kept } => {
                self.permits[seat] = permit;
                if !kept {
                    self.fresh.insert(seat);
                }
                return;
            }
            Answer::Held(prospect) => {
                self.held.insert(seat);
                self.expect(prospect);
            }
            Answer::Contested(prospect) => self.expect(prospect),
            Answer::Revoked => self.object(seat, Verdict::Revoked),
            Answer::Mismatch(theirs) => self.object(seat, Verdict::Mismatch(theirs)),
            Answer::Full => self.object(seat, Verdict::Full),
            Answer::Failed => self.failed.insert(seat),
        }
        self.refused.insert(seat);
    }

    fn expect(&mut self, new: Prospect) {
        let old = self.prospect.unwrap_or(new);
        let (place, frees_in) = (old.place.min(new.place), old.frees_in.min(new.frees_in));
        self.prospect = Some(Prospect { place, frees_in });
    }

    fn object(&mut self, seat: usize, objection: Verdict) {
        self.objectors.insert(seat);
        if self.objection != Some(Verdict::Revoked) {
            self.objection = Some(objection);
        }
    }

    /// The seats that answered, but did not grant.
    pub(crate) fn refused(&self) -> Seats {
        self.refused
    }

    /// The seats that could not carry out the operation.
    pub(crate) fn failed(&self) -> Seats {
        self.failed
    }

    /// The verdict, from the first moment at which it is certain. Only an acquisition has a
    /// proposal.
    pub(crate) fn verdict(&self, turnout: &Turnout, proposal: Option<Proposal>) -> Option<Verdict> {
        if self.objection == Some(Verdict::Revoked) {
            return self.objection;
        }
        let (quorum, pending) = (turnout.quorum, turnout.pending());
        let any_permit = (turnout.voted - self.refused) & quorum.voters;
        let (permit, granted) = self.likeliest_permit(any_permit);

        if quorum.is_met_by(granted) {
            let stands = proposal.is_none_or(|p| quorum.is_met_by(self.above(granted, turnout, p)));
            return Some(if stands {
                Verdict::Won { permit }
            } else {
                Verdict::Confirm { permit, granted }
            });
        }
        if quorum.is_met_by(granted | pending) {
            return None;
        }
        if quorum.is_met_by(any_permit) {
            return Some(Verdict::Split { permit });
        }

        let answered = turnout.voted - self.failed;
        let gone = (turnout.failed - turnout.changing) | self.failed;
        if !quorum.is_met_by(answered) {
            let firm = !quorum.is_met_by(quorum.voters - gone);
            return (!quorum.is_met_by(answered | pending)).then_some(Verdict::NoQuorum { firm });
        }
        if !quorum.is_met_by(quorum.voters - gone - self.objectors) {
            return self.objection;
        }
        Some(Verdict::Busy {
            firm: !quorum.is_met_by(quorum.voters - gone - self.held),
            granted: granted.len(),
            prospect: self.prospect.unwrap_or(Prospect { place: 0, frees_in: Duration::MAX }),
        })
    }

    /// The permit that most of these seats granted, and the seats that did.
    fn likeliest_permit(&self, seats: Seats) -> (u16, Seats) {
        if self.permits == [0; limits::SEATS] {
            return (0, seats);
        }
        let backers = |permit| (permit, seats.filter(|seat| self.permits[seat] == permit));
        let candidates = seats.iter().map(|seat| backers(self.permits[seat]));
        candidates.max_by_key(|&(permit, seats)| (seats.len(), permit)).unwrap_or_default()
    }

    /// The seats that show the token to be above every earlier holder's (P2). A floor also rises
    /// with traffic on other names. So a seat that has kept its grant is judged by the floor it
    /// had when it granted, and that traffic cannot starve a confirmation.
    fn above(&self, granted: Seats, turnout: &Turnout, proposal: Proposal) -> Seats {
        let confirmed = (granted & proposal.confirms) - self.fresh;
        confirmed | granted.filter(|seat| proposal.token > turnout.floors[seat])
    }
}
