//! The one clock that the library reads. The client's wall clock is never used.

use std::time::Duration;

use crate::protocol::time::Moment;

/// Timers stand still while the machine is suspended, so no sleep is longer than this.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub(crate) fn now() -> Moment {
    #[cfg(test)]
    if let Some(simulated) = crate::simulation::now() {
        return Moment::ORIGIN + simulated;
    }
    Moment::ORIGIN + elapsed()
}

/// Reads a monotonic clock that counts the time for which the machine was suspended.
#[cfg(target_os = "linux")]
fn elapsed() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Reads the platform's monotonic clock.
#[cfg(not(target_os = "linux"))]
fn elapsed() -> Duration {
    static ORIGIN: std::sync::LazyLock<std::time::Instant> =
        std::sync::LazyLock::new(std::time::Instant::now);
    ORIGIN.elapsed()
}

/// How long to sleep on the way to `moment`. The caller looks at the clock again afterwards.
pub(crate) fn nap_before(moment: Moment) -> Duration {
    (moment - now()).min(LONGEST_SLEEP)
}
