//! The Lua scripts. They are loaded in the handshake, and never again on the same connection:
//! retrying after `NOSCRIPT` would reorder requests.

use std::sync::LazyLock;

use redis::{Cmd, cmd};

pub(super) struct Script {
    pub(super) source: &'static str,
    hash: String,
}

impl Script {
    fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().to_owned() }
    }

    /// A call on the hash at `key`, to which the arguments are still to be added.
    pub(super) fn on(&self, key: &str) -> Cmd {
        let mut call = cmd("EVALSHA");
        call.arg(&self.hash).arg(1).arg(key);
        call
    }
}

pub(super) static LOCKS: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!(
        include_str!("scripts/request.lua"),
        // Redis runs a script from the top on every call, and defining the rules costs more than
        // most batches do. So they are defined only when a batch needs them.
        "local function define_rules()\n",
        include_str!("scripts/entries.lua"),
        include_str!("scripts/queue.lua"),
        include_str!("scripts/operations.lua"),
        include_str!("scripts/plain.lua"),
        "return plain == 1 and apply_with_plain_key or apply, apply\nend\n",
        include_str!("scripts/batch.lua"),
    ))
});

pub(super) static RECORD: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("scripts/record.lua")));

pub(super) static SWEEP: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("scripts/sweep.lua")));

pub(super) static TRIAL: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("scripts/trial.lua")));
