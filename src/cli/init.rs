//! `redfence init`

use std::time::Duration;

use redfence::{Founding, Init};

use super::{exit::Result, output, parse, session::Session};

/// Found the cluster, unless it is running
///
/// Blank nodes may have held locks a moment ago, so this first waits out max_lease. It does
/// nothing on a living cluster, and is safe in a start-up script as long as --new is not given.
#[derive(clap::Args)]
pub struct Args {
    /// State that these nodes never held a lock, and skip the wait. Never put this in a script
    #[arg(long)]
    new: bool,

    /// The longest lease. Give the old value if that was longer [default: 60s]
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    max_lease: Option<Duration>,
}

impl Args {
    pub async fn execute(self, session: &Session) -> Result {
        let init = Init { new: self.new, max_lease: self.max_lease };
        let notice = "waiting out max_lease, in case these nodes held locks (--new states that they never did)";
        session
            .with_admin(async |admin| {
                Ok(output::line(match output::patiently(notice, admin.init(init)).await? {
                    Founding::Founded => "The cluster is founded.",
                    Founding::AlreadyRunning => {
                        "The cluster is already running: nothing was changed."
                    }
                })?)
            })
            .await
    }
}
