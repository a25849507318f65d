//! Once the faults are over, locking works and nothing is left behind.

use std::collections::BTreeSet;

use super::{Rule, Span, Violation};
use crate::chaos::history::{Event, History, Record};

pub(super) fn progress(history: &History, spans: &[Span]) -> Vec<Violation> {
    let records = history.records();
    let Some(healing) = records.iter().rposition(|record| record.event == Event::Healed) else {
        return Vec::new();
    };
    let mut clients = BTreeSet::new();
    for record in &records[..healing] {
        match record.event {
            Event::Started { client } => _ = clients.insert(client),
            Event::Exited { client } => _ = clients.remove(&client),
            _ => {}
        }
    }
    let healed = records[healing].at;
    let mut kinds: BTreeSet<_> = spans.iter().map(|span| span.kind).collect();
    for span in spans.iter().filter(|span| span.from >= healed && span.was_ever_valid()) {
        clients.remove(&span.guard.client);
        kinds.remove(&span.kind);
    }

    let clients = clients.iter().map(|client| format!("client {client} got no lock"));
    let kinds = kinds.iter().map(|kind| format!("no {} lock was granted", kind.name()));
    let stuck = clients.chain(kinds);
    stuck.map(|what| Rule::Progress.broken(healed, format!("{what} after healing"))).collect()
}

pub(super) fn failures(history: &History) -> impl Iterator<Item = Violation> {
    history.records().iter().filter_map(|Record { at, event }| match event {
        Event::Failed { what } => Some(Rule::Progress.broken(*at, what.clone())),
        Event::Swept { node, names: names @ 1.. } => {
            Some(Rule::Cleanup.broken(*at, format!("{names} names are left on node {node}")))
        }
        _ => None,
    })
}
