//! Connecting to the cluster, and leaving it in good order.

use std::{io, path::PathBuf};

use redfence::{Admin, Client, Config};

use super::exit::{Exit, Result};

/// Lends commands a connection, and shuts it down however they end. That releases their locks and
/// helps a restarted node back in, so a cluster heals even if nothing but commands ever use it.
pub struct Session {
    config_file: Option<PathBuf>,
}

impl Session {
    pub fn new(config_file: Option<PathBuf>) -> Self {
        Self { config_file }
    }

    pub fn config(&self) -> Result<Config> {
        Ok(Config::load(self.config_file.as_deref())?)
    }

    pub async fn with_admin(&self, work: impl AsyncFnOnce(&Admin) -> Result) -> Result {
        let admin = Admin::connect(self.config()?).await?;
        let result = until_interrupted(work(&admin)).await;
        admin.shutdown().await;
        result
    }
}

pub async fn with_client<T>(
    config: Config,
    work: impl AsyncFnOnce(&Client) -> Result<T>,
) -> Result<T> {
    let client = Client::connect(config).await?;
    let result = work(&client).await;
    client.shutdown().await;
    result
}

/// Drops `work` on Ctrl-C or TERM, so that the caller can clean up.
pub async fn until_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        signal = interruption() => Err(Exit::by_signal(signal?)),
        result = work => result,
    }
}

/// Waits for Ctrl-C or TERM, and returns the signal's number.
#[cfg(unix)]
pub async fn interruption() -> io::Result<i32> {
    use nix::sys::signal::Signal::{SIGINT, SIGTERM};

    let mut signals = super::run::Signals::default();
    signals.catch(&[SIGINT, SIGTERM])?;
    Ok(signals.next().await as i32)
}

/// Waits for Ctrl-C, and returns the number that it has on Unix.
#[cfg(not(unix))]
pub async fn interruption() -> io::Result<i32> {
    tokio::signal::ctrl_c().await.map(|()| 2)
}
