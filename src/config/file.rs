//! The YAML file.

use std::{
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

use super::{
    Checked, Credentials, Endpoint, Password, Settings, TlsFiles,
    environment::{self, Variables},
    limits, text,
};
use crate::{Error, Result};

pub(super) fn read(path: &Path, variables: Variables) -> Result<Settings> {
    let text = text::read(path, limits::MAX_CONFIG_BYTES).map_err(Error::Config)?;
    let mut sources = Sources {
        directory: path.parent().unwrap_or(path),
        variables,
        password_variables: Vec::new(),
    };
    serde_yaml::from_str::<File>(&text)
        .map_err(|error| without_values(&error) + &no_break_space(&text).unwrap_or_default())
        .and_then(|file| file.into_settings(&mut sources))
        .map_err(|why| Error::Config(format!("{path:?}: {why}")))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys such as `nodes:`")]
struct File {
    nodes: Option<Vec<Node>>,
    #[serde(deserialize_with = "namespace")]
    namespace: Option<String>,
    #[serde(deserialize_with = "timeout")]
    timeout: Option<Duration>,
    #[serde(deserialize_with = "drift_factor")]
    drift_factor: Option<f64>,
    plain_keys: Option<bool>,
    // The login keys are spelt out here and in `NodeKeys`, as `flatten` would lose line numbers.
    username: Option<String>,
    password: Option<String>,
    password_file: Option<PathBuf>,
    password_env: Option<String>,
    tls: Option<TlsFiles>,
}

/// A URL alone, or with credentials beside it.
enum Node {
    Url(Endpoint),
    Keys(NodeKeys),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeKeys {
    #[serde(deserialize_with = "url")]
    url: Endpoint,
    username: Option<String>,
    password: Option<String>,
    password_file: Option<PathBuf>,
    password_env: Option<String>,
}

impl File {
    fn into_settings(self, sources: &mut Sources) -> Checked<Settings> {
        let nodes = self.nodes.map(|nodes| nodes.into_iter().map(|n| n.resolve(sources)).collect());
        let password = sources.password(self.password, self.password_file, self.password_env)?;
        Ok(Settings {
            nodes: Option::transpose(nodes)?,
            namespace: self.namespace,
            timeout: self.timeout,
            drift_factor: self.drift_factor,
            plain_keys: self.plain_keys,
            credentials: Credentials { username: self.username, password },
            tls: self.tls.unwrap_or_default().relative_to(sources.directory),
            password_variables: std::mem::take(&mut sources.password_variables),
        })
    }
}

impl Node {
    fn resolve(self, sources: &mut Sources) -> Checked<Endpoint> {
        match self {
            Self::Url(endpoint) => Ok(endpoint),
            Self::Keys(NodeKeys { url, username, password, password_file, password_env }) => {
                let password = sources
                    .password(password, password_file, password_env)
                    .map_err(|why| format!("node {}: {why}", url.address()))?;
                Ok(url.with_credentials(Credentials { username, password }))
            }
        }
    }
}

/// Where the passwords that a file refers to are found.
struct Sources<'a> {
    directory: &'a Path,
    variables: Variables<'a>,
    password_variables: Vec<String>,
}

impl Sources<'_> {
    fn password(
        &mut self,
        text: Option<String>,
        file: Option<PathBuf>,
        variable: Option<String>,
    ) -> Checked<Option<Password>> {
        match (text, file, variable) {
            (text, None, None) => Ok(text.map(Password::Text)),
            (None, Some(file), None) => Ok(Some(Password::file(self.directory.join(file)))),
            (None, None, Some(name)) => {
                // The name is not shown, in case it is the password itself under the wrong key.
                let password = environment::text(self.variables, &name)?
                    .ok_or("the variable that password_env names is not set")?;
                self.password_variables.push(name);
                Ok(Some(Password::Text(password)))
            }
            _ => Err("give only one of password, password_file and password_env".into()),
        }
    }
}

/// Text pasted from a web page may look right and yet not parse.
fn no_break_space(text: &str) -> Option<String> {
    let line = 1 + text.lines().position(|line| line.contains('\u{a0}'))?;
    Some(format!(" (line {line} has a no-break space, which YAML does not take for a space)"))
}

/// The parser's message, less any text quoted from the file that could be a misplaced password.
fn without_values(error: &serde_yaml::Error) -> String {
    let message = error.to_string();
    let is_key = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "_-`".contains(c));
    for (complaint, plainly) in [
        ("unknown field ", "unknown key"),
        ("invalid type: ", "wrong kind of value"),
        ("invalid value: ", "wrong value"),
    ] {
        if let Some((place, rest)) = message.split_once(complaint)
            && let Some((quoted, expected)) = rest.rsplit_once(", expected ")
        {
            let key = if is_key(quoted) { format!(" {quoted}") } else { String::new() };
            // The parser leaves out a position at the very start of the file.
            let start = if expected.contains(" at line ") { "" } else { " at line 1" };
            return format!("{place}{plainly}{key}, expected {expected}{start}");
        }
    }
    message
}

/// Checks a scalar while the parser is still on it, so that an error has its key and line.
struct Scalar<T>(fn(&str) -> Checked<T>);

impl<T> Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }
}

fn namespace<'de, D: Deserializer<'de>>(yaml: D) -> Result<Option<String>, D::Error> {
    yaml.deserialize_str(Scalar(limits::namespace)).map(Some)
}

fn timeout<'de, D: Deserializer<'de>>(yaml: D) -> Result<Option<Duration>, D::Error> {
    yaml.deserialize_str(Scalar(limits::parse_timeout)).map(Some)
}

fn drift_factor<'de, D: Deserializer<'de>>(yaml: D) -> Result<Option<f64>, D::Error> {
    yaml.deserialize_str(Scalar(limits::parse_drift_factor)).map(Some)
}

fn url<'de, D: Deserializer<'de>>(yaml: D) -> Result<Endpoint, D::Error> {
    yaml.deserialize_str(Scalar(Endpoint::parse))
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
        yaml.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("host:port, a URL, or `url:` with credentials")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        Scalar(Endpoint::parse).visit_str(text).map(Node::Url)
    }

    fn visit_map<M: MapAccess<'de>>(self, keys: M) -> Result<Node, M::Error> {
        NodeKeys::deserialize(MapAccessDeserializer::new(keys)).map(Node::Keys)
    }
}
