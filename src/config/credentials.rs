//! User names and passwords.

use std::{
    fmt,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use super::{Checked, limits::MAX_PASSWORD_FILE_BYTES, text};

const HIDDEN: &str = "<hidden>";

#[derive(Clone, Debug, Default)]
pub(super) struct Credentials {
    pub username: Option<String>,
    pub password: Option<Password>,
}

impl Credentials {
    /// Fills in what is missing from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            username: self.username.or(fallback.username),
            password: self.password.or(fallback.password),
        }
    }

    /// The parts on which all agree.
    pub fn shared(all: impl Iterator<Item = Self>) -> Self {
        all.reduce(|a, b| Self {
            username: a.username.filter(|name| b.username.as_ref() == Some(name)),
            password: a.password.filter(|password| b.password.as_ref() == Some(password)),
        })
        .unwrap_or_default()
    }
}

#[derive(Clone)]
pub(super) enum Password {
    Text(String),
    /// `last_read` is what a server may echo, even after the file has changed.
    File {
        path: PathBuf,
        last_read: Arc<Mutex<String>>,
    },
}

impl Password {
    pub fn file(path: PathBuf) -> Self {
        Self::File { path, last_read: Arc::default() }
    }

    pub fn read(&self) -> Checked<String> {
        match self {
            Self::Text(password) if password.is_empty() => Err("the password is empty".into()),
            Self::Text(password) => Ok(password.clone()),
            Self::File { path, last_read } => {
                let text = text::read(path, MAX_PASSWORD_FILE_BYTES)?;
                let password = text.trim_end_matches(['\r', '\n']);
                if password.is_empty() {
                    return Err(format!("the password file {path:?} is empty"));
                }
                password.clone_into(&mut last_read.lock().unwrap_or_else(PoisonError::into_inner));
                Ok(password.to_owned())
            }
        }
    }

    pub fn scrub(&self, text: &str) -> String {
        let password = match self {
            Self::Text(password) => password.clone(),
            Self::File { last_read, .. } => {
                last_read.lock().unwrap_or_else(PoisonError::into_inner).clone()
            }
        };
        if password.is_empty() {
            return text.to_owned();
        }
        // The redis crate quotes a server's words with `Debug`, which escapes some characters.
        let quoted = format!("{password:?}");
        let escaped = &quoted[1..quoted.len() - 1];
        let parts: Vec<_> = text.split(escaped).map(|s| s.replace(&password, HIDDEN)).collect();
        parts.join(HIDDEN)
    }
}

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::File { path: a, .. }, Self::File { path: b, .. }) => a == b,
            _ => false,
        }
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(_) => f.write_str(HIDDEN),
            Self::File { path, .. } => f.debug_tuple("File").field(path).finish(),
        }
    }
}
