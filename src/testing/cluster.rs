//! A cluster of local servers.

use std::{
    fmt, io,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::try_join_all;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use redis::{AsyncConnectionConfig, aio::MultiplexedConnection};

use super::{
    Builder, Proxies, clock,
    janitor::Janitor,
    lock,
    server::{Disk, Options, Server},
};
use crate::{Client, Config, Error, Result, node::dial::dial};

/// Real Redis servers on loopback, numbered from 0.
///
/// The program is `$REDFENCE_SERVER`, or else `redis-server` or `valkey-server` on the `PATH`. A
/// node keeps its port while it is down. The servers end, and their files go, when the cluster is
/// dropped or this process ends, even by `SIGKILL`.
///
/// # Panics
///
/// Once the cluster has started, a method that cannot do its work panics, as a test should.
///
/// # Cancel safety
///
/// A change to a node may still complete after its future is dropped.
pub struct LocalCluster {
    /// How many servers there were at the start. The rest are spares.
    founders: usize,
    options: Options,
    servers: Mutex<Vec<Arc<Server>>>,
    janitor: Janitor,
}

impl LocalCluster {
    /// Starts an initialised cluster of this many nodes.
    pub async fn start(nodes: usize) -> Result<Self> {
        Self::builder().nodes(nodes).start().await
    }

    /// Sets up a cluster with other than the default settings.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Whether libfaketime is installed, which [`Builder::steppable_clocks`] needs.
    pub fn can_step_clocks() -> bool {
        clock::library().is_some()
    }

    pub(super) async fn blank(founders: usize, options: Options) -> Result<Self> {
        // Refuses a count that no client would accept, before any process is started.
        Config::new((1..=founders).map(|n| format!("node-{n}")))?;
        let failed = |error| Error::Config(format!("cannot start a local cluster: {error}"));
        let janitor = Janitor::start().map_err(failed)?;
        let cluster = Self { founders, options, servers: Mutex::default(), janitor };
        try_join_all((0..founders).map(|_| cluster.start_server())).await.map_err(failed)?;
        Ok(cluster)
    }

    /// A configuration with the nodes that the cluster started with.
    pub fn config(&self) -> Config {
        Config::new(self.urls()).expect("local URLs are valid")
    }

    /// A new client, connected with [`config`](Self::config).
    pub async fn client(&self) -> Result<Client> {
        Client::connect(self.config()).await
    }

    /// The URLs of the nodes that the cluster started with.
    pub fn urls(&self) -> Vec<String> {
        (0..self.founders).map(|node| self.url(node)).collect()
    }

    /// A node's URL, with the password if there is one.
    pub fn url(&self, node: usize) -> String {
        self.url_at(self.port(node))
    }

    /// A node's `host:port`, as errors and the roster show it.
    pub fn address(&self, node: usize) -> String {
        format!("127.0.0.1:{}", self.port(node))
    }

    /// A node's port on 127.0.0.1.
    pub fn port(&self, node: usize) -> u16 {
        self.server(node).port
    }

    /// A node's process id, or `None` while it is down.
    pub fn pid(&self, node: usize) -> Option<u32> {
        self.server(node).pid()
    }

    /// A new connection straight to a node, with RESP3 and a generous timeout.
    pub async fn connection(&self, node: usize) -> MultiplexedConnection {
        let timeout = Some(Duration::from_secs(30));
        let options = AsyncConnectionConfig::new()
            .set_connection_timeout(timeout)
            .set_response_timeout(timeout);
        let endpoint = self.config().endpoint(&self.url(node)).expect("local URLs are valid");
        must(node, "connect to", dial(&endpoint, options).await)
    }

    /// A network of its own for one client, with a proxy for each node that exists now.
    pub fn proxied(&self) -> Proxies {
        let nodes = lock(&self.servers).len();
        Proxies::start(self, nodes).expect("cannot start a proxy")
    }

    /// Starts a blank spare, outside the roster, and returns its number.
    pub async fn add_node(&self) -> usize {
        self.start_server().await.expect("cannot start a spare node")
    }

    /// Ends a node with `SIGKILL`, unless it is down already.
    pub async fn kill(&self, node: usize) {
        let killed = self.blocking(node, |server| {
            server.kill();
            Ok(())
        });
        must(node, "kill", killed.await);
    }

    /// Kills a node if it runs, and starts it with no data.
    pub async fn restart(&self, node: usize) {
        must(node, "restart", self.blocking(node, |server| server.start(Disk::Empty)).await);
    }

    /// Saves a node's data for [`restart_from_snapshot`](Self::restart_from_snapshot).
    pub async fn snapshot(&self, node: usize) {
        self.command(node, "SAVE").await;
        must(node, "snapshot", self.blocking(node, Server::keep_snapshot).await);
    }

    /// Kills a node if it runs, and starts it with the data of its latest snapshot.
    pub async fn restart_from_snapshot(&self, node: usize) {
        let started = self.blocking(node, |server| server.start(Disk::Snapshot));
        must(node, "load the snapshot of", started.await);
    }

    /// Stops a node with `SIGSTOP`, unless it is down. Its connections stay open, and silent.
    pub async fn freeze(&self, node: usize) {
        must(node, "freeze", self.blocking(node, Server::freeze).await);
    }

    /// Lets a frozen node go on.
    pub async fn thaw(&self, node: usize) {
        must(node, "thaw", self.blocking(node, Server::thaw).await);
    }

    /// Empties a running node with `FLUSHALL`.
    pub async fn flush(&self, node: usize) {
        self.command(node, "FLUSHALL").await;
    }

    /// Moves a node's wall clock forward or back. Steps add up, and outlast a restart.
    /// Needs [`Builder::steppable_clocks`].
    pub async fn step_clock(&self, node: usize, seconds: i64) {
        let stepped = self.blocking(node, move |server| match &server.clock {
            Some(clock) => clock.step(seconds),
            None => Err(io::Error::other("build the cluster with `steppable_clocks`")),
        });
        must(node, "step the clock of", stepped.await);
    }

    pub(super) fn url_at(&self, port: u16) -> String {
        let login = self.options.password.as_ref().map_or_else(String::new, |password| {
            format!(":{}@", utf8_percent_encode(password, NON_ALPHANUMERIC))
        });
        format!("redis://{login}127.0.0.1:{port}")
    }

    async fn start_server(&self) -> io::Result<usize> {
        let server = Arc::new(Server::new(&self.janitor, &self.options)?);
        let node = {
            let mut servers = lock(&self.servers);
            servers.push(server);
            servers.len() - 1
        };
        self.blocking(node, |server| server.start(Disk::Empty)).await?;
        Ok(node)
    }

    fn server(&self, node: usize) -> Arc<Server> {
        Arc::clone(&lock(&self.servers)[node])
    }

    async fn blocking(
        &self,
        node: usize,
        work: impl FnOnce(&Server) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let server = self.server(node);
        tokio::task::spawn_blocking(move || work(&server)).await?
    }

    async fn command(&self, node: usize, name: &str) {
        must(node, name, redis::cmd(name).exec_async(&mut self.connection(node).await).await);
    }
}

impl fmt::Debug for LocalCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports: Vec<_> = lock(&self.servers).iter().map(|server| server.port).collect();
        f.debug_struct("LocalCluster").field("ports", &ports).finish_non_exhaustive()
    }
}

fn must<T>(node: usize, action: &str, result: Result<T, impl fmt::Display>) -> T {
    result.unwrap_or_else(|error| panic!("cannot {action} node {node}: {error}"))
}
