//! `redfence watch`

use std::{io, pin::pin, time::SystemTime};

use futures::StreamExt;
use humantime::format_rfc3339_millis;
use redfence::{Event, LockEvent};
use serde::Serialize;

use super::{exit::Result, locks::process, output, session::Session};

/// Stream what happens to locks and nodes
#[derive(clap::Args)]
pub struct Args {
    /// The names to watch, where * is any text and ? any character
    #[arg(default_value = "*")]
    pattern: String,

    /// Print one JSON object for each event
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Seen {
    time: String,
    #[serde(flatten)]
    event: Event,
}

impl Args {
    pub async fn execute(self, session: &Session) -> Result {
        session
            .with_admin(async |admin| {
                let mut events = pin!(admin.watch(&self.pattern).await?);
                output::note("watching until Ctrl-C");
                while let Some(event) = events.next().await {
                    let seen =
                        Seen { time: format_rfc3339_millis(SystemTime::now()).to_string(), event };
                    if self.json { output::json(&seen)? } else { seen.print()? }
                }
                Ok(())
            })
            .await
    }
}

impl Seen {
    fn print(&self) -> io::Result<()> {
        let about = |lock: &LockEvent| {
            format!("{:9}  {}  {}  {}", lock.mode, process(&lock.process), lock.token, lock.name)
        };
        let (what, details) = match &self.event {
            Event::Acquired(lock) => ("acquired", about(lock)),
            Event::Released(lock) => ("released", about(lock)),
            Event::Expired(lock) => ("expired", about(lock)),
            Event::Broken(lock) => ("broken", about(lock)),
            Event::Node(node) => {
                let reason = node.reason.as_deref().unwrap_or_default();
                ("node", format!("{:9}  {}  {reason}", node.state, node.address))
            }
            Event::Missed { messages } => ("missed", format!("{messages} messages came too fast")),
            other => ("other", format!("{other:?}")),
        };
        output::row(&[self.time.as_str(), what, &details], [0, 8, 0])
    }
}
