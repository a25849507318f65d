//! `redfence status`

use std::{iter, time::Duration};

use humantime::format_duration;
use redfence::{Error, NodeState, NodeStatus, Status};

use super::{
    exit::{self, Exit, Result},
    output,
    session::Session,
};

/// Show the roster and each node's health
///
/// It exits 0 if a quorum is ready, even with some nodes down. `doctor` looks deeper.
#[derive(clap::Args)]
pub struct Args {
    /// Print the status as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self, session: &Session) -> Result {
        session
            .with_admin(async |admin| {
                let status = admin.status().await?;
                if self.json {
                    output::json(&status)?
                } else {
                    print(&status)?
                }
                verdict(&status)
            })
            .await
    }
}

fn print(status: &Status) -> Result {
    let Status { namespace, seats, quorum, ready, .. } = status;
    if let Some((epoch, max_lease)) = status.epoch.zip(status.max_lease_ms) {
        let max_lease = format_duration(Duration::from_millis(max_lease));
        let outlook = match ready.checked_sub(*quorum) {
            None => format!("NO QUORUM, which takes {quorum}"),
            Some(0) => "a quorum, but one more failure would end it".into(),
            Some(spare) => format!("a quorum, with {spare} to spare"),
        };
        output::line(format!("{ready} of {seats} seats ready: {outlook}"))?;
        output::line(format!("namespace {namespace}, epoch {epoch}, max_lease {max_lease}"))?;
        output::line("")?;
    }
    let header = ["SEAT", "NODE", "STATE", "LATENCY", "CLOCK", "NAMES", "REASON"];
    output::table(iter::once(header.map(String::from)).chain(status.nodes.iter().map(row)))?;
    for warning in &status.warnings {
        output::line(format!("warning: {warning}"))?;
    }
    Ok(())
}

fn row(node: &NodeStatus) -> [String; 7] {
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    [
        or_dash(node.seat.map(|seat| seat.to_string())),
        node.address.clone(),
        node.state.to_string(),
        or_dash(node.latency_ms.map(output::millis)),
        or_dash(node.clock_offset_ms.map(output::signed_millis)),
        or_dash(node.names.map(|names| names.to_string())),
        node.reason.clone().unwrap_or_default(),
    ]
}

fn verdict(status: &Status) -> Result {
    // Nodes that are down may remember a roster.
    let answering = status.nodes.iter().filter(|node| node.state != NodeState::Down).count();
    if status.has_quorum() {
        Ok(())
    } else if !status.initialised && answering >= status.quorum {
        Err(Error::NotInitialised.into())
    } else {
        let Status { ready, quorum, .. } = status;
        Err(Exit::new(
            exit::NO_QUORUM,
            format!("no quorum: it takes {quorum} ready seats, not {ready}"),
        ))
    }
}

/// The seats that are not ready, and why.
pub fn absentees(status: &Status) -> String {
    let seats = status.nodes.iter().filter(|node| node.seat.is_some() || !status.initialised);
    let absent = seats.filter(|node| node.state != NodeState::Ready);
    let why = |node: &NodeStatus| {
        format!("{}: {}", node.address, node.reason.as_deref().unwrap_or_default())
    };
    absent.map(why).collect::<Vec<_>>().join("; ")
}
