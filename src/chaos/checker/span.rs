//! The life of each guard, put together from its records.

use std::collections::HashMap;

use super::{Rule, Violation};
use crate::{
    Access, Claim,
    chaos::history::{Event, GuardId, History, Kind, Time},
};

/// The life of one guard.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    /// The guard.
    pub guard: GuardId,
    /// Its kind of lock.
    pub kind: Kind,
    /// Its names, token and access at the grant.
    pub claim: &'a Claim,
    /// When it was asked for.
    pub asked: Time,
    /// When its holder got it.
    pub from: Time,
    /// The latest end of validity that its holder saw.
    pub until: Time,
    /// When it became a read guard.
    pub downgraded: Option<Time>,
    /// When it was released, or its holder was told of its loss.
    pub ended: Option<Time>,
    /// Whether its holder was told of its loss.
    pub lost: bool,
}

impl Span<'_> {
    /// A holder that pauses may get a guard that has lapsed already.
    pub fn was_ever_valid(&self) -> bool {
        self.from < self.until
    }

    /// When it stopped keeping writers out.
    pub fn end(&self) -> Time {
        self.ended.map_or(self.until, |ended| ended.min(self.until))
    }

    /// When it stopped keeping readers out.
    pub(super) fn exclusive_end(&self) -> Time {
        self.downgraded.map_or(self.end(), |downgraded| downgraded.min(self.end()))
    }

    pub(super) fn is_exclusive(&self) -> bool {
        self.claim.access == Access::Exclusive
    }
}

/// The guards in the order of their grants, and the records that fit no guard's life.
pub fn spans(history: &History) -> (Vec<Span<'_>>, Vec<Violation>) {
    let (mut spans, mut places, mut violations) = (Vec::new(), HashMap::new(), Vec::new());
    for record in history.records() {
        let at = record.at;
        let mut breach = |rule: Rule, detail| violations.push(rule.broken(at, detail));
        match record.event {
            Event::Granted { guard, kind, ref claim, asked, until } => {
                if places.insert(guard, spans.len()).is_some() {
                    breach(Rule::WellFormed, format!("{guard} was granted twice"));
                }
                let (from, downgraded, ended, lost) = (at, None, None, false);
                spans.push(Span {
                    guard,
                    kind,
                    claim,
                    asked,
                    from,
                    until,
                    downgraded,
                    ended,
                    lost,
                });
            }
            Event::Renewed { guard, .. }
            | Event::Downgraded { guard }
            | Event::Released { guard }
            | Event::Lost { guard } => {
                let Some(span) = places.get(&guard).map(|&place| &mut spans[place]) else {
                    breach(Rule::WellFormed, format!("{guard} was never granted"));
                    continue;
                };
                match record.event {
                    Event::Renewed { until, .. } if span.lost && until > at => {
                        breach(Rule::Notice, format!("{guard} was valid again after its loss"));
                    }
                    Event::Renewed { until, .. } if until > at => {
                        span.until = span.until.max(until);
                    }
                    Event::Renewed { .. } => {}
                    Event::Downgraded { .. } => _ = span.downgraded.get_or_insert(at),
                    _ => {
                        span.ended.get_or_insert(at);
                        span.lost |= matches!(record.event, Event::Lost { .. });
                    }
                }
            }
            _ => {}
        }
    }
    (spans, violations)
}
