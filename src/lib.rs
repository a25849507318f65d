//! Distributed locks with fencing tokens on a quorum of independent Redis masters.

#[allow(dead_code)]
mod config;
mod error;
mod node;
mod protocol;
#[cfg(any(feature = "postgres", feature = "redis-store", feature = "sqlite"))]
pub mod store;
#[cfg(all(feature = "testing", unix))]
pub mod testing;

pub use config::Config;
pub use error::{Error, Failure, Loss, NodeFailure, Result, StoreError};
pub use protocol::token::{Access, Claim, Token};
