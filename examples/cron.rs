//! Three processes share one schedule, and each tick runs once.
//!
//! The lock keeps two processes from running at the same time. The record of the last tick, read
//! behind the fence, keeps a process that comes late from running it again.

mod common;

use std::{
    env, process,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use common::{Database, Stage};
use redfence::Client;
use tokio::time::sleep;

const PROCESSES: usize = 3;
const TICKS: i64 = 10;
const PERIOD_MS: i64 = 300;

// No unique key, so that a second run of a tick would show.
const SCHEMA: &str = "CREATE TABLE runs (tick INTEGER, process INTEGER)";

#[tokio::main]
async fn main() -> Result<()> {
    if let Some((client, db)) = common::join().await? {
        let first = env::args().nth(1).context("the first tick is missing")?.parse()?;
        return follow_schedule(&client, &db, first).await;
    }

    let stage = Stage::start(SCHEMA).await?;
    let first = now_ms()? / PERIOD_MS + 2;
    let mut processes = Vec::new();
    for _ in 0..PROCESSES {
        processes.push(stage.child()?.arg(first.to_string()).spawn()?);
    }
    for process in &mut processes {
        ensure!(process.wait().await?.success(), "a process failed");
    }
    stage.client.shutdown().await;

    let runs = stage.db.number("SELECT count(*) FROM runs")?;
    let ticks = stage.db.number("SELECT count(DISTINCT tick) FROM runs")?;
    println!("{PROCESSES} processes made {runs} runs for {ticks} of {TICKS} ticks");
    ensure!(ticks == TICKS, "a tick did not run");
    ensure!(runs == ticks, "a tick ran twice");
    Ok(())
}

async fn follow_schedule(client: &Client, db: &Database, first: i64) -> Result<()> {
    for tick in first..first + TICKS {
        let early_ms = tick * PERIOD_MS - now_ms()?;
        sleep(Duration::from_millis(early_ms.try_into().unwrap_or(0))).await;

        // Waiting, and not just trying, means that a tick still runs if its first taker dies.
        let guard = client.mutex("reports:sales:summary:run").lock().await?;
        let last: Option<i64> = db.fenced(&guard, |tx| {
            tx.query_row("SELECT max(tick) FROM runs", [], |row| row.get(0))
        })?;
        if last < Some(tick) {
            // The job, which stops if the lock is lost.
            guard.protect(sleep(Duration::from_millis(20))).await?;
            let run = [tick, process::id().into()];
            db.fenced(&guard, |tx| tx.execute("INSERT INTO runs VALUES (?1, ?2)", run))?;
            println!("tick {} ran in process {}", tick - first + 1, process::id());
        }
        guard.release().await?;
    }
    client.shutdown().await;
    Ok(())
}

fn now_ms() -> Result<i64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_millis().try_into()?)
}
