//! `redfence completions`

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, exit::Result};

/// Print a completion script for a shell
#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

impl Args {
    pub fn execute(self) -> Result {
        // The generator panics if a write fails, so it gets a writer that cannot.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "redfence", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}
