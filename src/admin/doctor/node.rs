//! The checks of one node.

use std::time::Duration;

use humantime::format_duration;

use super::{Finding, Patient, Severity};
use crate::{
    Config, Failure, NodeState, NodeStatus,
    node::checkup::{Checkup, Facts, SlowCommand},
};

/// A round trip or a command that takes this long is slow.
const SLOW: Duration = Duration::from_millis(20);
/// Slow commands from longer ago are no news.
const RECENT: Duration = Duration::from_secs(15 * 60);
/// The share of its time, memory or connections at which a node is nearly out of them.
const NEARLY_ALL: f64 = 0.8;
const CLOCK_OFFSET_MS: f64 = 1000.0;
const OLDEST_VERSION: (u32, u32) = (6, 2);

const GRANT: &str = "give the user the ACL in docs/security.md";

pub(super) fn findings(patient: &Patient<'_>, config: &Config) -> Vec<Finding> {
    let mut findings = match &patient.checkup {
        Ok(checkup) => examined(patient.status, checkup, config),
        Err(failure) => vec![unusable(failure)],
    };
    findings.iter_mut().for_each(|finding| finding.node = Some(patient.status.address.clone()));
    findings
}

fn unusable(failure: &Failure) -> Finding {
    let (check, advice) = match failure {
        Failure::Server(reply) if remedy(reply).is_some() => return refuses_writes(reply),
        Failure::Denied(_) => {
            ("permissions", "check the user name, the password, and the ACL in docs/security.md")
        }
        Failure::NotMaster(_) => {
            ("role", "make it an independent master, or use `redfence node replace`")
        }
        Failure::NewerFormat(_) => ("format", "install the release that the other clients run"),
        _ if failure.to_string().contains("max number of clients") => {
            ("connections", "raise `maxclients`, or close the connections that are idle")
        }
        _ if failure.to_string().contains("ertificate") => {
            ("reachability", "check the certificates against docs/security.md")
        }
        _ => ("reachability", "start it, mend the way to it, or use `redfence node replace`"),
    };
    Finding::warning(check, failure, advice)
}

fn examined(status: &NodeStatus, checkup: &Checkup, config: &Config) -> Vec<Finding> {
    let mut findings = vec![
        state(status),
        writes(checkup),
        permissions(checkup),
        hints(checkup),
        latency(checkup.latency),
        clock(status),
    ];
    findings.push(match &checkup.slow_log {
        Ok(log) => slow_commands(log),
        Err(failure) => Some(skipped("slow_commands", failure, "allow `SLOWLOG GET`")),
    });
    let checks: [(_, Check); 6] = [
        ("load", load),
        ("memory", memory),
        ("eviction", eviction),
        ("connections", connections),
        ("persistence", persistence),
        ("version", version),
    ];
    findings.extend(checks.map(|(name, check)| match &checkup.facts {
        Ok(facts) => match check(facts, config) {
            Some(Ok(())) => None,
            Some(Err((problem, advice))) => Some(Finding::warning(name, problem, advice)),
            None => Some(skipped(name, &Failure::Server("`INFO` does not say".into()), BY_HAND)),
        },
        Err(failure) => Some(skipped(name, failure, "allow `INFO all`")),
    }));
    findings.into_iter().flatten().collect()
}

/// A check on what `INFO` says. It gives `None` if that says too little.
type Check = fn(&Facts, &Config) -> Option<Verdict>;
/// A problem, and the advice for it.
type Verdict = Result<(), (String, &'static str)>;

const BY_HAND: &str = "check it where the server is managed";

fn skipped(check: &'static str, failure: &Failure, remedy: &str) -> Finding {
    let finding = match failure {
        Failure::Denied(reply) => {
            Finding::warning(check, format!("not permitted: {reply}"), remedy)
        }
        _ => Finding::warning(check, format!("not checked: {failure}"), BY_HAND),
    };
    Finding { severity: Severity::Skipped, ..finding }
}

fn state(status: &NodeStatus) -> Option<Finding> {
    let advice = match status.state {
        NodeState::Lost | NodeState::Joining | NodeState::Leaving => {
            "any running client sees to this: `redfence ready` helps, and waits for it"
        }
        // The checks of the cluster speak of nodes that have no seat.
        _ if status.seat.is_none() => return None,
        _ => "check the address, or use `redfence node replace`",
    };
    let problem = format!("{}: {}", status.state, status.reason.as_ref()?);
    Some(Finding::warning("state", problem, advice))
}

fn writes(checkup: &Checkup) -> Option<Finding> {
    let reply = checkup.refused.iter().find_map(|(_, failure)| match failure {
        Failure::Server(reply) => Some(reply),
        _ => None,
    })?;
    Some(refuses_writes(reply))
}

fn refuses_writes(reply: &str) -> Finding {
    let advice = remedy(reply).unwrap_or("look in the server's log");
    Finding::warning("writes", format!("it refuses writes: {reply}"), advice)
}

fn remedy(reply: &str) -> Option<&'static str> {
    let remedies = [
        ("OOM", "raise `maxmemory`, or move other data off the node"),
        ("MISCONF", "mend its disk, or set `save \"\"` and `appendonly no`: locks need no disk"),
        ("NOREPLICAS", "set `min-replicas-to-write 0`: locks need no replica"),
    ];
    remedies.into_iter().find(|(code, _)| reply.contains(code)).map(|(_, advice)| advice)
}

