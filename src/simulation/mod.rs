//! Deterministic simulation of the real engine, watcher, administration and Lua scripts.
//!
//! A [`run`] draws a [`setting`] from its seed, founds a [`cluster`] and lets [`traffic`] meet
//! [`faults`]. Then it requires the cluster to heal, and gives the history to the checker that
//! `redfence chaos` uses. Only the [`process`]es, the [`network`] and the Redis [`server`] are
//! stand-ins, and time is tokio's paused clock. [`flaws`] shows that the checks can fail.
//!
//! The library comes here through four seams, which exist only in test builds and only act on a
//! thread that is running a simulation: `clock`, `entropy`, `task` and `node::dial`.
//!
//! `scripts/simulate FROM COUNT` runs seeds in an optimised build.

mod cluster;
mod faults;
mod flaws;
mod network;
mod nodes;
mod process;
mod run;
mod server;
mod setting;
mod short_cuts;
mod summary;
mod tests;
mod traffic;
mod world;

use std::time::Duration;

use rand::RngExt;

pub(crate) use self::{network::dial, process::adopt};

pub(crate) fn is_running() -> bool {
    world::if_any(|_| ()).is_some()
}

/// The clock of the running process.
pub(crate) fn now() -> Option<Duration> {
    // A real clock is far from zero, which the library takes to be long ago.
    world::if_any(|world| Duration::from_secs(1000) + world.local_time())
}

pub(crate) fn random() -> Option<u64> {
    world::if_any(|world| world.rng.random())
}
