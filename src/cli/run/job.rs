//! The running command, and the job control that makes it feel like the shell's own child.

use std::{
    io::{self, IsTerminal},
    os::unix::process::ExitStatusExt,
    process::{Command, ExitStatus},
    thread,
    time::Duration,
};

use nix::{
    sys::signal::Signal::{self, *},
    unistd::Pid,
};

use super::{deadline::Deadline, group::Group, guardian::Guardian, sys, terminal::Terminal};

/// To `kill`, this means the caller's own process group.
pub const OWN_GROUP: Pid = Pid::from_raw(0);

pub struct Job {
    pub group: Group,
    /// How the command itself ended. Its children may still run.
    pub exit: Option<ExitStatus>,
    terminal: Option<Terminal>,
    /// Whether the command gets the terminal whenever `run` has it.
    interactive: bool,
    passed_on_interrupt: bool,
}

impl Job {
    pub fn start(command: Command, guardian: &Guardian, deadline: Deadline) -> io::Result<Self> {
        // Orphans of the command then fall to `run`. Under an init that does not reap, as in many
        // containers, they would otherwise stay in the group as zombies for ever.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_child_subreaper(true);

        let terminal = Terminal::open();
        // In a pipeline the terminal may be a pager's, so there the command gets it only once
        // it has tried to use it.
        let interactive = io::stdin().is_terminal() && io::stdout().is_terminal();
        let lent = terminal.clone().filter(|terminal| interactive && terminal.is_ours());
        let group = sys::spawn_guarded(command, guardian.extension()?, deadline, lent.clone())
            .inspect_err(|_| lent.iter().for_each(Terminal::take_back))?;
        Ok(Self { group, exit: None, terminal, interactive, passed_on_interrupt: false })
    }

    pub fn pass_on(&mut self, signal: Signal) {
        self.passed_on_interrupt |= signal == SIGINT;
        match signal {
            SIGHUP | SIGINT | SIGQUIT | SIGTERM => self.group.wake_with(signal),
            _ => self.group.signal(signal),
        }
        if signal == SIGTSTP {
            self.suspend(Pid::this(), SIGTSTP);
        }
    }

    /// Follows the command into a stop that the terminal caused. If anything else stopped it,
    /// `run` goes on renewing.
    pub fn stopped_by(&mut self, signal: i32) {
        let Some(terminal) = self.terminal.clone() else { return };
        if terminal.belongs_to(self.group) {
            self.suspend(OWN_GROUP, SIGTSTP);
        } else if let Ok(signal @ (SIGTTIN | SIGTTOU)) = Signal::try_from(signal) {
            self.interactive = true;
            if terminal.is_ours() {
                return self.resume();
            }
            self.suspend(OWN_GROUP, signal);
            if !terminal.belongs_to(self.group) {
                // The command will stop again at once. With no shell above it `run` cannot be
                // suspended, and the two must not spin.
                thread::sleep(Duration::from_millis(10));
            }
        }
    }

    /// Stops `run` until the shell continues it. Nothing is renewed meanwhile, so the guardian
    /// ends the command if that takes too long.
    fn suspend(&self, target: Pid, signal: Signal) {
        self.take_terminal_back();
        sys::signal_uncaught(target, signal);
        self.resume();
    }

    fn resume(&self) {
        if let Some(terminal) = self.terminal.as_ref().filter(|t| self.interactive && t.is_ours()) {
            terminal.give_to(self.group);
        }
        self.group.signal(SIGCONT);
    }

    /// Says whether the command had it.
    fn take_terminal_back(&self) -> bool {
        let lent = self.terminal.as_ref().filter(|terminal| terminal.belongs_to(self.group));
        lent.inspect(|terminal| terminal.take_back()).is_some()
    }

    /// Takes the terminal back, and says whether the command died of a Ctrl-C that only it saw.
    pub fn close(&self) -> bool {
        self.take_terminal_back()
            && !self.passed_on_interrupt
            && self.exit.is_some_and(|status| status.signal() == Some(SIGINT as i32))
    }
}
