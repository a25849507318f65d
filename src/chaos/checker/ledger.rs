//! No update is lost: each version of an account is written once, and the money adds up.

use std::collections::{BTreeMap, HashMap};

use super::{Rule, Violation};
use crate::chaos::history::{Event, GuardId, History};

pub(super) fn check(history: &History) -> Vec<Violation> {
    let mut writers: BTreeMap<&str, BTreeMap<u64, GuardId>> = BTreeMap::new();
    let (mut audited, mut total) = (HashMap::new(), 0);
    let mut violations = Vec::new();
    for record in history.records() {
        match &record.event {
            Event::Wrote { guard, account, version } => {
                if let Some(other) = writers.entry(account).or_default().insert(*version, *guard) {
                    let detail = format!(
                        "lost update: {other} and {guard} both wrote version {version} of {account:?}"
                    );
                    violations.push(Rule::Updates.broken(record.at, detail));
                }
            }
            Event::Audited { account, version, balance } => {
                audited.insert(account.as_str(), *version);
                total += i128::from(*balance);
            }
            _ => {}
        }
    }
    if audited.is_empty() {
        return violations;
    }

    // The store may be ahead of the history: a client can be killed before it records a write.
    for (account, versions) in writers {
        let written = versions.keys().next_back().copied().unwrap_or(0);
        let kept = audited.get(account).copied().unwrap_or(0);
        if kept < written {
            let detail = format!("lost update: {account:?} ends at version {kept}, not {written}");
            violations.push(Rule::Updates.broken(history.end(), detail));
        }
    }
    if total != 0 {
        let detail = format!("lost update: the balances add up to {total}, not 0");
        violations.push(Rule::Updates.broken(history.end(), detail));
    }
    violations
}
