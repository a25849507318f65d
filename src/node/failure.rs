//! Turning the driver's errors into a node's reason for not voting.

use redis::{ErrorKind, RedisError};

use crate::{Failure, config::Endpoint};

/// How servers word a refusal. Only the text tells, as scripts and the driver wrap the codes.
const DENIALS: [&str; 6] = [
    "NOAUTH",
    "WRONGPASS",
    "NOPERM",
    "has no permissions",
    "user executing the script",
    "ACL failure",
];

pub(super) fn classify(error: &RedisError, endpoint: &Endpoint) -> Failure {
    // A server's error for `HELLO` can echo the password.
    if let Some([(_, first), ..]) = error.clone().into_server_errors().as_deref() {
        let reply = format!("{} {}", first.code(), first.details().unwrap_or_default());
        return refusal(endpoint.scrub(reply.trim_end()));
    }
    let text = endpoint.scrub(&error.to_string());
    match error.kind() {
        ErrorKind::AuthenticationFailed => Failure::Denied(text),
        _ if error.is_timeout() => Failure::Timeout,
        ErrorKind::Io | ErrorKind::InvalidClientConfig => Failure::Unreachable(text),
        _ => refusal(text),
    }
}

/// The failure that a server's error reply stands for.
pub(crate) fn refusal(reply: String) -> Failure {
    if DENIALS.iter().any(|denial| reply.contains(denial)) {
        Failure::Denied(reply)
    } else {
        Failure::Server(reply)
    }
}

pub(super) fn unreadable(what: &str) -> Failure {
    Failure::Server(format!("its {what} cannot be read"))
}
