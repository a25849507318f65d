//! Cleaning up after a cluster, however its owner ends.

use std::{
    io::{self, Read},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

/// Waits for its input to close, which the kernel sees to even if the owner gets SIGKILL. It
/// ignores the SIGHUP that an orphaned process group gets if one of its members is frozen.
const SCRIPT: &str = r#"trap '' HUP INT TERM; echo; read -r _; rm -rf -- "$1"; kill -s KILL 0"#;

/// A shell that leads the servers' process group. In the end it removes their directory and kills
/// the group.
pub(super) struct Janitor {
    shell: Child,
    directory: TempDir,
}

impl Janitor {
    pub fn start() -> io::Result<Self> {
        let directory = TempDir::with_prefix("redfence-")?;
        let mut shell = Command::new("/bin/sh")
            .args(["-c", SCRIPT, "redfence-janitor"])
            .arg(directory.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let mut ready = shell.stdout.take().expect("stdout is piped");
        let janitor = Self { shell, directory };
        ready.read_exact(&mut [0])?;
        Ok(janitor)
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn process_group(&self) -> i32 {
        self.shell.id().cast_signed()
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // Waiting closes the shell's input first.
        let _ = self.shell.wait();
    }
}
