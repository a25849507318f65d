//! The system calls behind `run` that have no safe wrapper.
#![allow(unsafe_code)]

use std::{
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus},
    ptr,
};

use nix::{
    libc,
    sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, kill, sigaction},
    unistd::Pid,
};

use super::{deadline::Deadline, group::Group, guardian::Line, terminal::Terminal};

/// Starts a child, which [`reap`] will report on.
pub fn spawn(command: &mut Command) -> io::Result<Pid> {
    command.spawn().map(|child| Pid::from_raw(child.id() as i32))
}

/// Starts the command as the leader of a new group. It tells the guardian about itself and takes
/// the terminal *before* it executes, so there is no moment at which it runs unguarded.
pub fn spawn_guarded(
    mut command: Command,
    guardian: Line,
    deadline: Deadline,
    terminal: Option<Terminal>,
) -> io::Result<Group> {
    let announce = move || {
        let group = Group(Pid::this());
        guardian.send(group, deadline)?;
        if let Some(terminal) = &terminal {
            terminal.give_to(group);
        }
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe system calls, and does not allocate.
    unsafe { command.process_group(0).pre_exec(announce) };
    spawn(&mut command).map(Group)
}

/// The next child that has ended or stopped. The wrapper in `nix` would lose the status of one
/// that a real-time signal killed.
pub fn reap() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` is valid for the one write.
    let child = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::WUNTRACED) };
    (child > 0).then(|| (Pid::from_raw(child), ExitStatus::from_raw(status)))
}

/// Whether the caller has this process ignore `signal`, as `nohup` does.
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and a null action changes nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Sends `signal` to a target that includes this process, which for once does not catch it.
pub fn signal_uncaught(target: Pid, signal: Signal) {
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    // SAFETY: the only handler that is installed is the one that was there before.
    unsafe {
        if let Ok(before) = sigaction(signal, &default) {
            let _ = kill(target, signal);
            let _ = sigaction(signal, &before);
        }
    }
}
