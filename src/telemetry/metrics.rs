//! What goes to the `metrics` facade. No label holds a lock's name, so the series are bounded.

use std::{sync::Arc, time::Duration};

use metrics::{
    Gauge, IntoF64, Label, Unit, counter, describe_counter, describe_gauge, describe_histogram,
    gauge, histogram,
};

use crate::{NodeState, Status, clock, protocol::time::Moment, topology::Topology};

/// How often the gauges of the cluster are set.
const REFRESH: Duration = Duration::from_secs(1);

/// When something began, if a recorder cares.
pub(super) struct Stopwatch(Option<Moment>);

impl Stopwatch {
    /// Counts one more in `running`. The facade works out an amount only for a live gauge, which
    /// is the one way to tell that there is a recorder.
    fn start(running: &Gauge) -> Self {
        let mut stopwatch = Self(None);
        running.increment(&mut stopwatch);
        stopwatch
    }

    fn elapsed(&self) -> Option<Duration> {
        self.0.map(|began| clock::now() - began)
    }
}

impl IntoF64 for &mut Stopwatch {
    fn into_f64(self) -> f64 {
        self.0 = Some(clock::now());
        1.0
    }
}

pub(super) fn wait_began() -> Stopwatch {
    Stopwatch::start(&gauge!("redfence_waiting"))
}

pub(super) fn wait_ended(stopwatch: &Stopwatch, outcome: &'static str) {
    let Some(waited) = stopwatch.elapsed() else { return };
    gauge!("redfence_waiting").decrement(1);
    counter!("redfence_acquisitions_total", "outcome" => outcome).increment(1);
    histogram!("redfence_wait_seconds", "outcome" => outcome).record(waited);
}

pub(super) fn hold_began() -> Stopwatch {
    Stopwatch::start(&gauge!("redfence_guards"))
}

pub(super) fn hold_ended(stopwatch: &Stopwatch) {
    let Some(held) = stopwatch.elapsed() else { return };
    gauge!("redfence_guards").decrement(1);
    histogram!("redfence_hold_seconds").record(held);
}

pub(super) fn lost(reason: &'static str) {
    counter!("redfence_losses_total", "reason" => reason).increment(1);
}

pub(super) fn renewed() {
    counter!("redfence_renewals_total", "outcome" => "renewed").increment(1);
}

pub(super) fn renewal_failed() {
    counter!("redfence_renewals_total", "outcome" => "failed").increment(1);
}

pub(super) fn watchdog_ticked(delay: Duration, is_late: bool) {
    histogram!("redfence_watchdog_delay_seconds").record(delay);
    counter!("redfence_watchdog_late_total").increment(is_late.into());
}

pub(super) fn batch_refused(node: &str) {
    counter!("redfence_node_errors_total", "node" => node.to_owned()).increment(1);
}

/// Keeps the gauges of the cluster up to date, until it is dropped.
pub(crate) async fn follow(topology: Arc<Topology>) {
    let mut gauges = Gauges(Vec::new());
    loop {
        let status = Status::of(&topology.view(), &topology.config.namespace);
        // Each time, as the recorder may be installed after the client has connected.
        describe();
        start_counters(&status);
        gauges.set(readings(&status));
        tokio::time::sleep(REFRESH).await;
    }
}

type Series = (&'static str, Vec<Label>);

fn readings(status: &Status) -> Vec<(Series, f64)> {
    use NodeState::*;

    let namespace = Label::new("namespace", status.namespace.clone());
    let mut readings = vec![
        (("redfence_seats", vec![namespace.clone()]), status.seats as f64),
        (("redfence_seats_ready", vec![namespace.clone()]), status.ready as f64),
        (("redfence_seats_needed", vec![namespace.clone()]), status.quorum as f64),
    ];
    for node in &status.nodes {
        let labels = vec![namespace.clone(), Label::new("node", node.address.clone())];
        for state in [Ready, Joining, Lost, Down, Leaving, Retired, Unseated] {
            let labels = [&labels[..], &[Label::new("state", state.as_str())]].concat();
            readings.push((("redfence_node_state", labels), f64::from(node.state == state)));
        }
        for (name, millis) in [
            ("redfence_node_latency_seconds", node.latency_ms),
            ("redfence_node_clock_offset_seconds", node.clock_offset_ms),
        ] {
            readings.extend(millis.map(|millis| ((name, labels.clone()), millis / 1000.0)));
        }
    }
    readings
}

/// The series that were last set. The facade cannot delete one, so one that is no longer measured
/// becomes NaN, which no alert's comparison matches.
struct Gauges(Vec<Series>);

impl Gauges {
    fn set(&mut self, readings: Vec<(Series, f64)>) {
        self.0.retain(|old| readings.iter().all(|(new, _)| new != old));
        for (name, labels) in self.0.drain(..) {
            gauge!(name, labels).set(f64::NAN);
        }
        for ((name, labels), value) in readings {
            gauge!(name, labels.clone()).set(value);
            self.0.push((name, labels));
        }
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        self.set(Vec::new());
    }
}

/// Prometheus sees no increase in a counter that first appears at 1, and would miss a first loss.
fn start_counters(status: &Status) {
    for outcome in ["granted", "busy", "no_quorum", "cancelled", "error"] {
        counter!("redfence_acquisitions_total", "outcome" => outcome).increment(0);
    }
    for reason in ["not_renewed", "expired", "longest_hold", "broken", "refounded", "shutdown"] {
        counter!("redfence_losses_total", "reason" => reason).increment(0);
    }
    for outcome in ["renewed", "failed"] {
        counter!("redfence_renewals_total", "outcome" => outcome).increment(0);
    }
    for node in &status.nodes {
        counter!("redfence_node_errors_total", "node" => node.address.clone()).increment(0);
    }
    counter!("redfence_watchdog_late_total").increment(0);
}

fn describe() {
    for (name, text) in [
        ("redfence_acquisitions_total", "Calls that asked for a lock, by how they ended"),
        ("redfence_renewals_total", "Attempts to renew a lease"),
        ("redfence_losses_total", "Locks that were lost while held"),
        ("redfence_watchdog_late_total", "Renewals that began over a tenth of a lease late"),
        ("redfence_node_errors_total", "Batches that a node answered with an error"),
    ] {
        describe_counter!(name, text);
    }
    for (name, text) in [
        ("redfence_wait_seconds", "How long calls waited for a lock"),
        ("redfence_hold_seconds", "How long guards were kept"),
        ("redfence_watchdog_delay_seconds", "How late renewals began"),
    ] {
        describe_histogram!(name, Unit::Seconds, text);
    }
    for (name, text) in [
        ("redfence_waiting", "Calls that are waiting for a lock"),
        ("redfence_guards", "Guards that have not been dropped"),
        ("redfence_seats", "Seats in the roster"),
        ("redfence_seats_ready", "Seats whose node votes"),
        ("redfence_seats_needed", "Seats that make a quorum"),
        ("redfence_node_state", "1 for the state that the node is in"),
        ("redfence_node_latency_seconds", "How long the node's last heartbeat took"),
        ("redfence_node_clock_offset_seconds", "How far the node's clock is ahead of cluster time"),
    ] {
        describe_gauge!(name, text);
    }
}
