//! The library, through its public API, on real Redis servers.

mod reentrant;
mod semaphore;
#[path = "../support/mod.rs"]
mod support;
mod taking;
mod tasks;
