//! A holder whose process runs is told of its loss when its validity ends.

use std::{collections::HashMap, time::Duration};

use super::{Rule, Span, Violation};
use crate::chaos::history::{Event, History, Time};

pub(super) fn check(history: &History, spans: &[Span], grace: Duration) -> Vec<Violation> {
    let mut stalls: HashMap<u32, Vec<(Time, Time)>> = HashMap::new();
    let mut exits = HashMap::new();
    for record in history.records() {
        match record.event {
            Event::Stalled { client, since } => {
                stalls.entry(client).or_default().push((since, record.at));
            }
            Event::Exited { client } => _ = exits.insert(client, record.at),
            _ => {}
        }
    }

    let late = |span: &Span| {
        let client = span.guard.client;
        let knew = span.ended.or(exits.get(&client).copied()).unwrap_or(history.end());
        let due = span.until.max(span.from);
        let delay = knew.since(due).checked_sub(grace)?;
        let stalls = stalls.get(&client).into_iter().flatten();
        let stalled: Duration = stalls.map(|&(from, to)| to.min(knew).since(from.max(due))).sum();
        (delay > stalled).then(|| {
            let (guard, names) = (span.guard, &span.claim.names);
            let detail = format!("{guard} on {names:?} lapsed, and was not told before {knew}");
            Rule::Notice.broken(due, detail)
        })
    };
    spans.iter().filter_map(late).collect()
}
