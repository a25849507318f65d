//! Turning the driver's errors into a node's reason for not voting.

use redis::{ErrorKind, RedisError};

use crate::{Failure, config::Endpoint};

/// How servers word a refusal. Only the text tells, as scripts and pipelines wrap the codes.
const DENIALS: [&str; 6] =
    ["NOAUTH", "WRONGPASS", "NOPERM", "NoPerm", "user executing the script", "ACL failure"];

pub(super) fn classify(error: &RedisError, endpoint: &Endpoint) -> Failure {
    // A server's error for `HELLO` can echo the password.
    let text = endpoint.scrub(&error.to_string());
    if error.kind() == ErrorKind::AuthenticationFailed || DENIALS.iter().any(|d| text.contains(d)) {
        Failure::Denied(text)
    } else if error.is_timeout() {
        Failure::Timeout
    } else if error.is_io_error() {
        Failure::Unreachable(text)
    } else {
        Failure::Server(text)
    }
}

pub(super) fn unreadable(what: &str) -> Failure {
    Failure::Server(format!("its {what} cannot be read"))
}
