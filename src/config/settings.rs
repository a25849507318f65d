//! What one source says, how sources combine, and the defaults.

use std::time::Duration;

use super::{Config, Credentials, Endpoint, TlsFiles, limits::MAX_NODES};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Settings {
    pub nodes: Option<Vec<Endpoint>>,
    pub namespace: Option<String>,
    pub timeout: Option<Duration>,
    pub drift_factor: Option<f64>,
    pub plain_keys: Option<bool>,
    pub credentials: Credentials,
    pub tls: TlsFiles,
    pub password_variables: Vec<String>,
}

impl Settings {
    /// Fills in what is missing from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            nodes: self.nodes.or(fallback.nodes),
            namespace: self.namespace.or(fallback.namespace),
            timeout: self.timeout.or(fallback.timeout),
            drift_factor: self.drift_factor.or(fallback.drift_factor),
            plain_keys: self.plain_keys.or(fallback.plain_keys),
            credentials: self.credentials.or(fallback.credentials),
            tls: self.tls.or(fallback.tls),
            password_variables: [self.password_variables, fallback.password_variables].concat(),
        }
    }

    pub fn into_config(self) -> Result<Config> {
        let nodes = self.nodes.unwrap_or_default();
        check_nodes(&nodes).map_err(Error::Config)?;
        let config = Config {
            nodes,
            namespace: self.namespace.unwrap_or_else(|| "default".into()),
            timeout: self.timeout.unwrap_or(Duration::from_secs(1)),
            drift_factor: self.drift_factor.unwrap_or(0.01),
            plain_keys: self.plain_keys.unwrap_or(false),
            credentials: self.credentials,
            tls: self.tls,
            password_variables: self.password_variables,
            detours: Vec::new(),
        };
        Ok(config.share_defaults())
    }
}

fn check_nodes(nodes: &[Endpoint]) -> super::Checked<()> {
    if nodes.is_empty() {
        return Err("no nodes: list them under `nodes:` in a configuration file, \
                    or in REDFENCE_NODES as host:port,host:port,…"
            .into());
    }
    if nodes.len() > MAX_NODES {
        return Err(format!("too many nodes: the limit is {MAX_NODES}"));
    }
    for (index, node) in nodes.iter().enumerate() {
        if nodes[..index].iter().any(|earlier| earlier.same_server(node)) {
            let address = node.address();
            return Err(format!("{address} is listed twice: each node must be its own server"));
        }
    }
    Ok(())
}
