//! Running the binary as a user would.

use std::{
    cell::RefCell,
    env, fs,
    io::{Read, Seek},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{SigHandler, Signal, kill, killpg, signal},
    unistd::Pid,
};
use redfence::testing::{Builder, LocalCluster};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

pub const BINARY: &str = env!("CARGO_BIN_EXE_redfence");

/// Waits for a condition, for longer than any loaded machine needs.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// A program that inherits no settings from whoever runs the tests.
pub fn program(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env_clear().env("REDFENCE", BINARY);
    command.envs(env::vars_os().filter(|(name, _)| {
        ["PATH", "TMPDIR", "REDFENCE_SERVER", "LLVM_PROFILE_FILE"].iter().any(|kept| name == kept)
    }));
    // A background job ignores INT and QUIT, `nohup` ignores HUP, and children inherit that.
    #[allow(unsafe_code)]
    // SAFETY: the closure only sets default dispositions, which is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            for ignored in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTSTP] {
                signal(ignored, SigHandler::SigDfl)?;
            }
            Ok(())
        });
    }
    command
}

/// The binary, with these arguments separated by spaces.
pub fn redfence(args: &str) -> Command {
    let mut command = program(BINARY);
    command.args(args.split_whitespace());
    command
}

/// A cluster, and a directory in which commands leave their traces.
pub struct Site {
    pub cluster: LocalCluster,
    directory: TempDir,
}

impl Site {
    pub async fn start(nodes: usize) -> Self {
        Self::with(LocalCluster::builder().nodes(nodes)).await
    }

    pub async fn with(cluster: Builder) -> Self {
        Self { cluster: cluster.start().await.unwrap(), directory: TempDir::new().unwrap() }
    }

    /// Points a program at this site.
    pub fn local(&self, mut command: Command) -> Command {
        command.current_dir(&self.directory).env("REDFENCE_NODES", self.cluster.urls().join(","));
        // Many tests share the machine, and a node that is merely slow must not count as down.
        command.env("REDFENCE_TIMEOUT", "5s");
        command
    }

    pub fn redfence(&self, args: &str) -> Command {
        self.local(redfence(args))
    }

    /// `redfence run`, with a shell script as its command.
    pub fn run(&self, args: &str, script: &str) -> Command {
        let mut command = self.redfence(&format!("run {args} -- sh -c"));
        command.arg(script);
        command
    }

    /// Takes a lock, and keeps it until the process is told to end.
    pub async fn hold(&self, args: &str) -> Process {
        let holder = self.run(args, "echo held; exec sleep 600").start();
        holder.until_it_prints("held").await;
        holder
    }

    pub async fn status(&self) -> Value {
        self.redfence("status --json").finish().await.json()
    }

    /// How many clients wait for a name.
    pub async fn waiting(&self, name: &str) -> usize {
        let listed = self.redfence("locks --json").arg(name).finish().await.exits(0);
        listed.json()["waiters"].as_array().unwrap().len()
    }

    pub async fn until_waiting(&self, name: &str, count: usize) {
        until(&format!("{count} wait for {name}"), async || self.waiting(name).await == count)
            .await;
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.directory.path().join(file)
    }

    /// A file that does not exist yet is empty.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default()
    }

    pub fn write(&self, file: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(file), text).unwrap();
    }

    pub async fn until_lines(&self, file: &str, lines: usize) {
        let what = format!("{file} has {lines} lines");
        until(&what, async || self.read(file).matches('\n').count() >= lines).await;
    }

    pub async fn kill(&self, nodes: impl IntoIterator<Item = usize>) {
        for node in nodes {
            self.cluster.kill(node).await;
        }
    }
}

pub trait Launch {
    /// Starts the program in a process group of its own, with no terminal input, as cron does.
    fn start(&mut self) -> Process;

    async fn finish(&mut self) -> Finished {
        self.start().finish().await
    }
}

impl Launch for Command {
    fn start(&mut self) -> Process {
        // Files, since a pipe would stay open for as long as any stray child lives.
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        self.process_group(0).stdin(Stdio::null());
        self.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Process { child: self.spawn().unwrap().into(), stdout, stderr }
    }
}

pub struct Process {
    child: RefCell<Child>,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.borrow().id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    fn is_running(&self) -> bool {
        self.child.borrow_mut().try_wait().unwrap().is_none()
    }

    pub async fn until_it_prints(&self, text: &str) {
        until(&format!("{text:?} is printed"), async || {
            let (running, printed) = (self.is_running(), self.stdout().contains(text));
            assert!(running || printed, "it exited before printing {text:?}: {}", self.stderr());
            printed
        })
        .await;
    }

    pub async fn finish(mut self) -> Finished {
        until("the process exits", async || !self.is_running()).await;
        let status = self.child.get_mut().wait().unwrap();
        let code = status.code().unwrap_or_else(|| -status.signal().unwrap());
        Finished { code, stdout: self.stdout(), stderr: self.stderr() }
    }

    pub async fn stop(self) -> Finished {
        self.signal(Signal::SIGTERM);
        self.finish().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_running() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.child.get_mut().wait();
        }
    }
}

fn contents(file: &NamedTempFile) -> String {
    let (mut file, mut bytes) = (file.as_file(), Vec::new());
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[derive(Debug)]
pub struct Finished {
    /// The exit code, or minus the signal that killed the process.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self:#?}");
        self
    }

    /// Checks for a failure that is explained on stderr alone.
    #[track_caller]
    pub fn fails(self, code: i32, explanation: &str) -> Self {
        assert!(self.stderr.contains(explanation), "no {explanation:?} in {self:#?}");
        assert_eq!(self.stdout, "");
        self.exits(code)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
