//! The real binary, on real Redis servers.
#![cfg(unix)]

mod contention;
mod demo;
mod doctor;
mod exit_codes;
mod harness;
mod limits;
mod operating;
#[path = "../support/postgres.rs"]
#[allow(dead_code)]
mod postgres_server;
mod secrets;
mod seeing;
#[cfg(target_os = "linux")]
mod supervision;
#[path = "../support/mod.rs"]
mod support;
#[cfg(target_os = "linux")]
mod terminal;
mod tools;
