//! The choices made before a cluster starts.

use std::time::Duration;

use super::{LocalCluster, server::Options};
use crate::{Admin, Init, Result};

/// Sets up a [`LocalCluster`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    nodes: usize,
    max_lease: Option<Duration>,
    initialised: bool,
    options: Options,
}

impl Builder {
    pub(super) fn new() -> Self {
        Self { nodes: 5, max_lease: None, initialised: true, options: Options::default() }
    }

    /// How many nodes to start. The default is 5.
    pub fn nodes(self, nodes: usize) -> Self {
        Self { nodes, ..self }
    }

    /// The cluster's longest lease. A short one shortens the wait after most nodes lose their state.
    pub fn max_lease(self, max_lease: Duration) -> Self {
        Self { max_lease: Some(max_lease), ..self }
    }

    /// Leaves the nodes blank.
    pub fn uninitialised(self) -> Self {
        Self { initialised: false, ..self }
    }

    /// Makes every node require this password, which the cluster's URLs then carry.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.options.password = Some(password.into());
        self
    }

    /// Adds to every server's command line. An argument `{port}` stands for the node's port, as in
    /// `["--port", "0", "--tls-port", "{port}"]`.
    pub fn server_args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Runs the servers under libfaketime, for [`LocalCluster::step_clock`]. That slows them down.
    pub fn steppable_clocks(mut self) -> Self {
        self.options.steppable_clock = true;
        self
    }

    /// Starts the servers, and waits until they answer.
    ///
    /// Fails with [`Error::Config`](crate::Error::Config) if a server is missing or does not start.
    pub async fn start(self) -> Result<LocalCluster> {
        let cluster = LocalCluster::blank(self.nodes, self.options).await?;
        if self.initialised {
            // A machine that runs many tests at once may be slow to answer.
            let admin = Admin::connect(cluster.config().timeout(Duration::from_secs(30))).await?;
            admin.init(Init { new: true, max_lease: self.max_lease }).await?;
        }
        Ok(cluster)
    }
}
