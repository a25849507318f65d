//! A flash sale: 320 items on 16 shelves, each behind a stripe of one lock, and 2,000 buyers.
//!
//! Nothing is oversold, and no buyer is turned away while any shelf has an item.

mod common;

use std::time::Duration;

use anyhow::{Result, ensure};
use common::{Database, Stage};
use futures::{StreamExt, TryStreamExt, stream};
use redfence::{Client, Lock};

const SHELVES: i64 = 16;
const STOCK: i64 = SHELVES * 20;
const BUYERS: i64 = 2000;

const SCHEMA: &str = "
    CREATE TABLE shelves (id INTEGER PRIMARY KEY, items INTEGER);
    CREATE TABLE orders (buyer INTEGER);
    CREATE TABLE turned_away (buyer INTEGER, items_left INTEGER);";

#[tokio::main]
async fn main() -> Result<()> {
    let stage = Stage::start(SCHEMA).await?;
    let (client, db) = (&stage.client, &stage.db);
    for shelf in 0..SHELVES {
        db.unfenced(|tx| {
            tx.execute("INSERT INTO shelves VALUES (?1, ?2)", [shelf, STOCK / SHELVES])
        })?;
    }

    stream::iter(0..BUYERS)
        .map(Ok)
        .try_for_each_concurrent(64, |buyer| shop(client, db, buyer))
        .await?;
    client.shutdown().await;

    let sold = db.number("SELECT count(*) FROM orders")?;
    let left = db.number("SELECT sum(items) FROM shelves")?;
    let turned_away = db.number("SELECT count(*) FROM turned_away")?;
    let too_early = db.number("SELECT count(*) FROM turned_away WHERE items_left > 0")?;
    println!("{sold} of {STOCK} items sold, {left} left, {turned_away} buyers turned away");
    ensure!(sold == STOCK && left == 0, "the orders do not match the stock");
    ensure!(too_early == 0, "{too_early} buyers were turned away while items were left");
    ensure!(sold + turned_away == BUYERS, "not every buyer got one answer");
    Ok(())
}

/// Starts at the buyer's own shelf and tries them all: one empty shelf is not "sold out".
async fn shop(client: &Client, db: &Database, buyer: i64) -> Result<()> {
    for step in 0..SHELVES {
        if buy(client, db, buyer, (buyer + step) % SHELVES).await? {
            return Ok(());
        }
    }
    let record = "INSERT INTO turned_away SELECT ?1, sum(items) FROM shelves";
    db.unfenced(|tx| tx.execute(record, [buyer]))?;
    Ok(())
}

async fn buy(client: &Client, db: &Database, buyer: i64, shelf: i64) -> Result<bool> {
    let count = |tx: &rusqlite::Transaction| {
        tx.query_row("SELECT items FROM shelves WHERE id = ?1", [shelf], |row| row.get::<_, i64>(0))
    };
    // Shelves are never refilled, so an empty one needs no lock.
    if db.unfenced(count)? == 0 {
        return Ok(false);
    }

    let guard = shelf_lock(client, shelf).lock().await?;
    let items = db.fenced(&guard, count)?;
    if items > 0 {
        // The payment, which is too slow to stand inside a transaction.
        tokio::time::sleep(Duration::from_millis(5)).await;
        db.fenced(&guard, |tx| {
            tx.execute("UPDATE shelves SET items = ?1 WHERE id = ?2", [items - 1, shelf])?;
            tx.execute("INSERT INTO orders VALUES (?1)", [buyer])
        })?;
    }
    guard.release().await?;
    Ok(items > 0)
}

fn shelf_lock(client: &Client, shelf: i64) -> Lock {
    client.striped("shop:sale:stock:take").stripes(SHELVES as usize).at(shelf as usize)
}
