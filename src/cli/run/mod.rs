//! `redfence run`: a command under a lock.
//!
//! ```text
//! run ───────── holds the lock, passes signals on, follows job control
//!  ├─ guardian ─ hears each new deadline from `run`; sends TERM and KILL if none comes
//!  └─ command ── leads a process group of its own
//! ```

mod deadline;
mod group;
pub mod guardian;
mod job;
mod signals;
mod supervisor;
mod sys;
mod terminal;

use std::{
    convert::Infallible, ffi::OsString, future, io::ErrorKind, os::unix::process::ExitStatusExt,
    pin::pin, process::Command, time::Duration,
};

use clap::ValueHint;
use futures::StreamExt;
use nix::{
    sys::signal::Signal::SIGINT,
    unistd::{Pid, getsid},
};
use redfence::{Client, Error, Guard};
use tokio::time::sleep;

use super::{
    exit::{self, Exit, Result},
    output, parse,
    session::{Session, with_client},
    status,
};
use guardian::Guardian;
pub use signals::Signals;
use supervisor::{Cause, Outcome};

/// Run a command under a lock
///
/// The lock is renewed for as long as the command runs. The command finds the fencing token in
/// REDFENCE_TOKEN, and the name to fence on in REDFENCE_FENCE. If the lock cannot be kept, the
/// command's process group gets TERM and then KILL before anybody else can have the lock.
#[derive(clap::Args)]
#[command(after_help = exit::HELP)]
pub struct Args {
    /// How long the lock outlasts a crash [default: 30s, or max_lease if that is less]
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    lease: Option<Duration>,

    /// Give up at once if the lock is busy or there is no quorum
    #[arg(long, conflicts_with = "wait")]
    no_wait: bool,

    /// Give up after this long [default: wait for ever]
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    wait: Option<Duration>,

    /// Share the lock with other readers
    #[arg(long, conflicts_with = "permits")]
    shared: bool,

    /// Be served in the order of arrival
    #[arg(long, conflicts_with_all = ["shared", "permits"])]
    fair: bool,

    /// Take one of N permits
    #[arg(long, value_name = "N")]
    permits: Option<usize>,

    /// Keep others out for this long, even if the command ends sooner
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    hold_at_least: Option<Duration>,

    /// The lock's name
    name: String,

    /// The command and its arguments
    #[arg(last = true, required = true, value_name = "CMD", value_hint = ValueHint::CommandName)]
    command: Vec<OsString>,
}

impl Args {
    pub async fn execute(self, session: &Session) -> Result {
        let config = session.config()?;
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        config.scrub_environment(&mut command);
        // It starts up while the nodes are dialled.
        let guardian = Guardian::start().map_err(|error| {
            Exit::new(exit::FAILED, format!("cannot start the guardian process: {error}"))
        })?;
        let outcome = with_client(config, async |client| self.run(client, command, guardian).await);
        conclude(outcome.await?)
    }

    async fn run(
        &self,
        client: &Client,
        mut command: Command,
        guardian: Guardian,
    ) -> Result<Outcome> {
        let mut signals = Signals::default();
        signals.catch(&signals::ENDING)?;
        let guard = tokio::select! {
            biased;
            signal = signals.next() => return Err(Exit::by_signal(signal as i32)),
            guard = self.acquire(client) => guard?,
            never = mention_outage(client) => match never {},
        };
        command.env("REDFENCE_TOKEN", guard.token().to_string());
        command.env("REDFENCE_FENCE", guard.fence_name());
        let outcome = supervisor::supervise(command, &guard, guardian, signals).await;

        // The outcome stands whatever becomes of the release. After an outage, its error is what
        // names the nodes.
        if let Err(error) = guard.release().await
            && !matches!(
                (&outcome, &error),
                (Ok(Outcome::Stopped(Cause::Lost(_))), _)
                    | (Ok(Outcome::Stopped(_)), Error::Lost(_))
            )
        {
            output::note(format!("the lock could not be released: {error}"));
        }
        outcome.map_err(|error| {
            let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
            Exit::new(code, format!("cannot run {:?}: {error}", self.command[0]))
        })
    }

    async fn acquire(&self, client: &Client) -> redfence::Result<Guard> {
        let name = self.name.as_str();
        let mut lock = match self.permits {
            Some(permits) => client.semaphore(name, permits),
            None if self.shared => client.rw_lock(name).read(),
            None if self.fair => client.fair_mutex(name),
            None => client.mutex(name),
        };
        if let Some(lease) = self.lease {
            lock = lock.lease(lease);
        }
        if let Some(hold) = self.hold_at_least {
            lock = lock.hold_at_least(hold);
        }
        match self.wait {
            Some(wait) => lock.try_lock_for(wait).await,
            None if self.no_wait => lock.try_lock().await,
            None => lock.lock().await,
        }
    }
}

/// Waiting for a busy lock is silent, as with `flock`. Waiting for the nodes is not.
async fn mention_outage(client: &Client) -> Infallible {
    sleep(output::A_WHILE).await;
    let outages = client.admin().changes().filter(|status| future::ready(!status.has_quorum()));
    if let Some(status) = pin!(outages).next().await {
        output::note(format!("waiting for a quorum ({})", status::absentees(&status)));
    }
    future::pending().await
}

fn conclude(outcome: Outcome) -> Result {
    match outcome {
        Outcome::Exited(status) if status.success() => Ok(()),
        Outcome::Exited(status) => Err(match status.signal() {
            Some(signal) => Exit::by_signal(signal),
            None => Exit::silent(status.code().map_or(exit::FAILED, |code| code as u8)),
        }),
        Outcome::Interrupted => {
            // A shell leaves its script or loop only if it sees the Ctrl-C too, and its child dies
            // of it. A session leader has no shell above it.
            if getsid(None) != Ok(Pid::this()) {
                sys::signal_uncaught(job::OWN_GROUP, SIGINT);
            }
            Err(Exit::by_signal(SIGINT as i32))
        }
        Outcome::Stopped(cause) => {
            Err(Exit::new(exit::LOST, format!("{cause}; the command was stopped")))
        }
    }
}
