//! The library, through its public API, on real Redis servers.

mod bad_input;
mod election;
mod holding;
mod inspection;
mod multi;
mod mutex;
mod processes;
mod reentrant;
mod rw_lock;
mod semaphore;
mod servers;
mod shutdown;
mod striped;
#[path = "../support/mod.rs"]
mod support;
mod taking;
mod tasks;
mod tokens;
mod waiting;
