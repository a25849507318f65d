//! Capturing what the library logs.

use std::{
    fs,
    sync::{Arc, LazyLock},
};

use tempfile::NamedTempFile;
use tracing::{
    Dispatch, Level,
    subscriber::{DefaultGuard, NoSubscriber},
};
use tracing_subscriber::fmt::format::FmtSpan;

/// Every event and span of this thread, and so of a single-threaded test, until it is dropped.
pub struct Logs {
    file: NamedTempFile,
    _subscription: DefaultGuard,
}

impl Logs {
    pub fn capture() -> Self {
        // With only one subscriber, `tracing` would let another test's thread decide, once and for
        // all, that nobody wants an event.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
        LazyLock::force(&SECOND);

        let file = NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(Level::TRACE)
            .with_span_events(FmtSpan::CLOSE)
            .with_ansi(false)
            .with_writer(Arc::new(file.reopen().unwrap()));
        Self { file, _subscription: tracing::subscriber::set_default(subscriber.finish()) }
    }

    pub fn text(&self) -> String {
        fs::read_to_string(&self.file).unwrap()
    }

    /// How many lines have all these words.
    pub fn count(&self, words: &[&str]) -> usize {
        self.text().lines().filter(|line| words.iter().all(|word| line.contains(word))).count()
    }
}
