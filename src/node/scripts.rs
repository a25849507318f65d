//! The Lua scripts. They are loaded in the handshake, and never again on the same connection:
//! retrying after `NOSCRIPT` would reorder requests.

use std::sync::LazyLock;

use redis::{Cmd, cmd};

pub(crate) struct Script {
    pub(crate) source: String,
    hash: String,
}

impl Script {
    fn new(source: impl Into<String>) -> Self {
        let source = source.into();
        Self { hash: redis::Script::new(&source).get_hash().to_owned(), source }
    }

    /// A call on the hash at `key`, to which the arguments are still to be added.
    pub(super) fn on(&self, key: &str) -> Cmd {
        let mut call = cmd("EVALSHA");
        call.arg(&self.hash).arg(1).arg(key);
        call
    }
}

pub(crate) static LOCKS: LazyLock<Script> = LazyLock::new(|| {
    let rules = concat!(
        include_str!("scripts/entries.lua"),
        include_str!("scripts/queue.lua"),
        include_str!("scripts/operations.lua"),
        include_str!("scripts/plain.lua"),
    );
    let script = concat!(include_str!("scripts/request.lua"), include_str!("scripts/batch.lua"));
    Script::new(script.replace("--[[RULES]]", rules))
});

pub(super) static RECORD: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("scripts/record.lua")));

pub(super) static SWEEP: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("scripts/sweep.lua")));

pub(super) static TRIAL: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("scripts/trial.lua")));
