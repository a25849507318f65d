//! Distributed locks with fencing tokens on a quorum of independent Redis masters.

mod error;
mod protocol;

pub use error::{Error, Failure, Loss, NodeFailure, Result};
pub use protocol::token::{Access, Claim, Token};
