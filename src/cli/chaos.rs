//! `redfence chaos`

use std::{
    env,
    fs::File,
    io::{self, BufReader, Seek, Write},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use clap::ValueHint;
use redfence::chaos::{
    history::History,
    live::{self, Plan},
    report::{Report, Summary},
};
use tempfile::NamedTempFile;

use super::{
    exit::{self, Exit, Result},
    output, parse,
    session::until_interrupted,
};

const PRINTED_VIOLATIONS: usize = 10;

/// Inflict faults on a cluster of its own, and check that the locks keep their promises
///
/// It exits with 1 if it finds a violation, and then keeps the history.
#[derive(clap::Args)]
pub struct Args {
    /// Decides the faults and the traffic [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// How long faults go on, before everything heals
    #[arg(long, value_name = "D", default_value = "30s", value_parser = parse::duration)]
    duration: Duration,

    /// Save the history, as lines of JSON
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    history: Option<PathBuf>,

    /// Check a saved history again, instead of making a run
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(conflicts_with_all = ["seed", "duration", "history"])]
    check: Option<PathBuf>,

    /// Write a report with timelines, as one HTML file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    report: Option<PathBuf>,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    /// Be one of a run's clients
    #[arg(long, hide = true)]
    client: bool,
}

impl Args {
    pub async fn execute(self) -> Result {
        if self.client {
            return live::serve().await.map_err(broke_down);
        }
        if let Some(path) = &self.check {
            let history = File::open(path).and_then(read).map_err(about("read", path))?;
            return self.judge(&history, self.create_report()?, || Ok(()));
        }

        // A path that cannot be written must not come to light only after a long run.
        let page = self.create_report()?;
        let (mut file, temporary) = match &self.history {
            Some(path) => (create(path)?, None),
            None => {
                let (file, path) = NamedTempFile::with_prefix("redfence-history-")?.into_parts();
                (file, Some(path))
            }
        };
        until_interrupted(self.run(file.try_clone()?)).await?;
        file.rewind()?;
        self.judge(&read(file)?, page, || {
            if let Some(path) = temporary {
                output::note(format!("the history is in {}", path.keep()?.display()));
            }
            Ok(())
        })
    }

    async fn run(&self, history: File) -> Result {
        // Small enough to be typed, and to be exact in any reader of JSON.
        let seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        let (program, duration) = (env::current_exe()?, self.duration);
        let client = Box::new(move || {
            let mut command = Command::new(&program);
            // Clients would warn of every fault.
            command.args(["chaos", "--client"]);
            command.env("RUST_LOG", env::var_os("RUST_LOG").unwrap_or("error".into()));
            command
        });
        output::note(format!("seed {seed}: faults for {}", output::duration(duration)));
        live::run(Plan { seed, duration, client }, history).await.map_err(broke_down)
    }

    fn create_report(&self) -> Result<Option<File>> {
        self.report.as_deref().map(create).transpose()
    }

    fn judge(
        &self,
        history: &History,
        page: Option<File>,
        keep_evidence: impl FnOnce() -> io::Result<()>,
    ) -> Result {
        let report = Report::new(history, live::GRACE);
        let summary = &report.summary;
        if let Some(mut page) = page {
            page.write_all(report.html().as_bytes())?;
        }
        summary.notes.iter().for_each(output::note);
        let printed = if self.json { output::json(summary) } else { print(summary) };
        if summary.violations > 0 {
            keep_evidence()?;
            return Err(Exit::new(exit::FAILED, "the history has violations"));
        }
        Ok(printed?)
    }
}

fn read(file: File) -> io::Result<History> {
    let history = History::read(BufReader::new(file))?;
    if history.records().is_empty() {
        return Err(io::Error::other("it is empty, and so proves nothing"));
    }
    Ok(history)
}

fn create(path: &Path) -> Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(true).open(path);
    file.map_err(about("write", path))
}

fn about(action: &str, path: &Path) -> impl FnOnce(io::Error) -> Exit {
    move |error| Exit::new(exit::BAD_INPUT, format!("cannot {action} {}: {error}", path.display()))
}

fn broke_down(why: live::Breakdown) -> Exit {
    why.downcast::<redfence::Error>()
        .map_or_else(|why| Exit::new(exit::FAILED, why), |e| (*e).into())
}

fn print(summary: &Summary) -> io::Result<()> {
    let figures = [
        ("grants", summary.grants),
        ("faults", summary.faults),
        ("fenced transfers", summary.transfers),
        ("losses reported", summary.losses),
        ("stale holders refused", summary.fenced),
        ("violations", summary.violations),
    ];
    output::table(figures.map(|(label, figure)| [label.to_owned(), figure.to_string()]))?;
    summary.findings.iter().take(PRINTED_VIOLATIONS).try_for_each(output::line)
}
