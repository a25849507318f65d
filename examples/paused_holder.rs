//! A process reads a balance under the lock, and is stopped with `SIGSTOP` past its lease. Another
//! takes the lock and reads the same balance. Then the first wakes and writes.
//!
//! Without the fence, its deposit is accepted and then lost. With the fence, it is refused.

mod common;

use std::{env, io, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use common::{Database, Stage};
use redfence::{Client, Error, Guard};
use rusqlite::Transaction;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

const NAME: &str = "bank:ledger:account:change:1";
const LEASE: Duration = Duration::from_secs(2);

const SCHEMA: &str = "
    CREATE TABLE account AS SELECT 0 AS balance;
    CREATE TABLE receipts (amount INTEGER);";

#[tokio::main]
async fn main() -> Result<()> {
    if let Some((client, db)) = common::join().await? {
        let fenced = env::args().nth(1).context("the mode is missing")?.parse()?;
        return first_holder(&client, &Account { db, fenced }).await;
    }

    println!("Without the fence:");
    ensure!(play(false).await? == (30, 20), "the first deposit should have been lost");
    println!("\nWith the fence:");
    ensure!(play(true).await? == (20, 20), "the first deposit should have been refused");
    Ok(())
}

/// Plays the second holder, and returns the sum of the receipts and the balance.
async fn play(fenced: bool) -> Result<(i64, i64)> {
    let stage = Stage::start(SCHEMA).await?;
    let account = Account { db: stage.db.clone(), fenced };
    let mut command = stage.child()?;
    command.arg(fenced.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut first = command.spawn()?;
    let mut lines = BufReader::new(first.stdout.take().context("no pipe")?).lines();
    let mut relay = async || {
        println!("  A {}", lines.next_line().await?.context("A ended early")?);
        anyhow::Ok(())
    };

    relay().await?;
    signal(&first, "STOP").await?;
    println!("  A is stopped, and its lease of {LEASE:?} runs out");
    let guard = stage.client.mutex(NAME).lock().await?;
    let balance = account.balance(&guard)?;
    println!("  B has token {} and reads {balance}", guard.token());

    signal(&first, "CONT").await?;
    drop(first.stdin.take());
    relay().await?;
    ensure!(first.wait().await?.success(), "A failed");

    account.deposit(&guard, balance, 20)?;
    println!("  B deposits 20");
    stage.client.shutdown().await;

    let receipts = stage.db.number("SELECT sum(amount) FROM receipts")?;
    let balance = stage.db.number("SELECT balance FROM account")?;
    println!("  Receipts for {receipts}, a balance of {balance}: {} lost", receipts - balance);
    Ok((receipts, balance))
}

async fn first_holder(client: &Client, account: &Account) -> Result<()> {
    let guard = client.mutex(NAME).lease(LEASE).lock().await?;
    let balance = account.balance(&guard)?;
    println!("has token {} and reads {balance}", guard.token());

    // The pause falls here. Asking `guard.is_held()` afterwards is no cure, because a pause can
    // as well fall between that answer and the write.
    tokio::task::block_in_place(|| io::read_to_string(io::stdin()))?;

    match account.deposit(&guard, balance, 10) {
        Ok(()) => println!("wakes and deposits 10"),
        Err(stale @ Error::Stale { .. }) => println!("wakes and is refused: {stale}"),
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

struct Account {
    db: Database,
    fenced: bool,
}

impl Account {
    fn balance(&self, guard: &Guard) -> redfence::Result<i64> {
        self.run(guard, |tx| tx.query_row("SELECT balance FROM account", [], |row| row.get(0)))
    }

    fn deposit(&self, guard: &Guard, balance: i64, amount: i64) -> redfence::Result<()> {
        self.run(guard, |tx| {
            tx.execute("UPDATE account SET balance = ?1", [balance + amount])?;
            tx.execute("INSERT INTO receipts VALUES (?1)", [amount]).map(drop)
        })
    }

    fn run<T>(
        &self,
        guard: &Guard,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T>,
    ) -> redfence::Result<T> {
        if self.fenced { self.db.fenced(guard, work) } else { self.db.unfenced(work) }
    }
}

async fn signal(process: &Child, name: &str) -> Result<()> {
    let id = process.id().context("the process has ended")?.to_string();
    let kill = Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &id]).status();
    ensure!(kill.await?.success(), "could not send SIG{name}");
    Ok(())
}
