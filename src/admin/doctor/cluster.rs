//! The checks of the cluster as a whole.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use tokio::{net::lookup_host, time::timeout};

use super::{Finding, Severity};
use crate::{Error, NodeState, Status, config::Endpoint, topology::View};

/// The seats' addresses, by the host that they lead to.
pub(super) type Hosts = BTreeMap<String, Vec<String>>;

pub(super) async fn hosts(view: &View, patience: Duration) -> Hosts {
    let endpoints: Vec<_> = view.members().into_iter().flatten().map(|n| &n.endpoint).collect();
    let found = join_all(endpoints.iter().map(|endpoint| host(endpoint, patience))).await;
    let mut hosts = Hosts::new();
    for (endpoint, host) in endpoints.iter().zip(found) {
        let host = host.unwrap_or_else(|| endpoint.host());
        hosts.entry(host).or_default().push(endpoint.address().to_owned());
    }
    hosts
}

async fn host(endpoint: &Endpoint, patience: Duration) -> Option<String> {
    let addresses = timeout(patience, lookup_host((endpoint.host(), 0))).await.ok()?.ok()?;
    let ip = addresses.map(|address| address.ip()).min()?;
    Some(if ip.is_loopback() { "localhost".into() } else { ip.to_string() })
}

pub(super) fn findings(
    status: &Status,
    working: usize,
    fault: Option<&Error>,
    hosts: &Hosts,
) -> Vec<Finding> {
    let mut findings = Vec::from_iter(match fault {
        Some(fault) => Some(stopped(status, working, fault)),
        None => margin(status, working),
    });
    findings.extend(even_seats(status.seats));
    findings.extend(hosts.iter().filter_map(|(host, seats)| shared_host(status, host, seats)));
    findings.extend(status.warnings.iter().map(|warning| {
        Finding::warning("configuration", warning, "make the list of nodes match `redfence status`")
    }));
    findings
}

fn stopped(status: &Status, working: usize, fault: &Error) -> Finding {
    let Status { seats, quorum, namespace, .. } = status;
    let finding = match fault {
        Error::NoQuorum { .. } | Error::Auth { .. } => Finding::warning(
            "quorum",
            format!("{working} of {seats} seats work, and a lock takes {quorum}"),
            advice_without_quorum(status),
        ),
        Error::NotInitialised => Finding::warning(
            "initialised",
            format!("no node has a roster for the namespace {namespace:?}"),
            "check the addresses and the namespace, then run `redfence init`",
        ),
        _ => Finding::warning("configuration", fault, "no client can connect until this is mended"),
    };
    Finding { severity: Severity::Critical, ..finding }
}

fn advice_without_quorum(status: &Status) -> &'static str {
    let mut seats = status.nodes.iter().filter(|node| node.seat.is_some());
    let is_any_down = seats.any(|node| node.state == NodeState::Down);
    match (status.has_quorum() || !status.initialised, is_any_down) {
        (true, _) => "mend the nodes as the other findings say",
        (false, true) => {
            "mend the nodes that are down, or run `redfence recover` if they are gone for good"
        }
        (false, false) => "run `redfence ready`: locking resumes max_lease after all seats answer",
    }
}

fn margin(status: &Status, working: usize) -> Option<Finding> {
    let advice = match working == status.seats {
        true => "use `redfence node add`: three seats take one failure, and five take two",
        false => "mend or replace the nodes that do not work, and restart no other until then",
    };
    let problem = "one more failure stops all locking";
    (working == status.quorum).then(|| Finding::warning("quorum", problem, advice))
}

fn even_seats(seats: usize) -> Option<Finding> {
    let problem = || format!("{seats} seats take no more failures than {}", seats - 1);
    seats.is_multiple_of(2).then(|| Finding::warning("seats", problem(), "add or remove one seat"))
}

fn shared_host(status: &Status, host: &str, seats: &[String]) -> Option<Finding> {
    let harm = match status.seats - seats.len() < status.quorum {
        true => "all locking stops if it fails",
        false => "they fail together",
    };
    let problem = format!("{} share the host {host}, so {harm}", seats.join(", "));
    let advice = "give each seat a machine of its own, with `redfence node replace`";
    (seats.len() > 1).then(|| Finding::warning("shared_host", problem, advice))
}
