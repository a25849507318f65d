//! The library, through its public API, on real Redis servers.

#[path = "../support/mod.rs"]
mod support;
mod tasks;
