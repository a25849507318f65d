//! Judges a history by the promises. It shares no logic with the locks, and reads no clock.

mod exclusion;
mod ledger;
mod liveness;
mod notice;
mod span;
#[cfg(test)]
mod tests;
mod tokens;

use std::{fmt, time::Duration};

use serde::Serialize;

pub use self::span::{Span, spans};
use super::history::{History, Time};

/// What a history must keep to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// Conflicting guards are never valid at once (P1).
    Exclusion,
    /// Tokens rise in the order in which a name is held (P2).
    Tokens,
    /// A holder is told of its loss in time, and the loss is permanent (P3).
    Notice,
    /// No update that passed the fence is lost.
    Updates,
    /// Locking works once the faults are over, and nothing fails that no fault excuses (P4).
    Progress,
    /// Nothing is left behind on the nodes (P5).
    Cleanup,
    /// The history itself makes sense.
    WellFormed,
}

/// A breach of a rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// When it was broken.
    #[serde(rename = "at_us")]
    pub at: Time,
    /// The lock that two holders disagree on, if that is what happened.
    pub name: Option<String>,
    /// Who broke it, and how.
    pub detail: String,
}

impl Rule {
    fn broken(self, at: Time, detail: String) -> Violation {
        Violation { rule: self, at, name: None, detail }
    }

    fn broken_on(self, name: &str, at: Time, detail: String) -> Violation {
        Violation { name: Some(name.into()), ..self.broken(at, detail) }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at {}: {}", self.at, self.detail)
    }
}

/// Every violation in `history`, earliest first. `grace` is how long a running client may take to
/// notice that a guard's validity has ended.
pub fn check(history: &History, grace: Duration) -> Vec<Violation> {
    let (spans, mut violations) = spans(history);
    violations.extend(exclusion::overlaps(&spans));
    violations.extend(exclusion::excess_permits(&spans));
    violations.extend(tokens::check(&spans));
    violations.extend(notice::check(history, &spans, grace));
    violations.extend(ledger::check(history));
    violations.extend(liveness::progress(history, &spans));
    violations.extend(liveness::failures(history));
    violations.sort_by_key(|violation| violation.at);
    violations
}
