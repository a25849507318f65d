//! The library, through its public API, on real Redis servers.

mod bad_input;
mod doctor;
mod election;
mod hand_off;
mod holding;
mod inspection;
#[path = "../support/logs.rs"]
mod logs;
mod misfits;
mod multi;
mod mutex;
#[cfg(feature = "tls")]
#[path = "../support/pki.rs"]
mod pki;
mod plain_keys;
mod processes;
mod reentrant;
mod rw_lock;
#[cfg(feature = "tls")]
mod security;
mod semaphore;
mod servers;
mod shutdown;
mod striped;
#[path = "../support/mod.rs"]
mod support;
mod taking;
mod tasks;
#[cfg(feature = "metrics")]
mod telemetry;
mod tokens;
mod topology;
mod waiting;
