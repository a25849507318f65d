//! The `REDFENCE_*` variables.

use std::{ffi::OsString, path::PathBuf, process::Command};

use super::{Checked, Credentials, Endpoint, Password, Settings, TlsFiles, limits};
use crate::{Error, Result};

const NODES: &str = "REDFENCE_NODES";
const PASSWORD: &str = "REDFENCE_PASSWORD";
const PASSWORD_FILE: &str = "REDFENCE_PASSWORD_FILE";

/// Looks a variable up.
pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

/// This process's variables. An empty one counts as unset.
pub(super) fn process(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub(super) fn read(variables: Variables) -> Result<Settings> {
    settings(variables).map_err(Error::Config)
}

fn settings(variables: Variables) -> Checked<Settings> {
    let path = |name| variables(name).map(PathBuf::from);
    let password = match (text(variables, PASSWORD)?, path(PASSWORD_FILE)) {
        (Some(_), Some(_)) => return Err(format!("set {PASSWORD} or {PASSWORD_FILE}, not both")),
        (text, file) => text.map(Password::Text).or(file.map(Password::file)),
    };
    Ok(Settings {
        nodes: parsed(variables, NODES, nodes)?,
        namespace: parsed(variables, "REDFENCE_NAMESPACE", limits::namespace)?,
        timeout: parsed(variables, "REDFENCE_TIMEOUT", limits::parse_timeout)?,
        drift_factor: parsed(variables, "REDFENCE_DRIFT_FACTOR", limits::parse_drift_factor)?,
        plain_keys: parsed(variables, "REDFENCE_PLAIN_KEYS", |text| {
            text.parse().map_err(|_| "use true or false".into())
        })?,
        credentials: Credentials { username: text(variables, "REDFENCE_USERNAME")?, password },
        tls: TlsFiles {
            ca_file: path("REDFENCE_TLS_CA_FILE"),
            cert_file: path("REDFENCE_TLS_CERT_FILE"),
            key_file: path("REDFENCE_TLS_KEY_FILE"),
        },
        password_variables: Vec::new(),
    })
}

pub(super) fn text(variables: Variables, name: &str) -> Checked<Option<String>> {
    variables(name).map(OsString::into_string).transpose().map_err(|_| format!("{name}: not UTF-8"))
}

fn parsed<T>(
    variables: Variables,
    name: &str,
    parse: fn(&str) -> Checked<T>,
) -> Checked<Option<T>> {
    let value = text(variables, name)?.map(|text| parse(text.trim()));
    value.transpose().map_err(|why| format!("{name}: {why}"))
}

fn nodes(list: &str) -> Checked<Vec<Endpoint>> {
    Endpoint::parse_all(list.split(',').filter(|url| !url.trim().is_empty()))
}

/// Takes every password out of what `command` would inherit.
pub(super) fn scrub(command: &mut Command, password_variables: &[String], variables: Variables) {
    command.env_remove(PASSWORD);
    for name in password_variables {
        command.env_remove(name);
    }
    if let Ok(Some(nodes)) = parsed(variables, NODES, nodes) {
        command.env(NODES, nodes.iter().map(Endpoint::address).collect::<Vec<_>>().join(","));
    } else {
        command.env_remove(NODES);
    }
}
