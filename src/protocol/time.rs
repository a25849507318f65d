//! The two kinds of time, and how to tell the cluster's from the client's.

use std::{
    ops::{Add, Sub},
    time::Duration,
};

/// A reading of the client's monotonic clock, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Moment(u64);

impl Moment {
    pub(crate) const ORIGIN: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u64::MAX);

    fn micros(self) -> i64 {
        (self.0 / 1000) as i64
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// The time from `earlier` to this moment, or zero if it is not earlier.
impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A reading of a node's clock, or of cluster time, in microseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Timestamp(pub(crate) i64);

impl Timestamp {
    /// The time since `earlier`, or `None` if that is in the future.
    pub(crate) fn since(self, earlier: Self) -> Option<Duration> {
        self.0.checked_sub(earlier.0)?.try_into().ok().map(Duration::from_micros)
    }
}

/// A time that is known only between two bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub(crate) lower: Timestamp,
    pub(crate) upper: Timestamp,
}

impl Bounds {
    /// How far above the lower bound an estimate may be.
    const LEAD_MICROS: i64 = 1000;

    /// A good guess that a wrong upper bound cannot push into the future.
    pub(crate) fn estimate(self) -> Timestamp {
        self.upper.min(Timestamp(self.lower.0 + Self::LEAD_MICROS))
    }
}

/// What is known of another clock, to be carried forward on the client's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reading {
    bounds: Bounds,
    taken: Moment,
}

impl Reading {
    /// Bounds widen by one part in this many: 500 ppm, the most that NTP slews a clock.
    const WANDER: i64 = 2000;

    /// The clock showed `time` at some moment between `sent` and `received`.
    pub(crate) fn new(time: Timestamp, sent: Moment, received: Moment) -> Self {
        let upper = Timestamp(time.0 + (received.micros() - sent.micros()) + 1);
        Self { bounds: Bounds { lower: time, upper }, taken: received }
    }

    /// What the clock shows at `now`.
    pub(crate) fn at(self, now: Moment) -> Bounds {
        let passed = now.micros() - self.taken.micros();
        let wander = passed.abs() / Self::WANDER;
        Bounds {
            lower: Timestamp(self.bounds.lower.0 + passed - wander),
            upper: Timestamp(self.bounds.upper.0 + passed + wander),
        }
    }

    /// Narrows this reading by a later one. If they disagree the clock has stepped, and the later
    /// one stands alone.
    pub(crate) fn refine(self, later: Self) -> Self {
        let known = self.at(later.taken);
        let lower = known.lower.max(later.bounds.lower);
        let upper = known.upper.min(later.bounds.upper);
        if lower <= upper { Self { bounds: Bounds { lower, upper }, ..later } } else { later }
    }

    /// Cluster time: the median of all seats' clocks, as far as `nodes` tell it. A minority of
    /// wrong clocks can widen the bounds, but never move them off the right time.
    pub(crate) fn cluster(
        nodes: impl Iterator<Item = Self>,
        quorum: usize,
        now: Moment,
    ) -> Option<Self> {
        let (mut lowers, mut uppers): (Vec<_>, Vec<_>) =
            nodes.map(|node| node.at(now)).map(|bounds| (bounds.lower, bounds.upper)).unzip();
        lowers.sort_unstable();
        uppers.sort_unstable();
        let lower = lowers[lowers.len().checked_sub(quorum)?];
        Some(Self { bounds: Bounds { lower, upper: uppers[quorum - 1] }, taken: now })
    }
}
