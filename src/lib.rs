//! Distributed locks with fencing tokens on a quorum of independent Redis masters.

mod admin;
#[cfg(any(test, feature = "chaos"))]
pub mod chaos;
mod client;
mod clock;
mod config;
mod entropy;
mod error;
mod lease;
pub mod limits;
mod node;
mod protocol;
#[cfg(test)]
mod simulation;
#[cfg(any(feature = "postgres", feature = "redis-store", feature = "sqlite"))]
pub mod store;
mod sync;
mod task;
mod telemetry;
#[cfg(all(unix, feature = "testing"))]
pub mod testing;
mod topology;

pub use admin::{
    Admin, Diagnosis, Event, Finding, Founding, Holder, HolderState, Init, LockEvent, LockInfo,
    NodeState, NodeStatus, Process, Severity, Status, Vitals, Waiter,
};
pub use client::Client;
pub use config::Config;
pub use error::{Error, Failure, Loss, NodeFailure, Result, StoreError};
pub use lease::Guard;
pub use protocol::token::{Access, Claim, Token};
pub use sync::{Election, Leader, Lock, Owner, RwLock, Striped};
