//! When a command must be stopped, given the validity that its lock has left.

use std::time::Duration;

use nix::time::ClockId;

/// The longest time from TERM to KILL.
pub const GRACE: Duration = Duration::from_secs(5);

/// The most by which KILL comes before the end of validity.
const KILL_MARGIN: Duration = Duration::from_secs(1);

/// The time on a monotonic clock that all processes share, and that counts suspend.
pub fn now() -> Duration {
    #[cfg(target_os = "linux")]
    const CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;
    CLOCK.now().expect("every Unix has a monotonic clock").into()
}

/// Two moments on the clock of [`now`]. Each renewal moves them on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    /// When the command is asked to end.
    pub term: Duration,
    /// When it is ended.
    pub kill: Duration,
}

impl Deadline {
    /// The deadline of a lease whose validity ends at `end`. Renewal begins with two thirds of
    /// the lease left, so it has had several tries by the time that only a quarter is.
    pub fn before(end: Duration, lease: Duration) -> Self {
        Self {
            term: end.saturating_sub(lease / 4),
            kill: end.saturating_sub(KILL_MARGIN.min(lease / 10)),
        }
    }

    pub fn is_due(self) -> bool {
        now() >= self.term
    }

    /// When KILL follows a TERM that is sent now.
    pub fn kill_after(self, grace: Duration) -> Duration {
        self.kill.min(now() + grace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn term_comes_before_kill_and_both_within_validity() {
        let end = Duration::from_secs(1_000_000);
        for lease in [10, 300, 1_000, 30_000, 86_400_000].map(Duration::from_millis) {
            let Deadline { term, kill } = Deadline::before(end, lease);
            let renewal = end - lease * 2 / 3;
            assert!(renewal < term && term < kill && kill < end, "{lease:?}");
        }
    }
}
