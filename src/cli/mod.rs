//! The command line: arguments and printing, one file per command. Lock logic is the library's.

mod bench;
mod break_lock;
#[cfg(unix)]
mod chaos;
mod completions;
#[cfg(unix)]
mod demo;
#[cfg(unix)]
mod dev;
mod doctor;
mod exit;
mod init;
mod locks;
mod max_lease;
mod node;
mod output;
mod parse;
mod ready;
mod recover;
#[cfg(unix)]
mod run;
mod session;
mod status;
mod usage;
mod watch;

use std::{
    env,
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
};

use clap::{
    Parser, Subcommand, ValueHint,
    builder::{PathBufValueParser, TypedValueParser},
};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

use exit::Result;
use session::Session;

/// Distributed locks with fencing tokens on a quorum of independent Redis masters
#[derive(Parser)]
#[command(name = "redfence", version, after_help = exit::HELP)]
struct Cli {
    /// A YAML file with a `nodes:` list [default: the nodes in REDFENCE_NODES]
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(display_order = 100, value_parser = PathBufValueParser::new().try_map(parse::file))]
    config: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Args),
    #[cfg(unix)]
    Run(run::Args),
    Status(status::Args),
    Ready(ready::Args),
    #[command(subcommand)]
    Node(node::Args),
    MaxLease(max_lease::Args),
    Recover(recover::Args),
    Locks(locks::Args),
    Watch(watch::Args),
    Break(break_lock::Args),
    Doctor(doctor::Args),
    #[cfg(unix)]
    Dev(dev::Args),
    #[cfg(unix)]
    Demo(demo::Args),
    Bench(bench::Args),
    #[cfg(unix)]
    Chaos(chaos::Args),
    Completions(completions::Args),
}

impl Command {
    async fn execute(self, session: &Session) -> Result {
        match self {
            Self::Init(args) => args.execute(session).await,
            #[cfg(unix)]
            Self::Run(args) => args.execute(session).await,
            Self::Status(args) => args.execute(session).await,
            Self::Ready(args) => args.execute(session).await,
            Self::Node(args) => args.execute(session).await,
            Self::MaxLease(args) => args.execute(session).await,
            Self::Recover(args) => args.execute(session).await,
            Self::Locks(args) => args.execute(session).await,
            Self::Watch(args) => args.execute(session).await,
            Self::Break(args) => args.execute(session).await,
            Self::Doctor(args) => args.execute(session).await,
            #[cfg(unix)]
            Self::Dev(args) => args.execute().await,
            #[cfg(unix)]
            Self::Demo(args) => args.execute().await,
            Self::Bench(args) => args.execute(session).await,
            #[cfg(unix)]
            Self::Chaos(args) => args.execute().await,
            Self::Completions(args) => args.execute(),
        }
    }
}

pub fn main() -> ExitCode {
    #[cfg(unix)]
    if run::guardian::is_this_process() {
        return run::guardian::main();
    }
    exit::report(match Cli::try_parse() {
        Ok(cli) => execute(cli),
        Err(error) => usage::explain(&error),
    })
}

fn execute(cli: Cli) -> Result {
    start_logging();
    // One thread starts sooner than several, and batches the library's work better.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(cli.command.execute(&Session::new(cli.config)));
    // Dropping the runtime would wait for a name lookup that hangs.
    runtime.shutdown_background();
    result
}

fn start_logging() {
    // Under cron, RUST_LOG may be meant for the command, so one that does not parse is no error.
    let filter = env::var("RUST_LOG").ok().filter(|text| !text.is_empty());
    let filter = filter.and_then(|text| text.parse().ok());
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none())
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(lines)
        .with(filter.unwrap_or_else(|| Targets::new().with_default(LevelFilter::WARN)))
        .init();
}
