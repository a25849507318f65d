//! Conflicting guards are never valid at once.

use std::collections::{HashMap, HashSet};

use super::{Rule, Span, Violation};
use crate::chaos::history::{GuardId, Kind, Time};

/// Of the guards so far, the one that keeps others out for longest.
type Blocker = Option<(Time, GuardId)>;

pub(super) fn overlaps(spans: &[Span]) -> Vec<Violation> {
    let mut blockers: HashMap<&str, (Blocker, Blocker)> = HashMap::new();
    let mut violations = Vec::new();
    for span in spans.iter().filter(|span| span.was_ever_valid()) {
        for name in &span.claim.names {
            let (of_writers, of_readers) = blockers.entry(name).or_default();
            let blocker = if span.is_exclusive() { *of_writers } else { *of_readers };
            if let Some((end, other)) = blocker.filter(|&(end, _)| span.from < end) {
                let guard = span.guard;
                let detail = format!(
                    "two holders of {name:?}: {guard} was granted while {other} was valid, until {end}"
                );
                violations.push(Rule::Exclusion.broken_on(name, span.from, detail));
            }
            outlast(of_writers, span.end(), span.guard);
            if span.is_exclusive() {
                outlast(of_readers, span.exclusive_end(), span.guard);
            }
        }
    }
    violations
}

fn outlast(blocker: &mut Blocker, end: Time, guard: GuardId) {
    if blocker.is_none_or(|(latest, _)| latest < end) {
        *blocker = Some((end, guard));
    }
}

/// Each permit has one holder at a time, so a semaphore keeps its bound if it has no more permits.
pub(super) fn excess_permits(spans: &[Span]) -> Vec<Violation> {
    let mut seen: HashMap<&str, HashSet<&str>> = HashMap::new();
    let mut violations = Vec::new();
    for span in spans {
        let Kind::Semaphore { permits } = span.kind else { continue };
        for permit in &span.claim.names {
            let name = permit.rsplit_once('#').map_or(permit.as_str(), |(name, _)| name);
            let given = seen.entry(name).or_default();
            if given.insert(permit) && given.len() > permits {
                let detail = format!("{name:?} gave out more than its {permits} permits");
                violations.push(Rule::Exclusion.broken(span.from, detail));
            }
        }
    }
    violations
}
