//! Exit codes, and the last words that go with them.

use std::{fmt::Display, io, process::ExitCode};

use redfence::{Error, Failure};

use super::output;

pub const FAILED: u8 = 1;
pub const NO_QUORUM: u8 = 69;
pub const BUSY: u8 = 75;
pub const LOST: u8 = 76;
pub const DENIED: u8 = 77;
pub const BAD_INPUT: u8 = 78;

pub const HELP: &str = "\
Exit codes:
  69  no quorum
  75  busy
  76  the lock was lost, and the command was stopped
  77  the credentials were refused
  78  bad arguments or configuration, or the cluster is not initialised";

pub type Result<T = (), E = Exit> = std::result::Result<T, E>;

/// An early or unsuccessful end of the program.
#[derive(Debug)]
pub struct Exit {
    code: u8,
    message: Option<String>,
}

impl Exit {
    pub fn new(code: u8, message: impl Display) -> Self {
        Self { code, message: Some(message.to_string()) }
    }

    pub fn silent(code: u8) -> Self {
        Self { code, message: None }
    }

    /// What a shell reports for a process that this signal killed.
    pub fn by_signal(signal: i32) -> Self {
        Self::silent((128 + signal) as u8)
    }
}

impl From<Error> for Exit {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::NoQuorum { .. } => NO_QUORUM,
            Error::Busy { .. } | Error::QueueFull { .. } => BUSY,
            Error::Lost(_) => LOST,
            Error::Auth { .. } => DENIED,
            Error::Node(node) => match node.failure {
                Failure::Denied(_) => DENIED,
                Failure::NotMaster(_) | Failure::NewerFormat(_) => BAD_INPUT,
                _ => NO_QUORUM,
            },
            Error::NotInitialised
            | Error::Config(_)
            | Error::Invalid(_)
            | Error::LeaseTooLong { .. }
            | Error::CountMismatch { .. }
            | Error::Refused(_) => BAD_INPUT,
            _ => FAILED,
        };
        Self::new(code, error)
    }
}

impl From<io::Error> for Exit {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // The reader of stdout, such as `head`, has all that it wants.
            io::ErrorKind::BrokenPipe => Self::silent(0),
            _ => Self::new(FAILED, error),
        }
    }
}

pub fn report(result: Result) -> ExitCode {
    let Err(Exit { code, message }) = result else { return ExitCode::SUCCESS };
    if let Some(message) = message {
        output::note(message);
    }
    code.into()
}
