//! The storage fences, on real databases.
#![cfg(unix)]

#[macro_use]
mod conformance;
mod postgres;
#[path = "../support/postgres.rs"]
mod postgres_server;
mod redis;
mod shell;
mod sqlite;

use std::sync::LazyLock;

use redfence::{Access, Claim, Error, Result};
use tokio::runtime::Runtime;

/// Drives the async drivers, so that one blocking suite serves every store.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

fn claim(names: &[impl ToString], token: i64, access: Access) -> Claim {
    let names = names.iter().map(ToString::to_string).collect();
    Claim { names, token: token.try_into().unwrap(), access }
}

fn writer(name: &str, token: i64) -> Claim {
    claim(&[name], token, Access::Exclusive)
}

fn reader(name: &str, token: i64) -> Claim {
    claim(&[name], token, Access::Shared)
}

/// The name, the token and the mark of a refusal.
#[track_caller]
fn refusal<T: std::fmt::Debug>(result: Result<T>) -> (String, i64, i64) {
    match result {
        Err(Error::Stale { name, token, seen }) => (name, token.get(), seen.get()),
        other => panic!("expected a stale token, got {other:?}"),
    }
}
