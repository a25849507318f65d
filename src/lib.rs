//! Distributed locks with fencing tokens on a quorum of independent Redis masters.
//!
//! A lock is granted by a majority of the nodes, renewed in the background, and released when its
//! [`Guard`] is dropped. Each grant has a [`Token`] above that of every earlier holder, which
//! storage checks to stop a holder that was paused. A node that restarts has no vote until it has
//! been given a copy, which any running client does by itself.
//!
//! ```
//! use std::time::Duration;
//!
//! use redfence::Client;
//!
//! # async fn redeem(_: redfence::Token) {}
//! # #[tokio::main] async fn main() -> redfence::Result<()> {
//! # let cluster = redfence::testing::LocalCluster::start(3).await?;
//! # let config = cluster.config();
//! let client = Client::connect(config).await?;
//!
//! let guard = client.mutex("coupon:12345").try_lock_for(Duration::from_secs(1)).await?;
//! guard.protect(redeem(guard.token())).await?;
//! guard.release().await?;
//!
//! client.shutdown().await;
//! # Ok(()) }
//! ```
//!
//! # Where to look
//!
//! | For | See |
//! |---|---|
//! | nodes, credentials, TLS | [`Config`] |
//! | the kinds of lock | the methods of [`Client`] |
//! | leases, and ways to wait | [`Lock`] |
//! | holding, loss and release | [`Guard`] |
//! | refusing a stale holder's writes | the module `store` |
//! | founding, changing and inspecting a cluster | [`Admin`] |
//! | real servers that tests can kill | the module `testing` |
//! | what is refused | [`limits`], [`Error`] |
//!
//! # Features
//!
//! A service that only takes locks turns off the default features.
//!
//! | Feature | Adds |
//! |---|---|
//! | `cli` (default) | the `redfence` command, and all that it needs |
//! | `tls` | `rediss://` addresses, by rustls |
//! | `sqlite`, `postgres`, `redis-store` | the fence for rusqlite, tokio-postgres and Redis |
//! | `metrics` | measurements through the `metrics` facade |
//! | `testing` | local clusters and a fault proxy (Unix) |
//! | `chaos` | the fault runner's history and checker |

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
#[cfg(test)]
mod model;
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
