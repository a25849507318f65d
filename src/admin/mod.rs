//! Administration: everything that the command line does besides locking.

mod doctor;
mod events;
mod founding;
mod listing;
mod membership;
mod status;

use std::{fmt, sync::Arc, time::Duration};

use tokio::time::sleep;

pub use self::{
    doctor::{Diagnosis, Finding, Severity, Vitals},
    events::{Event, LockEvent},
    founding::{Founding, Init},
    listing::{Holder, HolderState, LockInfo, Process, Waiter},
    status::{NodeState, NodeStatus, Status},
};
use crate::{
    Config, Error, Result, entropy,
    topology::{Setback, View, Watcher},
};

/// Founds, inspects and changes a cluster.
///
/// # Cancel safety
///
/// A change that is cancelled, or whose process dies, has either not begun or is finished by any
/// running client. Calling it again is always right.
#[derive(Clone)]
pub struct Admin {
    pub(crate) watcher: Arc<Watcher>,
}

impl Admin {
    /// Connects to the nodes, whatever state they are in.
    pub async fn connect(config: Config) -> Result<Self> {
        Ok(Self::over(Arc::new(Watcher::start(config, None)?)))
    }

    pub(crate) fn over(watcher: Arc<Watcher>) -> Self {
        Self { watcher }
    }

    /// Helps a cluster that is healing for up to two seconds. The connections close when the last
    /// clone has gone.
    pub async fn shutdown(self) {
        self.watcher.help().await;
    }

    /// A fresh look at every node, once each has been tried.
    pub(crate) async fn look(&self) -> Result<Arc<View>> {
        loop {
            self.watcher.until(View::is_settled).await?;
            let view = self.watcher.survey().await;
            if view.is_settled() {
                return Ok(view);
            }
        }
    }

    /// Calls `step` on fresh looks until it has a result.
    async fn drive<T, F>(&self, step: impl Fn(Arc<View>) -> F) -> Result<T>
    where
        F: Future<Output = Result<Next<T>>>,
    {
        let mut setbacks = 0;
        loop {
            match step(self.look().await?).await? {
                Next::Done(result) => return Ok(result),
                Next::After(Ok(())) => setbacks = 0,
                Next::After(Err(Setback::Node(failed))) => return Err(Error::Node(failed)),
                Next::After(Err(Setback::Overtaken)) => {
                    sleep(entropy::backoff(setbacks, FIRST_RETRY, LONGEST_RETRY)).await;
                    setbacks += 1;
                }
            }
        }
    }
}

const FIRST_RETRY: Duration = Duration::from_millis(5);
const LONGEST_RETRY: Duration = Duration::from_millis(200);

enum Next<T> {
    Done(T),
    /// Look again after this step.
    After(Result<(), Setback>),
}

impl<T> Next<T> {
    /// Look again in a moment: the healer, or another client, is at work.
    const LATER: Self = Self::After(Err(Setback::Overtaken));
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("config", &self.watcher.config).finish_non_exhaustive()
    }
}
