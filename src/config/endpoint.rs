//! One node's address, with all that it takes to connect to it.

use url::Host;

use super::{
    Checked,
    address::{self, Address},
    credentials::Credentials,
    limits::MAX_NODES,
    tls::TlsFiles,
};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    address: Address,
    /// `address` as text.
    label: String,
    own: Credentials,
    defaults: Credentials,
    tls: TlsFiles,
    detour: Option<u16>,
}

impl Endpoint {
    pub(super) fn parse(url: &str) -> Checked<Self> {
        let (address, own) = address::parse(url)?;
        let (defaults, tls) = Default::default();
        Ok(Self { label: address.to_string(), address, own, defaults, tls, detour: None })
    }

    pub(super) fn parse_all(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Checked<Vec<Self>> {
        // One past the limit is enough to refuse the list, however long it is.
        let urls = (1..=MAX_NODES + 1).zip(urls);
        urls.map(|(n, url)| Self::parse(url.as_ref()).map_err(|why| format!("node {n}: {why}")))
            .collect()
    }

    /// Canonical text, without credentials, that parses back to the same address.
    pub(crate) fn address(&self) -> &str {
        &self.label
    }

    /// The host as a resolver takes it: an IPv6 address has no brackets.
    pub(crate) fn host(&self) -> String {
        match &self.address.host {
            Host::Ipv6(ip) => ip.to_string(),
            host => host.to_string(),
        }
    }

    /// The port to dial.
    pub(crate) fn port(&self) -> u16 {
        self.detour.unwrap_or(self.address.port)
    }

    pub(crate) fn db(&self) -> u32 {
        self.address.db
    }

    pub(crate) fn uses_tls(&self) -> bool {
        self.address.tls
    }

    /// The user name and password, if there is a password. May read a file.
    pub(crate) fn login(&self) -> Checked<Option<(String, String)>> {
        match self.credentials() {
            Credentials { username, password: Some(password) } => {
                Ok(Some((username.unwrap_or_else(|| "default".into()), password.read()?)))
            }
            // Without a password, the connection would silently be the default user's.
            Credentials { username: Some(name), .. } if name != "default" => {
                Err("it has a user name but no password".into())
            }
            _ => Ok(None),
        }
    }

    /// Reads the PEM files.
    #[cfg(feature = "tls")]
    pub(crate) fn certificates(&self) -> Checked<super::tls::Certificates> {
        self.tls.read()
    }

    /// Removes this node's password from a message.
    pub(crate) fn scrub(&self, text: &str) -> String {
        self.credentials().password.map_or_else(|| text.to_owned(), |password| password.scrub(text))
    }

    /// Checks that the credentials and certificates are there and usable.
    pub(crate) fn validate(&self) -> Result<()> {
        let tls = || if self.uses_tls() { self.tls.check() } else { Ok(()) };
        self.login()
            .and_then(|_| tls())
            .map_err(|why| Error::Config(format!("node {}: {why}", self.label)))
    }

    pub(super) fn credentials(&self) -> Credentials {
        self.own.clone().or(self.defaults.clone())
    }

    pub(super) fn same_server(&self, other: &Self) -> bool {
        self.address.host == other.address.host && self.address.port == other.address.port
    }

    /// Whether this is the same database as `wanted`, over a link that is no weaker.
    pub(super) fn serves(&self, wanted: &Self) -> bool {
        self.same_server(wanted) && self.db() == wanted.db() && self.uses_tls() >= wanted.uses_tls()
    }

    pub(super) fn with_credentials_of(&self, other: Self) -> Self {
        Self { own: other.own.or(self.own.clone()), ..self.clone() }
    }

    /// Adds credentials of this node's own. Those in its URL come first.
    pub(super) fn with_credentials(self, credentials: Credentials) -> Self {
        Self { own: self.own.or(credentials), ..self }
    }

    pub(super) fn follow(&mut self, detours: &[(String, u16)]) {
        self.detour = detours.iter().find(|(from, _)| *from == self.label).map(|&(_, port)| port);
    }

    pub(super) fn require_tls(&mut self) {
        self.address.tls = true;
        self.label = self.address.to_string();
    }

    pub(super) fn set_defaults(&mut self, credentials: Credentials, tls: TlsFiles) {
        self.defaults = credentials;
        self.tls = tls;
    }
}
