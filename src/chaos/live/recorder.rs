//! Stamps events with a clock that all processes of the machine share.

use std::{
    fmt::Display,
    io::{self, PipeWriter},
    sync::Arc,
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};

use crate::chaos::history::{Event, Record, Time};

/// Leases run on while the machine is suspended, so the history's clock must too.
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

#[derive(Clone)]
pub(super) struct Recorder {
    /// What the clock read when the run began.
    pub origin: Duration,
    pipe: Arc<PipeWriter>,
}

impl Recorder {
    pub fn starting_now(pipe: PipeWriter) -> Self {
        Self::new(read_clock(), pipe)
    }

    pub fn new(origin: Duration, pipe: PipeWriter) -> Self {
        Self { origin, pipe: Arc::new(pipe) }
    }

    /// The way into the history for another process.
    pub fn pipe(&self) -> io::Result<PipeWriter> {
        self.pipe.try_clone()
    }

    pub fn now(&self) -> Time {
        read_clock().saturating_sub(self.origin).into()
    }

    pub fn record(&self, event: Event) {
        self.record_at(self.now(), event);
    }

    /// Returns once the record is safe from a kill of this process.
    pub fn record_at(&self, at: Time, event: Event) {
        // The pipe breaks only if the history cannot be saved, which its reader reports.
        let _ = Record { at, event }.write(&*self.pipe);
    }

    pub fn fail(&self, what: impl Display) {
        self.record(Event::Failed { what: format!("{:.400}", what.to_string()) });
    }
}

fn read_clock() -> Duration {
    clock_gettime(CLOCK).try_into().expect("a monotonic clock is not negative")
}
