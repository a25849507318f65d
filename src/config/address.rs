//! Node URLs. No error repeats the URL: in a malformed one, any part may be the password.

use std::{fmt, net::Ipv4Addr};

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::{
    Checked,
    credentials::{Credentials, Password},
};

const DEFAULT_PORT: u16 = 6379;
const MAX_HOST_BYTES: usize = 253;

/// Where a node listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub host: Host,
    pub port: u16,
    pub db: u32,
    pub tls: bool,
}

/// Splits a URL or a bare `host:port` into an address and the credentials in it.
pub(super) fn parse(text: &str) -> Checked<(Address, Credentials)> {
    let text = text.trim();
    let url = match (text.contains("://"), text.contains('@')) {
        (true, _) => Url::parse(text),
        (false, false) => Url::parse(&format!("redis://{text}")),
        (false, true) => return Err(malformed("credentials need a scheme")),
    };
    let url = url.map_err(malformed)?;
    let tls = match url.scheme() {
        "redis" | "valkey" => false,
        "rediss" | "valkeys" => true,
        _ => return Err(malformed("unknown scheme")),
    };
    if url.query().is_some() || url.fragment().is_some() {
        return Err(malformed("options after '?' or '#' are not supported"));
    }
    let port = match url.port() {
        Some(0) => return Err(malformed("invalid port number")),
        port => port.unwrap_or(DEFAULT_PORT),
    };
    let db = match url.path() {
        "" | "/" => 0,
        path => path[1..].parse().map_err(|_| malformed("the database is not a number"))?,
    };
    let credentials = Credentials {
        username: decode(url.username())?,
        password: decode(url.password().unwrap_or_default())?.map(Password::Text),
    };
    let host = host(url.host_str().unwrap_or_default())?;
    Ok((Address { host, port, db, tls }, credentials))
}

fn host(text: &str) -> Checked<Host> {
    match Host::parse(text).map_err(malformed)? {
        // The URL standard reads a lone number, such as a port without its host, as an address.
        Host::Ipv4(_) if text.parse::<Ipv4Addr>().is_err() => Err(malformed("invalid host")),
        Host::Domain(name) if name.len() > MAX_HOST_BYTES => Err(malformed("host name too long")),
        host => Ok(host),
    }
}

fn decode(part: &str) -> Checked<Option<String>> {
    let text = percent_decode_str(part).decode_utf8();
    let text = text.map_err(|_| malformed("the credentials are not UTF-8"))?;
    Ok((!text.is_empty()).then(|| text.into_owned()))
}

fn malformed(why: impl fmt::Display) -> String {
    format!(
        "{why}; write host:port, [ipv6]:port or redis[s]://user:password@host:port/db, \
         with punctuation in the password percent-encoded"
    )
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls { "rediss://" } else { "" };
        write!(f, "{scheme}{}:{}", self.host, self.port)?;
        if self.db != 0 {
            write!(f, "/{}", self.db)?;
        }
        Ok(())
    }
}
