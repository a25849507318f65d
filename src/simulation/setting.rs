//! What stays the same throughout a run. Each seed gets only a few kinds of lock and of fault, so
//! that even a short run has them meet again and again.

use std::time::Duration;

use rand::RngExt;

use super::{
    faults::Fault,
    nodes,
    process::ProcessId,
    traffic::Usage,
    world::{self, millis, one_in, pick},
};
use crate::Config;

/// Clocks gain or lose up to this, so any two stay within the default `drift_factor` of 1%.
const DRIFT: f64 = 0.0049;

#[derive(Clone, Debug)]
pub(super) struct Setting {
    pub(super) seats: usize,
    pub(super) clients: usize,
    /// The lowest `max_lease` of the run.
    pub(super) lease: Duration,
    /// The first `max_lease`.
    pub(super) max_lease: Duration,
    pub(super) timeout: Duration,
    pub(super) latency: u64,
    pub(super) longest_page: Option<usize>,
    pub(super) drifts: bool,
    pub(super) clocks: Clocks,
    pub(super) usages: Vec<Usage>,
    pub(super) faults: Vec<Fault>,
    /// How long the faults go on.
    pub(super) storm: Duration,
}

/// The promises allow for one of two kinds of wrong clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Clocks {
    Right,
    /// Those of a minority step either way, and any number of nodes lose their state.
    MinoritySteps,
    /// All step back, and a quorum stays intact. The time is of no use to tokens then.
    AllStepBack,
}

impl Setting {
    /// A quiet one, for a story that brings its own traffic and faults.
    pub(super) fn quiet(seats: usize) -> Self {
        Self {
            seats,
            clients: 0,
            lease: Duration::from_secs(10),
            max_lease: Duration::from_secs(10),
            timeout: Duration::from_secs(1),
            latency: 1,
            longest_page: None,
            drifts: false,
            clocks: Clocks::Right,
            usages: Vec::new(),
            faults: Vec::new(),
            storm: Duration::ZERO,
        }
    }

    pub(super) fn random() -> Self {
        let is_large = one_in(100);
        let seats =
            if is_large { pick([4, 5, 5, 7]) } else { pick([1, 2, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5]) };
        let lease = millis(100..=300) * pick([1, 1, 1, 2]);
        let clocks = pick([Clocks::Right, Clocks::MinoritySteps, Clocks::AllStepBack]);
        let clocks = if seats < 3 || one_in(3) { Clocks::Right } else { clocks };
        let variety = if is_large { 6 } else { pick([1, 2, 3]) };
        let mut faults: Vec<_> = (0..=variety + 1).map(|_| pick(Fault::ALL)).collect();
        faults.extend((clocks != Clocks::Right).then_some(Fault::StepClock));
        Self {
            seats,
            clients: if is_large { 4 } else { pick([2, 2, 2, 3]) },
            lease,
            max_lease: lease * pick([1, 1, 2]),
            timeout: millis(50..=100) * pick([1, 1, 4]),
            latency: pick([0, 1, 2, 4]),
            longest_page: pick([None, None, Some(4)]),
            drifts: one_in(2),
            clocks,
            usages: (0..variety).map(|_| Usage::random(lease)).collect(),
            faults,
            storm: lease * if is_large { 8 } else { 2 },
        }
    }

    /// The highest `max_lease` of the run.
    pub(super) fn longest_lease(&self) -> Duration {
        self.lease * 2
    }

    pub(super) fn config(&self, nodes: impl IntoIterator<Item = usize>) -> Config {
        Config::new(nodes.into_iter().map(nodes::address)).unwrap().timeout(self.timeout)
    }

    pub(super) fn new_node(&self) -> usize {
        let gain = self.drift() * pick([-1.0, 1.0]);
        world::with(|world| {
            let (number, offset) = (world.new_node(), world.rng.random_range(-5000..=5000));
            let node = &mut world.nodes[number];
            (node.gain, node.offset) = (gain, offset);
            node.server.data.longest_page = self.longest_page;
            number
        })
    }

    pub(super) fn new_process(&self) -> ProcessId {
        let lag = self.drift();
        world::with(|world| world.new_process(lag))
    }

    fn drift(&self) -> f64 {
        if self.drifts { DRIFT * pick([0.1, 1.0]) } else { 0.0 }
    }
}
