//! The handle that users hold.

use std::{fmt, sync::Arc};

use crate::{Admin, Config, Result, lease::Handle, sync::Turnstiles};

/// A connection to a cluster. It is cheap to clone: use one for the whole process.
///
/// Its tasks end, after releasing what is left, when the last clone and the last guard have gone.
/// A process that is about to exit calls [`shutdown`](Self::shutdown) to wait for that.
#[derive(Clone)]
pub struct Client {
    pub(crate) handle: Arc<Handle>,
    pub(crate) turnstiles: Arc<Turnstiles>,
}

impl Client {
    /// Connects to the nodes, on the current tokio runtime.
    ///
    /// It fails only where waiting would not help: for bad configuration, refused credentials or a
    /// cluster that is not initialised. Nodes that are down are dialled until they answer.
    ///
    /// # Cancel safety
    ///
    /// Cancelling closes the connections.
    pub async fn connect(config: Config) -> Result<Self> {
        let handle = Handle::connect(config).await?;
        #[cfg(feature = "metrics")]
        handle.watcher.spawn(crate::telemetry::metrics::follow(Arc::clone(&**handle.watcher)));
        Ok(Self { handle, turnstiles: Arc::default() })
    }

    /// Administration over this client's connections.
    pub fn admin(&self) -> Admin {
        Admin::over(self.handle.watcher.clone())
    }

    /// Releases every lock, helps a cluster that is healing for up to two seconds, and ends the
    /// client's tasks. Guards that are still about are lost, and further calls fail.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the shutdown goes on in the background.
    pub async fn shutdown(&self) {
        self.handle.shutdown().await;
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("config", &self.handle.watcher.config)
            .finish_non_exhaustive()
    }
}
