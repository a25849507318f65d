//! The signals that `run` receives on the command's behalf.

use std::{future::poll_fn, io, task::Poll};

use nix::sys::signal::Signal::{self, *};
use tokio::signal::unix::{self, SignalKind};

use super::sys;

/// These end a `run` that is still waiting, and are passed on afterwards.
pub const ENDING: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

#[derive(Default)]
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Catches these signals too. One that the caller ignores stays ignored, and so the command
    /// inherits that: `nohup` works.
    pub fn catch(&mut self, signals: &[Signal]) -> io::Result<()> {
        for &signal in signals {
            if signal == SIGCHLD || !sys::is_ignored(signal) {
                self.0.push((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
            }
        }
        Ok(())
    }

    /// Of several that are pending, the one that was caught first comes first.
    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut caught = self.0.iter_mut();
            let pending =
                caught.find_map(|(signal, s)| s.poll_recv(context).is_ready().then_some(*signal));
            pending.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
