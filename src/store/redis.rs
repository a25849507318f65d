//! The fence for data in Redis, on any async [`redis`] connection.
//!
//! ```
//! use redfence::{Claim, Result, store::redis::Fence};
//! use redis::{Cmd, aio::MultiplexedConnection};
//!
//! /// Takes one item, if there is one. Get the claim from `guard.claim()`.
//! async fn buy(db: &mut MultiplexedConnection, fence: &Fence, claim: Claim) -> Result<bool> {
//!     let left: i64 = fence.query(db, claim.clone(), &Cmd::get("stock")).await?;
//!     if left > 0 {
//!         fence.query::<()>(db, claim, &Cmd::set("stock", left - 1)).await?;
//!     }
//!     Ok(left > 0)
//! }
//! ```
//!
//! Commands run inside the script that enters the fence, so the fence costs no round trip. They
//! must be commands that a script may call, and their replies pass through Lua: they have RESP2
//! shapes, and an integer reply is exact only up to 2^53.
//!
//! # Cancel safety
//!
//! Commands that were already sent may still run, and then they were checked.

use std::{slice, sync::LazyLock, time::Duration};

pub use redis;
use redis::{
    Arg, Cmd, FromRedisValue, InfoDict, RedisError, Script, ScriptInvocation, Value,
    aio::ConnectionLike,
};

use super::{check_format, checked, micros, stale};
use crate::{Access, Claim, Error, Result, StoreError};

/// The most arguments in one command, its name included. Lua can pass on just under 8,000.
pub const MAX_ARGUMENTS: usize = 7_000;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("redis.lua")));

/// A fence, kept in one hash on the server that holds the data.
#[derive(Clone, Debug)]
pub struct Fence {
    key: String,
}

impl Fence {
    /// The fence in the hash `key`. Everybody who uses the data must use the same key.
    pub fn new(key: impl Into<String>) -> Self {
        Self { key: key.into() }
    }

    /// Creates the hash, unless it is there. Call it at every start.
    ///
    /// Refuses a server with an `allkeys-*` eviction policy, which could drop the fence and keep
    /// the data. If the hash is lost anyway, every claim fails until it is installed again.
    pub async fn install(&self, db: &mut impl ConnectionLike) -> Result<()> {
        let memory: InfoDict =
            redis::cmd("INFO").arg("memory").query_async(db).await.map_err(failed)?;
        let policy: String = memory.get("maxmemory_policy").unwrap_or_default();
        if policy.starts_with("allkeys") {
            return Err(Error::Config(format!(
                "maxmemory-policy {policy:?} can evict the fence: use noeviction or volatile-*"
            )));
        }
        self.invoke(db, SCRIPT.key(&self.key).arg("install"), None).await.map(drop)
    }

    /// Enters the fence. Reads that follow may then bypass it; writes never may.
    pub async fn enter(&self, db: &mut impl ConnectionLike, claim: impl Into<Claim>) -> Result<()> {
        self.run(db, claim.into(), &[]).await.map(drop)
    }

    /// Enters the fence and runs `command`, atomically. A reader can run only read-only commands.
    pub async fn query<T: FromRedisValue>(
        &self,
        db: &mut impl ConnectionLike,
        claim: impl Into<Claim>,
        command: &Cmd,
    ) -> Result<T> {
        let mut replies = self.run(db, claim.into(), slice::from_ref(command)).await?;
        parse(replies.pop().unwrap_or(Value::Nil))
    }

    /// Like [`query`](Self::query) for several commands, whose replies make a tuple or a `Vec`.
    ///
    /// Redis has no rollback: if a command fails, those before it stand and those after it do not
    /// run.
    pub async fn query_all<T: FromRedisValue>(
        &self,
        db: &mut impl ConnectionLike,
        claim: impl Into<Claim>,
        commands: &[Cmd],
    ) -> Result<T> {
        parse(Value::Array(self.run(db, claim.into(), commands).await?))
    }

    /// Forgets the names that nobody has entered for `idle`, and returns how many there were. It
    /// works a page at a time, so the server stays responsive.
    ///
    /// A stale token is still refused afterwards. So may be a live one that is older than `idle`,
    /// unless its holder keeps entering: choose a span well above the longest hold.
    pub async fn prune(&self, db: &mut impl ConnectionLike, idle: Duration) -> Result<u64> {
        let (mut total, mut cursor) = (0, 0_u64);
        loop {
            let mut call = SCRIPT.key(&self.key);
            call.arg("prune").arg(micros(idle)).arg(cursor);
            let (pruned, rest) = self.invoke(db, &call, None).await?;
            total += pruned.unsigned_abs();
            (cursor,) = parse(Value::Array(rest))?;
            if cursor == 0 {
                return Ok(total);
            }
        }
    }

    async fn run(
        &self,
        db: &mut impl ConnectionLike,
        claim: Claim,
        commands: &[Cmd],
    ) -> Result<Vec<Value>> {
        let claim = checked(claim)?;
        let mut call = SCRIPT.key(&self.key);
        call.arg("run").arg(claim.token.get()).arg(claim.access == Access::Shared);
        call.arg(claim.names.len()).arg(&claim.names);
        for command in commands {
            append(&mut call, command)?;
        }
        Ok(self.invoke(db, &call, Some(&claim)).await?.1)
    }

    async fn invoke(
        &self,
        db: &mut impl ConnectionLike,
        call: &ScriptInvocation<'_>,
        claim: Option<&Claim>,
    ) -> Result<(i64, Vec<Value>)> {
        let reply: Value = call.invoke_async(db).await.map_err(failed)?;
        let (outcome, first, second, rest): (String, i64, i64, Vec<Value>) = parse(reply)?;
        match (outcome.as_str(), claim) {
            ("ok", _) => return Ok((first, rest)),
            ("stale", Some(claim)) => return Err(stale(claim, first as usize, second)),
            ("writes", _) => {
                return Err(Error::Invalid(
                    "a reader can run only read-only commands: take the write lock".into(),
                ));
            }
            ("format", _) => check_format(first)?,
            _ => {}
        }
        Err(Error::Config(format!(
            "there is no fence at the key {:?}: call `Fence::install`, and if the fence was lost, \
             first stop every holder from before the loss",
            self.key
        )))
    }
}

fn append(call: &mut ScriptInvocation<'_>, command: &Cmd) -> Result<()> {
    let count = command.args_iter().len();
    if !(1..=MAX_ARGUMENTS).contains(&count) {
        return Err(Error::Invalid(format!(
            "a fenced command has from 1 to {MAX_ARGUMENTS} arguments, not {count}"
        )));
    }
    call.arg(count);
    for argument in command.args_iter() {
        let Arg::Simple(bytes) = argument else {
            return Err(Error::Invalid(
                "a fenced command cannot iterate: pass the cursor as a plain argument".into(),
            ));
        };
        call.arg(bytes);
    }
    Ok(())
}

fn parse<T: FromRedisValue>(reply: Value) -> Result<T> {
    T::from_redis_value(reply).map_err(|error| failed(error.into()))
}

// Not a `From`, so that a lock node's error cannot turn into a store's by way of `?`.
fn failed(error: RedisError) -> Error {
    Error::Store(StoreError::new(error))
}
