//! Pure decisions. Nothing here does I/O, reads a clock or draws a random number: each function
//! takes the time and the nodes' answers, and returns what they mean or what to do next.

pub(crate) mod choice;
pub(crate) mod issuer;
pub(crate) mod offer;
pub(crate) mod paxos;
pub(crate) mod plan;
#[cfg(test)]
pub(crate) mod properties;
pub(crate) mod quorum;
pub(crate) mod record;
pub(crate) mod roster;
pub(crate) mod terms;
pub(crate) mod time;
pub(crate) mod token;
pub(crate) mod validity;
pub(crate) mod vote;
