//! `redfence node`

use super::{exit::Result, output, session::Session};

/// Change the cluster's members, under live traffic
///
/// Each change returns when it is complete. One that is interrupted is finished by running it again.
#[derive(clap::Subcommand)]
pub enum Args {
    /// Give a blank node a new seat
    Add {
        /// The node, as host:port or a URL
        url: String,
    },
    /// Take a node's seat away
    Remove {
        /// The node, as `status` shows it
        url: String,
    },
    /// Give one node's seat to another
    Replace {
        /// The node that leaves, which may be down
        old: String,
        /// The blank node that takes its seat
        new: String,
    },
}

impl Args {
    pub async fn execute(self, session: &Session) -> Result {
        session
            .with_admin(async |admin| {
                match &self {
                    Self::Add { url } => admin.add_node(url).await?,
                    Self::Remove { url } => admin.remove_node(url).await?,
                    Self::Replace { old, new } => admin.replace_node(old, new).await?,
                }
                output::line(match self {
                    Self::Add { .. } => "The node is added.",
                    Self::Remove { .. } => "The node is retired: switch it off.",
                    Self::Replace { .. } => "The old node is retired: switch it off.",
                })?;
                Ok(output::line("Running clients follow by themselves. Update their node lists before they next start.")?)
            })
            .await
    }
}
