//! `run` typed into an interactive shell.

use std::{
    io::{Read, Write},
    process::Child,
    sync::{Arc, Mutex},
    thread,
};

use nix::{
    fcntl::OFlag,
    pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt},
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::harness::{Launch, Site, program, until};

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_Z: &str = "\x1a";

/// Answers each line, in words that the terminal's echo of the input does not contain.
const PARROT: &str = "echo started; while read line; do echo heard $line; done";

struct Shell {
    bash: Child,
    terminal: Arc<PtyMaster>,
    /// What has been shown and not yet expected.
    screen: Arc<Mutex<String>>,
}

impl Shell {
    async fn open(site: &Site) -> Self {
        site.write("parrot", PARROT);
        let terminal = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&terminal).and_then(|()| unlockpt(&terminal)).unwrap();
        let name = ptsname_r(&terminal).unwrap();
        let mut bash = site.local(program("setsid"));
        // The first terminal that a session leader opens becomes its controlling one.
        let script = "export PS1='prompt>'; exec bash --norc --noediting -b -i <>$0 >&0 2>&0";
        let bash = bash.args(["sh", "-c", script, &name]).env("HISTFILE", "").spawn().unwrap();

        let shell = Self { bash, terminal: Arc::new(terminal), screen: Arc::default() };
        let (terminal, screen) = (Arc::clone(&shell.terminal), Arc::clone(&shell.screen));
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = (&*terminal).read(&mut bytes) {
                screen.lock().unwrap().push_str(&String::from_utf8_lossy(&bytes[..length]));
            }
        });
        shell.expect("prompt>").await;
        shell
    }

    async fn press(&self, keys: &str, answer: &str) {
        (&*self.terminal).write_all(keys.as_bytes()).unwrap();
        self.expect(answer).await;
    }

    async fn expect(&self, text: &str) {
        until(&format!("the terminal shows {text:?}"), async || {
            let mut screen = self.screen.lock().unwrap();
            screen.find(text).map(|at| drop(screen.drain(..at + text.len()))).is_some()
        })
        .await;
    }

    async fn expect_exit(&self, code: u8) {
        self.expect("prompt>").await;
        self.press("echo code $?.\n", &format!("code {code}.")).await;
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the terminal shows:\n{}", self.screen.lock().unwrap());
        }
        let _ = kill(Pid::from_raw(self.bash.id() as i32), Signal::SIGHUP);
        let _ = self.bash.wait();
    }
}

#[tokio::test]
async fn the_command_reads_the_terminal_and_ctrl_c_ends_it() {
    let site = Site::start(1).await;
    let shell = Shell::open(&site).await;
    shell.press("$REDFENCE run job -- sh parrot\n", "started").await;
    shell.press("hello\n", "heard hello").await;
    shell.press(CTRL_C, "").await;
    shell.expect_exit(130).await;
    site.run("--no-wait job", "true").finish().await.exits(0);
}

#[tokio::test]
async fn ctrl_c_also_ends_the_script_that_called_run() {
    let site = Site::start(1).await;
    let shell = Shell::open(&site).await;
    shell.press("bash -c '$REDFENCE run job -- sh parrot; exit 1'\n", "started").await;
    shell.press(CTRL_C, "").await;
    shell.expect_exit(130).await;
}

#[tokio::test]
async fn a_script_has_its_terminal_back_afterwards() {
    let site = Site::start(1).await;
    let shell = Shell::open(&site).await;
    let script = "sh -c '$REDFENCE run job -- true && ! $REDFENCE run job -- ./no && . ./parrot'\n";
    shell.press(script, "started").await;
    shell.press("hello\n", "heard hello").await;
}

#[tokio::test]
async fn a_short_suspension_keeps_the_lock() {
    let site = Site::start(1).await;
    let shell = Shell::open(&site).await;
    for pipe in ["", "| cat"] {
        shell.press(&format!("$REDFENCE run job -- sh parrot {pipe}\n"), "started").await;
        shell.press("one\n", "heard one").await;
        shell.press(CTRL_Z, "Stopped").await;
        shell.expect("prompt>").await;
        site.run("--no-wait job", "true").finish().await.exits(75);
        shell.press("fg\ntwo\n", "heard two").await;
        shell.press(CTRL_D, "").await;
        shell.expect_exit(0).await;
    }
}

#[tokio::test]
async fn a_long_suspension_ends_the_command_before_the_lock() {
    let site = Site::start(1).await;
    let shell = Shell::open(&site).await;
    site.write("deaf", "trap '' TSTP; echo $$ > pid; echo started; exec sleep 600");
    site.write("sleeper", "echo $$ > pid; echo started; exec sleep 600");
    for job in ["sleeper", "deaf | cat"] {
        shell.press(&format!("$REDFENCE run --lease 3s job -- sh {job}\n"), "started").await;
        shell.press(CTRL_Z, "Stopped").await;
        site.run("job", "grep zombie /proc/$(cat pid)/status").finish().await.exits(0);
        shell.press("fg\n", "the command was stopped").await;
        shell.expect("prompt>").await;
    }
}

#[tokio::test]
async fn a_background_job_that_reads_waits_for_the_foreground() {
    let site = Site::start(1).await;
    let shell = Shell::open(&site).await;
    shell.press("$REDFENCE run job -- sh parrot &\n", "Stopped").await;
    shell.press("fg\nhello\n", "heard hello").await;
}

#[tokio::test]
async fn a_pager_keeps_the_terminal() {
    let site = Site::start(1).await;
    let shell = Shell::open(&site).await;
    let pipeline =
        "$REDFENCE run job -- sh -c 'echo; sleep 600' | (read _; . ./parrot </dev/tty)\n";
    shell.press(pipeline, "started").await;
    shell.press("hello\n", "heard hello").await;
    shell.press(CTRL_C, "prompt>").await;
    site.run("--no-wait job", "true").finish().await.exits(0);
}
