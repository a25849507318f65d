//! The command's process group.

use nix::{
    errno::Errno,
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

/// A process group, known by the id of the command that leads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group(pub Pid);

impl Group {
    pub fn signal(self, signal: Signal) {
        // This fails only when nobody is left who may be signalled.
        let _ = killpg(self.0, signal);
    }

    /// Sends a signal that must be acted on even by members that are stopped.
    pub fn wake_with(self, signal: Signal) {
        self.signal(signal);
        self.signal(Signal::SIGCONT);
    }

    pub fn is_empty(self) -> bool {
        killpg(self.0, None) == Err(Errno::ESRCH)
    }
}
