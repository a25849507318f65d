//! Which nodes to use, and how to reach them.

mod address;
mod credentials;
mod endpoint;
mod environment;
mod file;
mod limits;
mod settings;
#[cfg(test)]
mod tests;
mod text;
mod tls;

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use credentials::{Credentials, Password};
pub(crate) use endpoint::Endpoint;
use settings::Settings;
use tls::TlsFiles;

use crate::{Error, Result};

/// A value, or a sentence that says what is wrong without repeating a secret.
type Checked<T> = std::result::Result<T, String>;

/// The nodes of a cluster, and how to reach them.
///
/// Each setting comes from the first of these that gives it: a builder method, the file, the
/// environment, the default. What a builder method sets is checked when a client connects.
/// `Debug` shows no password.
///
/// ```
/// # use std::time::Duration;
/// let config = redfence::Config::new(["10.0.0.1:6379", "10.0.0.2:6379", "10.0.0.3:6379"])?
///     .namespace("billing")
///     .timeout(Duration::from_millis(500));
/// # Ok::<(), redfence::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) nodes: Vec<Endpoint>,
    pub(crate) namespace: String,
    pub(crate) timeout: Duration,
    pub(crate) drift_factor: f64,
    pub(crate) plain_keys: bool,
    credentials: Credentials,
    tls: TlsFiles,
    /// The variables that the file names as holding passwords.
    password_variables: Vec<String>,
    /// Addresses that are dialled on another port, where a fault proxy listens.
    detours: Vec<(String, u16)>,
}

impl Config {
    /// Uses 1 to 9 nodes, each `host:port` or `redis[s]://[user][:password]@host:port[/db]`.
    pub fn new(nodes: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let nodes = Endpoint::parse_all(nodes).map_err(Error::Config)?;
        Settings { nodes: Some(nodes), ..Settings::default() }.into_config()
    }

    /// Reads a YAML file. Of the environment, only what `password_env` names is read.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        file::read(path.as_ref(), &environment::process)?.into_config()
    }

    /// Reads `REDFENCE_NODES` and the other `REDFENCE_*` variables.
    pub fn from_env() -> Result<Self> {
        Self::load(None)
    }

    /// Reads the file, if there is one, and takes what it leaves out from the environment.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        Self::load_with(path, &environment::process)
    }

    fn load_with(path: Option<&Path>, variables: environment::Variables) -> Result<Self> {
        let file = path.map(|path| file::read(path, variables)).transpose()?;
        file.unwrap_or_default().or(environment::read(variables)?).into_config()
    }

    /// Keeps this application's roster and locks apart from others on the same nodes.
    /// The default is `default`.
    #[must_use]
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// How long one node may take to connect or to answer. The default is 1 s.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The share of a lease by which clocks may run apart. The default is 0.01.
    #[must_use]
    pub fn drift_factor(mut self, drift_factor: f64) -> Self {
        self.drift_factor = drift_factor;
        self
    }

    /// Makes exclusive locks also take and respect the keys of plain Redlock clients.
    #[must_use]
    pub fn plain_keys(mut self, plain_keys: bool) -> Self {
        self.plain_keys = plain_keys;
        self
    }

    /// The ACL user, for nodes that name none of their own.
    #[must_use]
    pub fn username(mut self, username: impl Into<String>) -> Self {
        self.credentials.username = Some(username.into());
        self.share_defaults()
    }

    /// The password, for nodes that have none of their own.
    #[must_use]
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.credentials.password = Some(Password::Text(password.into()));
        self.share_defaults()
    }

    /// Like [`password`](Self::password), from a file that is read again for each connection.
    #[must_use]
    pub fn password_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.credentials.password = Some(Password::file(path.into()));
        self.share_defaults()
    }

    /// Trusts the authorities in this PEM file, instead of the system's, for `rediss://` nodes.
    #[must_use]
    pub fn tls_ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.ca_file = Some(path.into());
        self.share_defaults()
    }

    /// Shows the certificate in these PEM files to `rediss://` nodes.
    #[must_use]
    pub fn tls_identity(
        mut self,
        cert_file: impl Into<PathBuf>,
        key_file: impl Into<PathBuf>,
    ) -> Self {
        self.tls.cert_file = Some(cert_file.into());
        self.tls.key_file = Some(key_file.into());
        self.share_defaults()
    }

    /// Checks every setting, and reads the files that they name. Connecting does this too.
    pub fn validate(&self) -> Result<()> {
        let about = |key: &'static str| move |why| Error::Config(format!("{key}: {why}"));
        limits::namespace(&self.namespace).map_err(about("namespace"))?;
        limits::timeout(self.timeout).map_err(about("timeout"))?;
        limits::drift_factor(self.drift_factor).map_err(about("drift_factor"))?;
        if self.tls != TlsFiles::default() && !self.uses_tls() {
            return Err(Error::Config(
                "TLS files are set, but no node would use them: write rediss://host:port".into(),
            ));
        }
        self.nodes.iter().try_for_each(Endpoint::validate)
    }

    /// Keeps passwords from a child process.
    ///
    /// The child does not inherit `REDFENCE_PASSWORD` or any variable named by `password_env`, and
    /// inherits `REDFENCE_NODES` without its credentials.
    pub fn scrub_environment(&self, command: &mut Command) {
        environment::scrub(command, &self.password_variables, &environment::process);
    }

    /// How to reach an address that the roster or an operator gives.
    pub(crate) fn endpoint(&self, url: &str) -> Result<Endpoint> {
        let mut endpoint =
            Endpoint::parse(url).map_err(|why| Error::Config(format!("node address: {why}")))?;
        if let Some(known) = self.nodes.iter().find(|node| node.serves(&endpoint)) {
            return Ok(known.with_credentials_of(endpoint));
        }
        if self.uses_tls() {
            endpoint.require_tls();
        }
        let shared = Credentials::shared(self.nodes.iter().map(Endpoint::credentials));
        endpoint.set_defaults(self.credentials.clone().or(shared), self.tls.clone());
        endpoint.follow(&self.detours);
        Ok(endpoint)
    }

    /// Sends all traffic for these addresses, even if learnt from the roster, to other ports.
    #[cfg(all(feature = "testing", unix))]
    pub(crate) fn with_detours(mut self, detours: Vec<(String, u16)>) -> Self {
        self.nodes.iter_mut().for_each(|node| node.follow(&detours));
        Self { detours, ..self }
    }

    fn uses_tls(&self) -> bool {
        self.nodes.iter().any(Endpoint::uses_tls)
    }

    fn share_defaults(mut self) -> Self {
        for node in &mut self.nodes {
            node.set_defaults(self.credentials.clone(), self.tls.clone());
        }
        self
    }
}
