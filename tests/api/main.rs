//! The library, through its public API, on real Redis servers.

mod tasks;
