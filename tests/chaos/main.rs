//! Chaos runs with the real binary, and the checker on a lock that does break.
#![cfg(unix)]

mod command;
mod redlock;
#[path = "../support/mod.rs"]
mod support;
