//! Fencing tokens, and what a holder shows to storage.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Error;

/// A fencing token: a number that rises from one holder of a lock to the next.
///
/// A token is close to the cluster's time of the grant, in microseconds since 1970. It stays
/// below 2^53, so it is exact in Lua, JSON and SQL `BIGINT`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(try_from = "i64", into = "i64")]
pub struct Token(i64);

impl Token {
    /// The largest token.
    pub const MAX: Self = Self((1 << 53) - 1);

    /// The token as a number.
    pub const fn get(self) -> i64 {
        self.0
    }

    /// The token that is nearest to `number`.
    pub(crate) fn saturating(number: i64) -> Self {
        Self(number.clamp(0, Self::MAX.0))
    }

    pub(crate) fn plus(self, more: i64) -> Self {
        Self::saturating(self.0 + more)
    }
}

impl From<Token> for i64 {
    fn from(token: Token) -> Self {
        token.0
    }
}

impl TryFrom<i64> for Token {
    type Error = Error;

    fn try_from(number: i64) -> Result<Self, Error> {
        if (0..=Self::MAX.0).contains(&number) {
            Ok(Self(number))
        } else {
            Err(not_a_token(number))
        }
    }
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.parse::<i64>().map_err(|_| not_a_token(text))?.try_into()
    }
}

fn not_a_token(value: impl fmt::Debug) -> Error {
    Error::Invalid(format!(
        "{value:?} is not a token: tokens are whole numbers from 0 to {}",
        Token::MAX
    ))
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whether a holder may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// The only holder of its fence names.
    Exclusive,
    /// One of any number of readers.
    Shared,
}

/// What a holder shows to a storage fence. A guard gives one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The names to fence on, sorted: one, or several for a multi-lock.
    pub names: Vec<String>,
    /// The holder's token.
    pub token: Token,
    /// Whether the holder may write.
    pub access: Access,
}
