//! How much of a lease a holder may trust.

use std::time::Duration;

use super::time::Moment;

/// The fraction by which two clocks may disagree on a span of time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Drift(pub(crate) f64);

impl Drift {
    /// Covers the granularity of timers.
    const SLACK: Duration = Duration::from_millis(2);

    fn margin(self, lease: Duration) -> Duration {
        lease.mul_f64(self.0) + Self::SLACK
    }

    /// When validity ends, for votes on a request that left after `sent`. No node's entry expires
    /// before then (P1).
    pub(crate) fn valid_until(self, sent: Moment, lease: Duration) -> Moment {
        sent + lease.saturating_sub(self.margin(lease))
    }

    /// How long to wait, on any clock, to be sure that a lease of this length is over.
    pub(crate) fn outlast(self, lease: Duration) -> Duration {
        lease + self.margin(lease)
    }
}
