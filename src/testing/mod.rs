//! Real Redis servers for tests, and the means to make them fail.
//!
//! [`LocalCluster`] harms nodes: it kills, restarts, freezes and flushes them, and steps their
//! clocks. [`Proxies`] harm the network between one client and the nodes.
//!
//! ```
//! use redfence::testing::LocalCluster;
//!
//! # #[tokio::main] async fn main() -> redfence::Result<()> {
//! let cluster = LocalCluster::start(3).await?;
//! cluster.kill(0).await;
//! cluster.restart(0).await;
//!
//! let network = cluster.proxied();
//! network.cut_off(1); // only for a client that connects with `network.config()`
//! # Ok(()) }
//! ```

mod builder;
mod clock;
mod cluster;
mod janitor;
mod link;
mod proxies;
mod server;
#[cfg(test)]
mod tests;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use builder::Builder;
pub use cluster::LocalCluster;
pub use link::Direction;
pub use proxies::{Proxies, Route};

/// Ignores poisoning, because cleaning up must work while a test panics.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
