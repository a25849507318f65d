//! Proposing tokens.
//!
//! The largest of per-node counters would be wrong: failed attempts raise one node's counter, and
//! the next quorum may not include that node. So the client proposes a token, and it stands only
//! once a quorum has stored it and shown it to be above every earlier one (see `vote`).

use super::{time::Timestamp, token::Token};

/// The tokens of one grant: the first holder's, and those of the tasks it is passed on to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Range {
    pub(crate) first: Token,
    /// What the nodes store, so that the next grant is above the whole range.
    pub(crate) last: Token,
}

impl Range {
    pub(crate) fn of(token: Token) -> Self {
        Self { first: token, last: token }
    }

    /// The range without its first token, if any are left.
    pub(crate) fn rest(self) -> Option<Self> {
        (self.first < self.last).then(|| Self { first: self.first.plus(1), ..self })
    }
}

/// Proposes cluster time, raised above every token that this client has seen.
#[derive(Clone, Debug, Default)]
pub(crate) struct Issuer {
    highest: Token,
}

impl Issuer {
    /// Ranges stop when tokens are this far ahead of the clock. Otherwise they could outrun it,
    /// and it is the clock that keeps tokens rising when every node loses its state (P2).
    const LEAD_MICROS: i64 = 2000;

    pub(crate) fn observe(&mut self, token: Token) {
        self.highest = self.highest.max(token);
    }

    /// The first token for every name in one batch.
    pub(crate) fn propose(&mut self, now: Timestamp) -> Token {
        self.highest = self.highest.plus(1).max(Token::saturating(now.0));
        self.highest
    }

    /// Extends a proposal by up to `passes` more tokens.
    pub(crate) fn reserve(&mut self, first: Token, passes: usize, now: Timestamp) -> Range {
        let room = (now.0 + Self::LEAD_MICROS - first.get()).max(0);
        let last = first.plus(room.min(passes as i64));
        self.observe(last);
        Range { first, last }
    }
}
