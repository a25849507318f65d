//! A server's wall clock, stepped through libfaketime.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

use super::lock;

pub(super) struct Clock {
    library: PathBuf,
    file: PathBuf,
    offset_seconds: Mutex<i64>,
}

impl Clock {
    pub fn new(directory: &Path) -> io::Result<Self> {
        let library = library()
            .ok_or_else(|| io::Error::other("steppable clocks need libfaketime: install it"))?;
        let clock = Self { library, file: directory.join("clock"), offset_seconds: Mutex::new(0) };
        clock.step(0)?;
        Ok(clock)
    }

    pub fn attach(&self, command: &mut Command) {
        // Preloading libc puts its malloc before jemalloc, which deadlocks with libfaketime.
        command
            .env("LD_PRELOAD", format!("{} libc.so.6", self.library.display()))
            .env("FAKETIME_TIMESTAMP_FILE", &self.file)
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    }

    pub fn step(&self, seconds: i64) -> io::Result<()> {
        let mut offset = lock(&self.offset_seconds);
        *offset += seconds;
        // The server reads the file at every look at the clock, and must never see half of it.
        let draft = self.file.with_extension("new");
        fs::write(&draft, format!("{:+}\n", *offset))?;
        fs::rename(draft, &self.file)
    }
}

pub(super) fn library() -> Option<PathBuf> {
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    [&multiarch, "/usr/lib64", "/usr/lib", "/usr/local/lib"]
        .into_iter()
        .map(|directory| Path::new(directory).join("faketime/libfaketimeMT.so.1"))
        .find(|path| path.exists())
}
