//! Spans, log events and metrics. `docs/monitoring.md` describes each.
//!
//! With no subscriber and no recorder, the lock path reads no clock and allocates nothing here.
//! Names are logged as strings, never with `%`, so that subscribers escape them.

#[cfg(feature = "metrics")]
pub(crate) mod metrics;

use std::time::Duration;

use tracing::{Span, debug_span, field::Empty};

use crate::{Error, Failure, Guard, Loss, Result, Token, protocol::terms::Request};

/// One call that waits for a lock.
pub(crate) struct Wait {
    span: Span,
    outcome: &'static str,
    #[cfg(feature = "metrics")]
    stopwatch: metrics::Stopwatch,
}

impl Wait {
    pub(crate) fn begin(request: &Request) -> Self {
        let (name, mode) = (request.name(), request.terms.mode.as_str());
        Self {
            span: debug_span!("acquire", name, mode, token = Empty, outcome = Empty),
            outcome: "cancelled",
            #[cfg(feature = "metrics")]
            stopwatch: metrics::wait_began(),
        }
    }

    pub(crate) fn end(mut self, result: Result<Guard>) -> Result<Guard> {
        self.outcome = match &result {
            Ok(guard) => {
                self.span.record("token", guard.token().get());
                "granted"
            }
            Err(Error::Busy { .. } | Error::QueueFull { .. }) => "busy",
            Err(Error::NoQuorum { .. }) => "no_quorum",
            Err(_) => "error",
        };
        result
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.span.record("outcome", self.outcome);
        #[cfg(feature = "metrics")]
        metrics::wait_ended(&self.stopwatch, self.outcome);
    }
}

/// The life of one guard.
pub(crate) struct Holding {
    pub(crate) span: Span,
    #[cfg(feature = "metrics")]
    stopwatch: metrics::Stopwatch,
}

impl Holding {
    pub(crate) fn begin(request: &Request, token: Token) -> Self {
        Self {
            span: debug_span!("hold", name = request.name(), token = token.get()),
            #[cfg(feature = "metrics")]
            stopwatch: metrics::hold_began(),
        }
    }
}

#[cfg(feature = "metrics")]
impl Drop for Holding {
    fn drop(&mut self) {
        metrics::hold_ended(&self.stopwatch);
    }
}

/// A guard has stopped being valid.
#[cold]
pub(crate) fn lost(name: &str, token: Token, loss: &Loss) {
    let reason = match loss {
        Loss::NotRenewed { .. } => "not_renewed",
        Loss::Expired => "expired",
        Loss::LongestHold => "longest_hold",
        Loss::Broken => "broken",
        Loss::Refounded => "refounded",
        Loss::Shutdown => "shutdown",
    };
    tracing::warn!(name, token = token.get(), reason, detail = loss.to_string(), "lock lost");
    #[cfg(feature = "metrics")]
    metrics::lost(reason);
}

pub(crate) fn renewed(name: &str) {
    tracing::trace!(name, "renewed");
    #[cfg(feature = "metrics")]
    metrics::renewed();
}

pub(crate) fn renewal_failed(name: &str, nodes: &[crate::NodeFailure]) {
    tracing::debug!(name, ?nodes, "a renewal failed");
    #[cfg(feature = "metrics")]
    metrics::renewal_failed();
}

/// The watchdog has got round to a lease, `delay` after it meant to.
pub(crate) fn watchdog_ticked(name: &str, delay: Duration, lease: Duration) {
    let is_late = delay > lease / 10;
    if is_late {
        tracing::info!(name, ?delay, "a renewal is late: the process was paused or overloaded");
    }
    #[cfg(feature = "metrics")]
    metrics::watchdog_ticked(delay, is_late);
}

/// A node did not vote on a batch. Heartbeats only read, so they miss a node that refuses writes.
pub(crate) fn batch_failed(node: &str, failure: &Failure) {
    if let Failure::Server(error) | Failure::Denied(error) = failure {
        tracing::debug!(node, error, "a node refused a batch");
        #[cfg(feature = "metrics")]
        metrics::batch_refused(node);
    }
}
