//! The guardian: a second process, which stops the command even if `run` is killed or frozen.
//!
//! `run` keeps sending it the command's deadline. When the deadline comes, or the socket between
//! them closes, it sends the group TERM and then KILL. It is this same program under another
//! name and in a process group of its own, so that what is aimed at `run` misses it.

use std::{
    env,
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::PathBuf,
    process::{Command, ExitCode, ExitStatus, Stdio},
    thread,
    time::Duration,
};

use nix::{
    sys::signal::{SigSet, Signal},
    unistd::Pid,
};

use super::{
    deadline::{Deadline, GRACE, now},
    group::Group,
    sys,
};

const NAME: &str = "lock-guardian";

/// The guardian's exit code if the deadline came before it was dismissed.
const DEADLINE_CAME: u8 = 1;

/// Timers stand still while the machine sleeps, so the clock is read at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// `run`'s end of the guardian.
pub struct Guardian {
    pid: Pid,
    line: Option<Line>,
    exit: Option<ExitStatus>,
}

impl Guardian {
    pub fn start() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // A guardian that does not read must not hold up renewal.
        ours.set_nonblocking(true)?;
        let mut command = Command::new(this_program()?);
        command.arg0(NAME).current_dir("/").process_group(0);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { pid: sys::spawn(&mut command)?, line: Some(Line(ours)), exit: None })
    }

    /// A second handle on the socket, for the command to announce itself on before it starts.
    pub fn extension(&self) -> io::Result<Line> {
        self.line.as_ref().ok_or(ErrorKind::NotConnected)?.0.try_clone().map(Line)
    }

    pub fn extend(&self, group: Group, deadline: Deadline) -> io::Result<()> {
        self.line.as_ref().ok_or(ErrorKind::NotConnected)?.send(group, deadline)
    }

    /// Has the guardian stop whatever is left of the group, and exit.
    pub fn dismiss(&mut self) {
        self.line = None;
    }

    /// Takes note if the child that ended is the guardian.
    pub fn reaped(&mut self, child: Pid, status: ExitStatus) {
        if child == self.pid {
            self.exit = Some(status);
        }
    }

    pub fn has_exited(&self) -> bool {
        self.exit.is_some()
    }

    pub fn was_killed(&self) -> bool {
        self.exit.is_some_and(|status| status.code().is_none())
    }

    pub fn stopped_the_command(&self) -> bool {
        self.exit.is_some_and(|status| status.code() == Some(DEADLINE_CAME.into()))
    }

    /// Ends a guardian whose work is done for it.
    pub fn kill(&self) {
        if !self.has_exited() {
            Group(self.pid).signal(Signal::SIGKILL);
        }
    }
}

fn this_program() -> io::Result<PathBuf> {
    // The link still works after an upgrade has replaced the file, and it gives the process a
    // name that `killall redfence` does not match.
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { env::current_exe() }
}

/// The socket between `run` and the guardian. A message is three numbers: group, TERM and KILL.
pub struct Line(UnixStream);

impl Line {
    /// Does not allocate, so that it can be called between `fork` and `exec`.
    pub fn send(&self, group: Group, deadline: Deadline) -> io::Result<()> {
        let micros = |time: Duration| time.as_micros() as u64;
        let numbers = [group.0.as_raw() as u64, micros(deadline.term), micros(deadline.kill)];
        (&self.0).write_all(numbers.map(u64::to_ne_bytes).as_flattened())
    }

    fn receive(&self, wait: Option<Duration>) -> io::Result<(Group, Deadline)> {
        let mut message = [[0; 8]; 3];
        self.0.set_read_timeout(wait)?;
        (&self.0).read_exact(message.as_flattened_mut())?;
        let [group, term, kill] = message.map(u64::from_ne_bytes);
        let [term, kill] = [term, kill].map(Duration::from_micros);
        Ok((Group(Pid::from_raw(group as i32)), Deadline { term, kill }))
    }
}

/// Whether this process was started as a guardian.
pub fn is_this_process() -> bool {
    env::args_os().next().is_some_and(|name| name == NAME)
}

/// The guardian's whole life.
pub fn main() -> ExitCode {
    // A service manager signals every process of a service, and the guardian must go last.
    let _ = SigSet::all().thread_block();
    let Ok(line) = io::stdin().as_fd().try_clone_to_owned().map(|fd| Line(fd.into())) else {
        return ExitCode::SUCCESS;
    };
    let Ok((group, mut deadline)) = line.receive(None) else {
        return ExitCode::SUCCESS;
    };
    let code = loop {
        let wait = deadline.term.saturating_sub(now());
        match line.receive(Some(wait.clamp(Duration::from_micros(1), LONGEST_SLEEP))) {
            Ok((_, later)) => deadline = later,
            Err(error) if error.kind() != ErrorKind::WouldBlock => break ExitCode::SUCCESS,
            Err(_) if deadline.is_due() => break DEADLINE_CAME.into(),
            Err(_) => {}
        }
    };
    stop(group, deadline.kill_after(GRACE));
    code
}

fn stop(group: Group, kill_at: Duration) {
    group.wake_with(Signal::SIGTERM);
    while !group.is_empty() {
        match kill_at.checked_sub(now()) {
            Some(left) => thread::sleep(left.min(Duration::from_millis(5))),
            None => return group.signal(Signal::SIGKILL),
        }
    }
}
