//! Evidence for the promises: a recorded [`history`], and a [`checker`] that reads it.

pub mod checker;
pub mod history;
