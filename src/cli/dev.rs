//! `redfence dev`

use std::time::Duration;

use redfence::testing::LocalCluster;

use super::{exit::Result, output, parse, session::interruption};

/// Start a local cluster for development, and print its REDFENCE_NODES
///
/// It runs until Ctrl-C, and leaves nothing behind.
#[derive(clap::Args)]
pub struct Args {
    /// How many nodes to start
    #[arg(long, value_name = "N", default_value_t = 5)]
    nodes: usize,

    /// The longest lease [default: 60s]
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    max_lease: Option<Duration>,
}

impl Args {
    pub async fn execute(self) -> Result {
        tokio::select! {
            biased;
            signal = interruption() => Ok(signal.map(drop)?),
            result = self.serve() => result,
        }
    }

    async fn serve(self) -> Result {
        let mut builder = LocalCluster::builder().nodes(self.nodes);
        if let Some(max_lease) = self.max_lease {
            builder = builder.max_lease(max_lease);
        }
        let cluster = builder.start().await?;
        output::line(format!("export REDFENCE_NODES={}", cluster.urls().join(",")))?;
        output::note("the cluster is ready: paste that line into another shell. Ctrl-C stops it");
        std::future::pending().await
    }
}
