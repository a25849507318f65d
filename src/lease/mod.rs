//! The quorum coordinator.
//!
//! One `engine` task per client owns every lease. A lease begins as a bid for the tasks that wait
//! in one `line` (`bidding`, `waiting`), is kept alive by the `watchdog`, and ends in `releasing`.
//! Whatever operations are ready go out as one batch (`fanout`), to each node's `link`.

mod bidding;
mod engine;
mod fanout;
mod guard;
mod hold;
mod line;
mod link;
mod releasing;
mod room;
mod table;
mod waiting;
mod watchdog;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

pub use self::guard::Guard;
pub(crate) use self::hold::Grant;
use self::{engine::Engine, table::LeaseId};
use crate::{
    Config, Error, Result,
    node::published::Message,
    protocol::terms::{Mode, Request},
    topology::Watcher,
};

type Reply<T> = oneshot::Sender<Result<T>>;

/// A task's place in a line. Later tasks have larger ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct WaiterId(u64);

enum Command {
    Acquire {
        request: Arc<Request>,
        waiter: WaiterId,
        patient: bool,
        reply: Reply<Grant>,
    },
    /// The waiter's time is up: it wants the lock now, or the reason why not.
    Hurry {
        request: Arc<Request>,
        waiter: WaiterId,
    },
    Cancel {
        request: Arc<Request>,
        waiter: WaiterId,
    },
    /// Renews at once, in this mode.
    Refresh {
        lease: LeaseId,
        mode: Mode,
    },
    Release {
        lease: LeaseId,
        reply: Option<Reply<()>>,
    },
    Hear(Message),
    /// Releases everything and ends. The sender is dropped when that is done.
    Close(Option<oneshot::Sender<()>>),
}

/// The way to the engine. When the last client and guard let go of it, the engine ends.
pub(crate) struct Handle {
    commands: mpsc::UnboundedSender<Command>,
    waiters: AtomicU64,
    pub(crate) watcher: Arc<Watcher>,
}

impl Handle {
    pub(crate) async fn connect(config: Config) -> Result<Arc<Self>> {
        let (commands, inbox) = mpsc::unbounded_channel();
        let messages = commands.clone();
        let deliver = move |bytes: &[u8]| {
            if let Some(message) = Message::decode(bytes) {
                let _ = messages.send(Command::Hear(message));
            }
        };
        let watcher = Arc::new(Watcher::with_messages(config, deliver)?);
        let view = watcher.settle_and_mend().await?;
        view.check_distinct()?;
        if let Some(fault) = view.fault() {
            return Err(fault);
        }
        view.disagreements().iter().for_each(|message| tracing::warn!("{message}"));
        tokio::spawn(crate::task::own(Engine::new(watcher.clone()).run(inbox)));
        Ok(Arc::new(Self { commands, waiters: AtomicU64::new(0), watcher }))
    }

    /// A command for an engine that has ended is dropped, and with it any way to reply.
    fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    /// Waits for the lock, for ever if `wait` is `None`.
    pub(crate) async fn acquire(
        self: &Arc<Self>,
        request: &Arc<Request>,
        wait: Option<Duration>,
    ) -> Result<Guard> {
        let waiter = WaiterId(self.waiters.fetch_add(1, Ordering::Relaxed));
        let (reply, answer) = oneshot::channel();
        let patient = wait != Some(Duration::ZERO);
        self.send(Command::Acquire { request: request.clone(), waiter, patient, reply });

        let mut place = Place { handle: self, request, waiter, answer };
        let early = match wait.filter(|_| patient) {
            Some(wait) => timeout(wait, &mut place.answer).await.ok().or_else(|| {
                self.send(Command::Hurry { request: request.clone(), waiter });
                None
            }),
            None => None,
        };
        let answer = match early {
            Some(answer) => answer,
            None => (&mut place.answer).await,
        };
        Ok(Guard::new(self.clone(), request.clone(), answer.unwrap_or(Err(Error::Shutdown))?))
    }

    pub(crate) async fn shutdown(&self) {
        let (done, closed) = oneshot::channel();
        self.send(Command::Close(Some(done)));
        let _ = closed.await;
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.send(Command::Close(None));
    }
}

/// Gives up a task's place in line if it stops waiting, or the grant that it never picked up.
struct Place<'a> {
    handle: &'a Arc<Handle>,
    request: &'a Arc<Request>,
    waiter: WaiterId,
    answer: oneshot::Receiver<Result<Grant>>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if self.answer.is_terminated() {
            return;
        }
        self.answer.close();
        let request = self.request.clone();
        match self.answer.try_recv() {
            Ok(Ok(grant)) if grant.hold.leave() => {
                self.handle.send(Command::Release { lease: grant.lease, reply: None });
            }
            Ok(_) => {}
            Err(_) => self.handle.send(Command::Cancel { request, waiter: self.waiter }),
        }
    }
}
