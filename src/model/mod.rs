//! A model check of roster changes, copying, tokens and refounding.
//!
//! Every decision is made by the real functions of `protocol`. The model stands in for the rest:
//! `node` for the Lua scripts, `client` for the engine and `healer` for the watcher. Two clients
//! want one exclusive lock. Any request may be delayed for any time, or lost.
//!
//! It leaves out waiting, shared locks, hand-off, copies of several pages, tombstones and clocks
//! that disagree. `tests` has the scenarios, and prints how many states each has:
//!
//! ```text
//! cargo test --lib model -- --nocapture
//! cargo test --lib model -- --nocapture --ignored
//! ```

mod client;
mod goals;
mod healer;
mod node;
mod scenario;
mod shared;
mod survey;
mod tests;
mod world;
