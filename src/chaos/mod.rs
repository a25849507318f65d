//! Evidence for the promises: what `redfence chaos` is made of.
//!
//! `live` runs traffic and faults on real processes, through the crate's public API alone. It
//! records a [`history`], which the [`checker`] judges and the `report` shows.

pub mod checker;
pub mod history;
#[cfg(all(unix, feature = "chaos"))]
pub mod live;
#[cfg(feature = "chaos")]
pub mod report;
