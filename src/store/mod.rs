//! Storage fences, which make a database refuse a holder that has been replaced.
//!
//! A lock cannot stop a holder that paused past its lease; only the storage can. A holder *enters*
//! the fence before its first read, and again atomically with every write. Checking writes alone
//! loses updates: the new holder reads, the stale one writes, and the new one overwrites.
//!
//! Every store keeps two marks for each fence name:
//!
//! | Mark | Raised by | Refuses |
//! |---|---|---|
//! | `highest` | every holder | writers with a lower token |
//! | `writer` | writers | readers with a lower token |
//!
//! An equal token passes, and a reader never refuses another reader. A claim with several names
//! enters all of them or none. A refusal is [`Error::Stale`], and changes nothing.
//!
//! Pruning forgets idle names and raises one *floor* to their marks. A name without marks starts
//! at the floor, so whatever was refused before pruning is refused after it.
//!
//! | Module | Feature | Driver |
//! |---|---|---|
//! | `postgres` | `postgres` | `tokio-postgres` |
//! | `sqlite` | `sqlite` | `rusqlite` |
//! | `redis` | `redis-store` | `redis` |

#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "redis-store")]
pub mod redis;
#[cfg(feature = "sqlite")]
pub mod sqlite;

use std::time::Duration;

use crate::{Claim, Error, Result, Token};

/// The version of what a fence stores. The SQL and Lua files state it too.
const FORMAT: i64 = 1;

/// Refuses a claim without names, which would pass every fence.
fn checked(claim: Claim) -> Result<Claim> {
    if claim.names.is_empty() {
        return Err(Error::Invalid("the claim has no name to fence on".into()));
    }
    Ok(claim)
}

fn check_format(found: i64) -> Result<()> {
    if found != FORMAT {
        return Err(Error::Config(format!(
            "the store's fence has format {found}, and this release knows only {FORMAT}: \
             upgrade redfence"
        )));
    }
    Ok(())
}

/// The refusal of `claim`, because its name at `index` has the mark `seen`.
fn stale(claim: &Claim, index: usize, seen: i64) -> Error {
    match (claim.names.get(index), Token::try_from(seen)) {
        (Some(name), Ok(seen)) => Error::Stale { name: name.clone(), token: claim.token, seen },
        _ => Error::Config(format!("the store's fence is damaged: it holds the mark {seen}")),
    }
}

/// Whole microseconds, capped at a span that is longer than any token is old.
fn micros(span: Duration) -> i64 {
    i64::try_from(span.as_micros()).unwrap_or(i64::MAX).min(Token::MAX.get())
}
