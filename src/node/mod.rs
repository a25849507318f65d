//! One Redis node: the connection, the scripts, and the formats that they read and write.
//!
//! A namespace is one hash with no TTL, so whatever takes its locks takes its roster too.
//! `docs/architecture.md` lists the fields.

pub(crate) mod checkup;
mod connection;
pub(crate) mod dial;
pub(crate) mod entry;
mod failure;
#[cfg(test)]
mod fuzz;
pub(crate) mod published;
pub(crate) mod scripts;
mod state;
pub(crate) mod wire;

pub(crate) use connection::{Connection, Subscription};
pub(crate) use failure::refusal;
pub(crate) use state::{Page, Report, Write};
