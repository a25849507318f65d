//! Help, and complaints about the arguments.

use std::env;

use clap::Parser;

use super::{
    Cli,
    exit::{BAD_INPUT, Exit, Result},
    output,
};

pub fn explain(error: &clap::Error) -> Result {
    if !error.use_stderr() {
        return Ok(error.print()?);
    }
    // A complaint quotes the wrong argument. So it is made again, of arguments that may be shown.
    let arguments = env::args_os().map(|argument| showable(&argument.to_string_lossy()));
    match Cli::try_parse_from(arguments) {
        Err(complaint) => complaint.to_string().lines().for_each(output::to_stderr),
        Ok(_) => output::note(error.kind()),
    }
    Err(Exit::silent(BAD_INPUT))
}

/// Hides what may hold a password, except for an option's name and a URL's scheme.
fn showable(argument: &str) -> String {
    if !argument.contains('@') && !argument.contains("password=") {
        return output::printable(argument);
    }
    let after = |mark: &str| argument.find(mark).map(|at| at + mark.len());
    let kept = after("://").or_else(|| after("=").filter(|_| argument.starts_with("--")));
    output::printable(&argument[..kept.unwrap_or(0)]) + "<hidden>"
}
