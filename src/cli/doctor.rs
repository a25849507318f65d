//! `redfence doctor`

use std::iter;

use indicatif::HumanBytes;
use redfence::{Diagnosis, Finding, Vitals};

use super::{exit::Result, output, session::Session};

/// Check the deployment, and say what to change
///
/// It exits 0 if locks can be taken, whatever the warnings.
#[derive(clap::Args)]
pub struct Args {
    /// Print the measurements and findings as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self, session: &Session) -> Result {
        session
            .with_admin(async |admin| {
                let diagnosis = admin.doctor().await?;
                if self.json {
                    output::json(&diagnosis)?
                } else {
                    print(&diagnosis)?
                }
                diagnosis.fault.map_or(Ok(()), |fault| Err(fault.into()))
            })
            .await
    }
}

fn print(diagnosis: &Diagnosis) -> Result {
    let Diagnosis { seats, working, spare_failures, nodes, findings, .. } = diagnosis;
    let outlook = match spare_failures {
        None => "NO LOCK CAN BE TAKEN".into(),
        Some(0) => "locking can take no more failures".into(),
        Some(1) => "locking can take 1 more failure".into(),
        Some(spare) => format!("locking can take {spare} more failures"),
    };
    output::line(format!("{working} of {seats} seats work: {outlook}"))?;
    output::line("")?;
    let header = ["NODE", "STATE", "VERSION", "LATENCY", "CLOCK", "LOAD", "MEMORY", "EVICTION"];
    output::table(iter::once(header.map(String::from)).chain(nodes.iter().map(row)))?;

    for Finding { severity, check, node, problem, advice, .. } in findings {
        let place = node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        output::line("")?;
        output::line(format!("{severity} ({check}){place}: {problem}"))?;
        output::line(format!("  -> {advice}"))?;
    }
    if findings.is_empty() {
        output::line("")?;
        output::line("nothing to change")?;
    }
    Ok(())
}

fn row(node: &Vitals) -> [String; 8] {
    let limit = node.max_memory_bytes.map(|limit| format!(" of {}", HumanBytes(limit)));
    [
        Some(node.address.clone()),
        Some(node.state.to_string()),
        node.version.clone(),
        node.latency_ms.map(output::millis),
        node.clock_offset_ms.map(output::signed_millis),
        node.load.map(|load| format!("{:.0}%", load * 100.0)),
        node.memory_bytes.map(|used| format!("{}{}", HumanBytes(used), limit.unwrap_or_default())),
        node.eviction_policy.clone(),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".into()))
}
