//! Money moves between accounts under multi-locks, while lock nodes are killed and come back empty.
//!
//! The total is conserved, no balance is negative, and every balance matches the ledger.

mod common;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use common::{Database, Stage};
use futures::future::try_join_all;
use redfence::{Client, Error};
use tokio::time::{sleep, timeout};

const ACCOUNTS: i64 = 8;
const OPENING_BALANCE: i64 = 100;
const TELLERS: usize = 8;

const SCHEMA: &str = "
    CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER);
    CREATE TABLE ledger (payer INTEGER, payee INTEGER, amount INTEGER, left_to_payer INTEGER);";

#[tokio::main]
async fn main() -> Result<()> {
    let stage = Stage::start(SCHEMA).await?;
    let (client, db) = (&stage.client, &stage.db);
    for id in 0..ACCOUNTS {
        db.unfenced(|tx| {
            tx.execute("INSERT INTO accounts VALUES (?1, ?2)", [id, OPENING_BALANCE])
        })?;
    }

    // The tellers stop wherever they are when the faults end, as they would in a crash.
    tokio::select! {
        failed = try_join_all((0..TELLERS).map(|_| teller(client, db))) => drop(failed?),
        ended = timeout(Duration::from_secs(120), kill_nodes(&stage)) => {
            ended.context("the transfers stalled")??;
        }
    }
    client.shutdown().await;

    let transfers = db.number("SELECT count(*) FROM ledger")?;
    let total = db.number("SELECT sum(balance) FROM accounts")?;
    let lowest = db.number("SELECT min(left_to_payer) FROM ledger")?;
    let unexplained = db.number(&format!(
        "SELECT count(*) FROM accounts WHERE balance != {OPENING_BALANCE}
            + (SELECT total(amount) FROM ledger WHERE payee = id)
            - (SELECT total(amount) FROM ledger WHERE payer = id)"
    ))?;
    println!("{transfers} transfers; the total is {total}, and the lowest balance was {lowest}");
    ensure!(total == ACCOUNTS * OPENING_BALANCE, "money was made or lost");
    ensure!(lowest >= 0, "an account was overdrawn");
    ensure!(unexplained == 0, "{unexplained} balances do not match the ledger");
    Ok(())
}

async fn teller(client: &Client, db: &Database) -> Result<()> {
    loop {
        let payer = rand::random_range(0..ACCOUNTS);
        let payee = (payer + rand::random_range(1..ACCOUNTS)) % ACCOUNTS;
        match transfer(client, db, payer, payee, rand::random_range(1..=60)).await {
            // Nothing was written, so a real teller would try the same transfer again.
            Ok(()) | Err(Error::Stale { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

async fn transfer(
    client: &Client,
    db: &Database,
    payer: i64,
    payee: i64,
    amount: i64,
) -> redfence::Result<()> {
    let names = [payer, payee].map(|id| format!("bank:ledger:account:change:{id}"));
    let guard = client.multi(names).lock().await?;

    let (has, gets) = db.fenced(&guard, |tx| {
        let mut select = tx.prepare("SELECT balance FROM accounts WHERE id = ?1")?;
        let mut balance = |id| select.query_row([id], |row| row.get::<_, i64>(0));
        Ok((balance(payer)?, balance(payee)?))
    })?;
    if has >= amount {
        // A fraud check, which is too slow to stand inside a transaction.
        sleep(Duration::from_millis(2)).await;
        db.fenced(&guard, |tx| {
            let mut set = tx.prepare("UPDATE accounts SET balance = ?1 WHERE id = ?2")?;
            set.execute([has - amount, payer])?;
            set.execute([gets + amount, payee])?;
            let entry = [payer, payee, amount, has - amount];
            tx.execute("INSERT INTO ledger VALUES (?1, ?2, ?3, ?4)", entry)
        })?;
    }
    // Dropping the guard releases it.
    Ok(())
}

/// Kills two of the five nodes at a time, until each has lost its state.
async fn kill_nodes(stage: &Stage) -> Result<()> {
    for pair in [[0, 1], [2, 3], [4, 0]] {
        more_transfers(&stage.db).await?;
        for node in pair {
            stage.cluster.kill(node).await;
        }
        more_transfers(&stage.db).await?;
        for node in pair {
            stage.cluster.restart(node).await;
        }
        stage.client.admin().ready().await?;
        println!("nodes {pair:?} were killed and admitted again, and transfers went on");
    }
    more_transfers(&stage.db).await
}

async fn more_transfers(db: &Database) -> Result<()> {
    let count = || db.number("SELECT count(*) FROM ledger");
    let goal = count()? + 50;
    while count()? < goal {
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
