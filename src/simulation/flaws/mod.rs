//! Simplifications that look harmless, and give up P1 or P2. Each is put in from outside the
//! library, by patching a script as a node loads it or by having the node lie.

mod tests;

use super::{
    nodes::KEY,
    server::{Patch, Server},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    /// The token is the largest of per-node counters.
    CountedTokens,
    /// A restarted node votes at once.
    VoteAfterRestart,
    /// A node is readmitted without a new epoch, so requests from before are not fenced.
    NoNewEpoch,
    /// Seats are removed with no merge in between.
    NoMerge,
    /// A node votes for an acquisition whose entry was copied in, beside a conflicting one.
    VoteForCopy,
    /// A release hands the lock over under its token, whatever the floor is.
    OfferBelowFloor,
}

impl Flaw {
    pub(super) const ALL: [Self; 6] = [
        Self::CountedTokens,
        Self::VoteAfterRestart,
        Self::NoNewEpoch,
        Self::NoMerge,
        Self::VoteForCopy,
        Self::OfferBelowFloor,
    ];

    pub(super) fn patch(self) -> Option<Patch> {
        Some(match self {
            Self::VoteAfterRestart => return None,
            // Clients propose one more than the highest floor that they have seen.
            Self::CountedTokens => (
                "= unpack_from(OP, batch, cursor)",
                "= unpack_from(OP, batch, cursor)
                 if kind >= RENEW then token = max(floor, highest) + 1 end",
            ),
            Self::NoNewEpoch => (
                "values[GATE] ~= ARGV[1]",
                "(values[GATE] or ''):gsub('%.%d+', '') ~= ARGV[1]:gsub('%.%d+', '')",
            ),
            Self::NoMerge => (
                "for _, new in ipairs(decode(op.payload)) do",
                "for _, new in ipairs(decode(draining == 0 and op.payload)) do",
            ),
            Self::OfferBelowFloor => ("op.token > floor", "op.token > 0"),
            Self::VoteForCopy => (
                "if not own and size >= limit then",
                "if own and own.state == COPIED then return DONE, own.permit
                 elseif not own and size >= limit then",
            ),
        })
    }

    /// Restarts a server in the flaw's own way, if it has one.
    pub(super) fn restart(self, server: &mut Server) -> bool {
        if self == Self::VoteAfterRestart {
            // The run id and the record stay, so nothing shows that the locks have gone.
            let hash = server.data.hashes.entry(KEY.to_vec()).or_default();
            hash.retain(|field, _| !field.starts_with(b":"));
        }
        self == Self::VoteAfterRestart
    }
}
