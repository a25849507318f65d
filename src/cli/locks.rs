//! `redfence locks`

use std::{io, pin::pin, time::Duration};

use futures::TryStreamExt;
use redfence::{Holder, HolderState, Process, Waiter};

use super::{exit::Result, output, session::Session};

/// The list is printed as it is read, so its columns cannot be measured. The name comes last, as
/// it may be of any length.
const HEADER: [&str; 7] = ["STATE", "MODE", "PROCESS", "TOKEN", "AGE", "LEFT", "NAME"];
const WIDTHS: [usize; 7] = [9, 9, 24, 16, 7, 7, 0];

/// List holders and waiters
#[derive(clap::Args)]
pub struct Args {
    /// The names to list, where * is any text and ? any character
    #[arg(default_value = "*")]
    pattern: String,

    /// Print one JSON object for each name
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self, session: &Session) -> Result {
        session
            .with_admin(async |admin| {
                let mut locks = pin!(admin.locks(&self.pattern));
                let mut next = locks.try_next().await?;
                if !self.json {
                    output::row(&HEADER, WIDTHS)?;
                }
                while let Some(lock) = next {
                    if self.json {
                        output::json(&lock)?;
                    } else {
                        lock.holders.iter().try_for_each(|one| print_holder(&lock.name, one))?;
                        lock.waiters.iter().try_for_each(|one| print_waiter(&lock.name, one))?;
                    }
                    next = locks.try_next().await?;
                }
                Ok(())
            })
            .await
    }
}

fn print_holder(name: &str, holder: &Holder) -> io::Result<()> {
    let state = match holder.state {
        HolderState::Lingering => "lingering",
        HolderState::Broken => "broken",
        _ => "held",
    };
    let mode =
        holder.permit.map_or_else(|| holder.mode.into(), |permit| format!("permit {permit}"));
    let (token, age, left) = (holder.token.to_string(), span(holder.age_ms), span(holder.left_ms));
    output::row(&[state, &mode, &process(&holder.process), &token, &age, &left, name], WIDTHS)
}

fn print_waiter(name: &str, waiter: &Waiter) -> io::Result<()> {
    let waited = span(waiter.waited_ms);
    output::row(
        &["waiting", waiter.mode, &process(&waiter.process), "-", &waited, "-", name],
        WIDTHS,
    )
}

pub fn process(process: &Process) -> String {
    format!("{}[{}]", process.host, process.pid)
}

pub fn span(millis: u64) -> String {
    output::duration(Duration::from_millis(millis))
}
