//! Tokens rise in the order in which a name is held.

use std::collections::HashMap;

use super::{Rule, Span, Violation};
use crate::Token;

/// The guards that set a new highest token, in the order of their grants.
#[derive(Default)]
struct Peaks<'a>(Vec<&'a Span<'a>>);

impl<'a> Peaks<'a> {
    fn raise(&mut self, span: &'a Span) {
        if self.0.last().is_none_or(|peak| peak.claim.token < span.claim.token) {
            self.0.push(span);
        }
    }

    /// The highest of those that certainly came before `span`. A guard that had lapsed when its
    /// holder got it may have been granted at any time since it was asked for.
    fn before(&self, span: &Span) -> Option<&'a Span<'a>> {
        let earlier =
            self.0.partition_point(|peak| span.was_ever_valid() || peak.from < span.asked);
        self.0[..earlier].last().copied()
    }
}

#[derive(Default)]
struct Name<'a> {
    holders: Peaks<'a>,
    writers: Peaks<'a>,
    exclusive: HashMap<Token, &'a Span<'a>>,
}

impl<'a> Name<'a> {
    /// The earlier guard, if any, whose token this one's should have been above.
    fn admit(&mut self, span: &'a Span) -> Option<&'a Span<'a>> {
        let token = span.claim.token;
        let rival = if span.is_exclusive() {
            let higher = self.holders.before(span).filter(|peak| peak.claim.token >= token);
            self.writers.raise(span);
            higher.or(self.exclusive.insert(token, span))
        } else {
            // A reader may share the token of a writer that was downgraded.
            self.writers.before(span).filter(|peak| peak.claim.token > token)
        };
        self.holders.raise(span);
        rival
    }
}

pub(super) fn check(spans: &[Span]) -> Vec<Violation> {
    let mut names: HashMap<&str, Name> = HashMap::new();
    let mut violations = Vec::new();
    for span in spans {
        for name in &span.claim.names {
            if let Some(rival) = names.entry(name).or_default().admit(span) {
                let detail = format!(
                    "the token of {name:?} did not rise: {} got {} after {} had {}",
                    span.guard, span.claim.token, rival.guard, rival.claim.token
                );
                violations.push(Rule::Tokens.broken_on(name, span.from, detail));
            }
        }
    }
    violations
}
