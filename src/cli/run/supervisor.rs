//! Keeps the command's process group from outliving the lock.

use std::{
    io,
    os::unix::process::ExitStatusExt,
    pin::pin,
    process::{Command, ExitStatus},
    time::Duration,
};

use nix::sys::signal::Signal::{self, *};
use redfence::{Guard, Loss};
use tokio::time::sleep;

use super::{
    deadline::{Deadline, GRACE, now},
    guardian::Guardian,
    job::Job,
    signals::Signals,
    sys,
};

/// The time from TERM to KILL when the lock is lost without warning, by being broken.
const SHORT_GRACE: Duration = Duration::from_millis(500);

/// How long killed processes are given to disappear.
const DYING: Duration = Duration::from_secs(1);

/// How a supervised command ended. In every case its process group is gone.
pub enum Outcome {
    /// It ended by itself, under the lock.
    Exited(ExitStatus),
    /// It died of Ctrl-C, which its caller has not seen.
    Interrupted,
    Stopped(Cause),
}

/// Why a command was stopped.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Lost(Loss),
    #[error("the lock was lost: it was not renewed in time (no quorum, or `run` was suspended)")]
    NotRenewed,
    #[error("the lock was given up: the guardian process was killed or frozen")]
    Unguarded,
}

/// Runs `command` for no longer than `guard` is valid. Fails if the command cannot be started.
pub async fn supervise(
    command: Command,
    guard: &Guard,
    guardian: Guardian,
    mut signals: Signals,
) -> io::Result<Outcome> {
    // A lock that was handed over late in its lease is about to be renewed.
    let deadline = loop {
        let deadline = deadline_of(guard);
        if !deadline.is_due() {
            break deadline;
        }
        tokio::select! {
            loss = guard.lost() => return Ok(Outcome::Stopped(Cause::Lost(loss))),
            () = sleep(tick(guard)) => {}
        }
    };
    signals.catch(&[SIGTSTP, SIGWINCH, SIGCHLD])?;
    let job = Job::start(command, &guardian, deadline)?;
    let mut supervisor = Supervisor { job, guardian, signals, deadline };

    let ending = supervisor.attend(guard).await;
    let grace = if matches!(ending, Err(Cause::Lost(_))) { SHORT_GRACE } else { GRACE };
    supervisor.clear_group(grace).await;
    let interrupted = supervisor.job.close();
    Ok(match ending {
        Ok(_) | Err(Cause::Unguarded) if supervisor.guardian.stopped_the_command() => {
            Outcome::Stopped(Cause::NotRenewed)
        }
        Err(cause) => Outcome::Stopped(cause),
        Ok(_) if interrupted => Outcome::Interrupted,
        Ok(status) => Outcome::Exited(status),
    })
}

fn deadline_of(guard: &Guard) -> Deadline {
    // The clock is read first, so that a pause between the two readings errs on the early side.
    let now = now();
    Deadline::before(now + guard.remaining(), guard.lease())
}

/// How often the guardian hears of renewals.
fn tick(guard: &Guard) -> Duration {
    (guard.lease() / 40).min(Duration::from_secs(1))
}

struct Supervisor {
    job: Job,
    guardian: Guardian,
    signals: Signals,
    /// The last deadline that the guardian was given.
    deadline: Deadline,
}

impl Supervisor {
    /// Waits until the command ends, or has to.
    async fn attend(&mut self, guard: &Guard) -> Result<ExitStatus, Cause> {
        let mut lost = pin!(guard.lost());
        loop {
            tokio::select! {
                biased;
                loss = &mut lost => return Err(Cause::Lost(loss)),
                signal = self.signals.next() => self.handle(signal),
                () = sleep(tick(guard)) => {}
            }
            if self.deadline.is_due() {
                return Err(Cause::NotRenewed);
            }
            if let Some(status) = self.job.exit {
                return Ok(status);
            }
            // A guard that has just been lost has no time left, which would leave no grace.
            let later = deadline_of(guard);
            if !later.is_due() {
                self.guardian.extend(self.job.group, later).map_err(|_| Cause::Unguarded)?;
                self.deadline = later;
            }
        }
    }

    /// Ends whatever is left of the group, and waits until it is gone. TERM comes from the
    /// guardian, so that it comes once; KILL comes from both, so that it comes for certain.
    async fn clear_group(&mut self, grace: Duration) {
        let group = self.job.group;
        let kill_at = self.deadline.kill_after(grace);
        let give_up_at = kill_at.max(now()) + DYING;
        self.guardian.dismiss();
        let mut term_is_owed = true;
        while !(group.is_empty() && self.guardian.has_exited()) {
            if term_is_owed && self.guardian.was_killed() {
                term_is_owed = false;
                group.wake_with(SIGTERM);
            }
            if now() >= kill_at {
                group.signal(SIGKILL);
            }
            if now() >= give_up_at {
                tracing::warn!("the command's processes, or their guardian, are slow to die");
                return self.guardian.kill();
            }
            tokio::select! {
                signal = self.signals.next() => self.handle(signal),
                () = sleep(Duration::from_millis(5)) => {}
            }
        }
    }

    fn handle(&mut self, signal: Signal) {
        if signal != SIGCHLD {
            return self.job.pass_on(signal);
        }
        let mut stop = None;
        while let Some((child, status)) = sys::reap() {
            match status.stopped_signal() {
                signal if child == self.job.group.0 => {
                    stop = signal;
                    self.job.exit = signal.is_none().then_some(status);
                }
                Some(_) => {}
                None => self.guardian.reaped(child, status),
            }
        }
        if let Some(signal) = stop {
            self.job.stopped_by(signal);
        }
    }
}
