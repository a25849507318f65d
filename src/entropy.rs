//! The one source of randomness that the library uses.

use std::time::Duration;

/// A random identifier.
pub(crate) fn id() -> u64 {
    #[cfg(test)]
    if let Some(simulated) = crate::simulation::random() {
        return simulated;
    }
    rand::random()
}

/// Between half of `delay` and all of it, so that clients do not retry in step.
pub(crate) fn jitter(delay: Duration) -> Duration {
    delay.mul_f64(0.5 + (id() % 1024) as f64 / 2048.0)
}

/// A jittered delay that doubles with each failure, from `first` up to `longest`.
pub(crate) fn backoff(failures: u32, first: Duration, longest: Duration) -> Duration {
    jitter(first.saturating_mul(1 << failures.min(20)).min(longest))
}
