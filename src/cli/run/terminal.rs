//! The controlling terminal, which only one process group at a time may read.

use std::{fs::File, sync::Arc};

use nix::{
    sys::signal::{SigSet, SigmaskHow, Signal},
    unistd::{getpgrp, tcgetpgrp, tcsetpgrp},
};

use super::group::Group;

#[derive(Clone)]
pub struct Terminal(Arc<File>);

impl Terminal {
    /// There is none under cron or a service manager.
    pub fn open() -> Option<Self> {
        File::open("/dev/tty").ok().map(|tty| Self(Arc::new(tty)))
    }

    /// Whether `run` is in the foreground.
    pub fn is_ours(&self) -> bool {
        self.belongs_to(Group(getpgrp()))
    }

    pub fn belongs_to(&self, group: Group) -> bool {
        tcgetpgrp(&self.0) == Ok(group.0)
    }

    pub fn take_back(&self) {
        self.give_to(Group(getpgrp()));
    }

    /// Does not allocate, so that it can be called between `fork` and `exec`.
    pub fn give_to(&self, group: Group) {
        // From the background, the call would stop its caller with TTOU.
        if let Ok(mask) = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK) {
            // This fails only if the terminal or the group is gone.
            let _ = tcsetpgrp(&self.0, group.0);
            let _ = mask.thread_set_mask();
        }
    }
}
