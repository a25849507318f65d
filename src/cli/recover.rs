//! `redfence recover`

use redfence::Founding;

use super::{exit::Result, output, session::Session};

/// Found the cluster anew without nodes that are gone for good
///
/// This is for when so many nodes are gone that `node replace` has no quorum. It waits out
/// max_lease first. If the nodes that you name are only cut off, and still serve other clients,
/// a lock can have two holders.
#[derive(clap::Args)]
pub struct Args {
    /// The nodes that are switched off, and will never come back
    #[arg(long, required = true, num_args = 1.., value_name = "URL")]
    gone: Vec<String>,
}

impl Args {
    pub async fn execute(self, session: &Session) -> Result {
        let notice = "waiting out max_lease, so that every earlier lock has ended";
        session
            .with_admin(async |admin| {
                Ok(output::line(
                    match output::patiently(notice, admin.recover(&self.gone)).await? {
                        Founding::AlreadyRunning => "The cluster is already running without them.",
                        Founding::Founded => {
                            "The cluster runs on the nodes that are left. \
                         Keep the others switched off, and grow it again with `redfence node add`."
                        }
                    },
                )?)
            })
            .await
    }
}
