//! The rows and the lines of the page's charts.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use super::{
    Report, Sample,
    chart::{Axis, Bar, Line, WIDTH},
};
use crate::chaos::{
    checker::Span,
    history::{Event, Kind, Time},
};

/// A client that is started again keeps its colour, as it keeps its network.
pub(super) const COLOURS: u32 = 4;
const NAMES_PER_KIND: usize = 3;
const CLOSE_UP_GUARDS: usize = 12;
const POINTS: usize = 125;

type Rows = Vec<(String, Vec<Bar>)>;

pub(super) fn colour(client: u32) -> String {
    format!("c{}", client % COLOURS)
}

impl Report<'_> {
    pub(super) fn faults(&self) -> Rows {
        let mut rows: BTreeMap<String, Vec<Bar>> = BTreeMap::new();
        for record in self.history.records() {
            if let Event::Fault { name, target, since } = &record.event {
                let title = Some(format!("{since} to {}: {target}", record.at));
                let bar = Bar { from: *since, to: record.at, class: "fault".into(), title };
                rows.entry(name.clone()).or_default().push(bar);
            }
        }
        rows.into_iter().collect()
    }

    pub(super) fn node_states(&self) -> Rows {
        let mut rows: BTreeMap<usize, Vec<Bar>> = BTreeMap::new();
        for record in self.history.records() {
            if let Event::Node { node, state } = &record.event {
                let (bars, from) = (rows.entry(*node).or_default(), record.at);
                if let Some(last) = bars.last_mut() {
                    last.to = from;
                }
                let title = Some(format!("{state} from {from}"));
                bars.push(Bar {
                    from,
                    to: self.history.end(),
                    class: format!("is-{state}"),
                    title,
                });
            }
        }
        rows.into_iter().map(|(node, bars)| (format!("node {node}"), bars)).collect()
    }

    /// Of each kind of lock, the names that were held for longest.
    pub(super) fn holders(&self, axis: &Axis) -> Rows {
        let mut held: BTreeMap<Kind, BTreeMap<&str, Duration>> = BTreeMap::new();
        for span in &self.spans {
            for name in &span.claim.names {
                let total = held.entry(span.kind).or_default().entry(name).or_default();
                *total = total.saturating_add(span.end().since(span.from));
            }
        }
        let mut rows = Rows::new();
        for (kind, names) in held {
            let mut names = Vec::from_iter(names);
            names.sort_by_key(|&(_, held)| Reverse(held));
            let mut shown: Vec<_> = names.iter().take(NAMES_PER_KIND).map(|n| n.0).collect();
            shown.sort_unstable();
            for name in shown {
                let spans = self.spans_of(name).filter(|span| span.kind == kind);
                rows.push((format!("{name} ({})", kind.name()), painted(axis, spans)));
            }
        }
        rows
    }

    /// The last guards of `name` that were granted by `at`, each in a row of its own.
    pub(super) fn close_up(&self, name: &str, at: Time) -> (Axis, Rows) {
        let spans: Vec<_> = self.spans_of(name).take_while(|span| span.from <= at).collect();
        let spans = &spans[spans.len().saturating_sub(CLOSE_UP_GUARDS)..];
        let row = |span: &&Span| {
            let (from, to, class) = (span.from, span.end(), colour(span.guard.client));
            let title = Some(format!("{from} to {to}, token {}", span.claim.token));
            (span.guard.to_string(), vec![Bar { from, to, class, title }])
        };
        let from = spans.first().map_or(at, |span| span.from);
        let to = spans.iter().map(|span| span.end()).fold(at, Time::max);
        (Axis { from, to, marks: vec![at] }, spans.iter().map(row).collect())
    }

    /// The grants per second, and the median and the 99th percentile of their waits.
    pub(super) fn speed(&self, axis: &Axis) -> ([Line; 1], [Line; 2]) {
        let mut waits = vec![Vec::new(); POINTS];
        for span in &self.spans {
            waits[axis.part(span.from, POINTS)].push(span.from.since(span.asked));
        }
        waits.iter_mut().for_each(|waits| waits.sort_unstable());
        let width = axis.start_of(1, POINTS).since(axis.from).as_secs_f64().max(1e-6);
        let line = |class: &str, title: &str, value: &dyn Fn(&[Duration]) -> Option<f64>| {
            let point = |(part, waits): (usize, &Vec<_>)| {
                Some((axis.start_of(part, POINTS).seconds() + width / 2.0, value(waits)?))
            };
            let points = waits.iter().enumerate().filter_map(point).collect();
            Line { class: class.into(), title: title.into(), points }
        };
        let percentile = |share: usize| {
            move |waits: &[Duration]| {
                Some(waits.get(waits.len() * share / 100)?.as_secs_f64() * 1e3)
            }
        };
        (
            [line("c0", "grants", &|waits| Some(waits.len() as f64 / width))],
            [line("c0", "median", &percentile(50)), line("c1", "99th percentile", &percentile(99))],
        )
    }

    fn spans_of(&self, name: &str) -> impl Iterator<Item = &Span<'_>> {
        self.spans.iter().filter(move |span| span.claim.names.iter().any(|other| other == name))
    }
}

pub(super) fn memory(title: String, class: String, samples: &[Sample]) -> Line {
    let points = samples.iter().map(|sample| (sample.seconds, sample.bytes as f64 / 1e6));
    Line { class, title, points: points.collect() }
}

/// Gives each column of pixels to the last client that held the lock in it.
fn painted<'a>(axis: &Axis, spans: impl Iterator<Item = &'a Span<'a>>) -> Vec<Bar> {
    let mut columns = vec![None; WIDTH];
    for span in spans.filter(|span| span.was_ever_valid()) {
        let (first, last) = (axis.part(span.from, WIDTH), axis.part(span.end(), WIDTH));
        columns[first..=last.max(first)].fill(Some(span.guard.client));
    }
    let mut next = 0;
    let bars = columns.chunk_by(PartialEq::eq).filter_map(|run| {
        let from = axis.start_of(next, WIDTH);
        next += run.len();
        Some(Bar { from, to: axis.start_of(next, WIDTH), class: colour(run[0]?), title: None })
    });
    bars.collect()
}
