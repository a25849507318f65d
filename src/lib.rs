//! Distributed locks with fencing tokens on a quorum of independent Redis masters.

mod error;
mod protocol;
#[cfg(any(feature = "postgres", feature = "redis-store", feature = "sqlite"))]
pub mod store;

pub use error::{Error, Failure, Loss, NodeFailure, Result, StoreError};
pub use protocol::token::{Access, Claim, Token};