fn denied(checkup: &Checkup) -> impl Iterator<Item = &str> {
    let denied = checkup.refused.iter().filter(|(_, why)| matches!(why, Failure::Denied(_)));
    denied.map(|(name, _)| name.as_str())
}

fn permissions(checkup: &Checkup) -> Option<Finding> {
    let names: Vec<_> = denied(checkup).filter(|&name| name != "PUBLISH").collect();
    let problem = format!("the user may not run {}", names.join(", "));
    (!names.is_empty()).then(|| Finding::warning("permissions", problem, GRANT))
}

fn hints(checkup: &Checkup) -> Option<Finding> {
    let problem = "the user may not use the channels `redfence:*`, so waiters are slow to wake";
    let is_deaf = !checkup.may_subscribe || denied(checkup).any(|name| name == "PUBLISH");
    is_deaf.then(|| Finding::warning("channels", problem, GRANT))
}

fn latency(latency: Duration) -> Option<Finding> {
    let problem = format!("a round trip takes {}ms", latency.as_millis());
    let advice = "a lock takes as long as the slowest node of the fastest quorum: \
                  take load off this one, or move it nearer";
    (latency >= SLOW).then(|| Finding::warning("latency", problem, advice))
}

fn clock(status: &NodeStatus) -> Option<Finding> {
    let offset = status.clock_offset_ms?;
    let side = if offset > 0.0 { "ahead of" } else { "behind" };
    let problem = format!("its clock is {:.1}s {side} the cluster's", offset.abs() / 1000.0);
    let advice = "run NTP on every node, and have it slew the clock instead of stepping it";
    // A reading may be off by the round trip that it took.
    let is_off = offset.abs() > CLOCK_OFFSET_MS + status.latency_ms?;
    is_off.then(|| Finding::warning("clock", problem, advice))
}

fn slow_commands(log: &[SlowCommand]) -> Option<Finding> {
    let slow = || log.iter().filter(|command| command.took >= SLOW && command.ago <= RECENT);
    let SlowCommand { name, took, ago } = slow().max_by_key(|command| command.took)?;
    let (took, ago, count) = (took.as_millis(), format_duration(*ago), slow().count());
    Some(Finding::warning(
        "slow_commands",
        format!("{name} stalled it for {took}ms, {ago} ago (slow commands of late: {count})"),
        "find the sender with `SLOWLOG GET`, and keep other work off the node",
    ))
}

fn verdict(is_wrong: bool, problem: String, advice: &'static str) -> Option<Verdict> {
    Some(if is_wrong { Err((problem, advice)) } else { Ok(()) })
}

fn load(facts: &Facts, _: &Config) -> Option<Verdict> {
    let load = facts.load?;
    verdict(
        load >= NEARLY_ALL,
        format!("it is at work {:.0}% of the time", load * 100.0),
        "keep other work off the node, or spread the locks over more clusters",
    )
}

fn memory(facts: &Facts, _: &Config) -> Option<Verdict> {
    let used = facts.memory_bytes? as f64;
    let share = facts.max_memory_bytes.map_or(0.0, |limit| used / limit as f64);
    verdict(
        share >= NEARLY_ALL,
        format!("it uses {:.0}% of `maxmemory`", share * 100.0),
        "raise `maxmemory`, or move other data off the node",
    )
}

fn eviction(facts: &Facts, config: &Config) -> Option<Verdict> {
    let policy = facts.eviction_policy.as_ref()?;
    // The hash has no TTL, but plain keys have.
    let (can_evict, victim) = match policy.split('-').next() {
        Some("allkeys") => (true, "every lock at once"),
        Some("volatile") => (config.plain_keys, "plain keys"),
        _ => return Some(Ok(())),
    };
    verdict(
        can_evict && facts.max_memory_bytes.is_some(),
        format!("under {policy}, it may evict {victim}"),
        "set `maxmemory-policy noeviction`",
    )
}

fn connections(facts: &Facts, _: &Config) -> Option<Verdict> {
    let (clients, limit) = (facts.clients?, facts.max_clients?);
    verdict(
        clients as f64 >= limit as f64 * NEARLY_ALL,
        format!("{clients} of its {limit} connections are taken"),
        "raise `maxclients`, and use one `Client` for each process",
    )
}

fn persistence(facts: &Facts, _: &Config) -> Option<Verdict> {
    verdict(
        facts.append_only,
        "it writes every lock to disk, though what it reads back is never trusted".into(),
        "set `appendonly no`, unless other data on the node needs it",
    )
}

fn version(facts: &Facts, _: &Config) -> Option<Verdict> {
    let version = facts.version.as_ref()?;
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    let (major, minor) = OLDEST_VERSION;
    verdict(
        (numbers.next()??, numbers.next()??) < OLDEST_VERSION,
        format!("version {version} is older than {major}.{minor}, the oldest that is tested"),
        "upgrade the nodes one at a time, with `redfence ready` in between",
    )
}
