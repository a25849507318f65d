//! The demo, with and without its lock.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    harness::{Launch, redfence, until},
    postgres_server::Database,
};

async fn demo(args: &str) -> Value {
    let scratch = TempDir::new().unwrap();
    let mut demo = redfence(&format!("demo --json --tasks 16 --wait 60s {args}"));
    let report = demo.env("TMPDIR", scratch.path()).finish().await.exits(0).json();
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0, "the demo left files behind");
    assert_eq!(report["errors"], 0);
    assert_eq!(report["redeemed"], report["coupons"]);
    assert!(report["requests_per_second"].as_f64() > Some(0.0));
    report
}

#[tokio::test]
async fn no_coupon_is_redeemed_twice_while_two_nodes_die() {
    let report = demo("--coupons 200").await;
    assert_eq!(report["redeemed"], 200);
    assert_eq!(report["double_redemptions"], 0);
    assert_eq!(report["nodes_killed"], 2);
}

#[tokio::test]
async fn without_the_lock_coupons_are_redeemed_twice() {
    assert!(demo("--coupons 200 --no-lock").await["double_redemptions"].as_u64() > Some(0));
}

#[tokio::test]
async fn on_postgres_it_shows_the_same_and_keeps_to_its_own_tables() {
    let database = Database::create();
    database.sql("CREATE TABLE coupons AS SELECT 'mine' AS id");
    let args = format!("--coupons 50 --postgres {}", database.url());
    assert_eq!(demo(&args).await["double_redemptions"], 0);
    assert!(demo(&format!("{args} --no-lock")).await["double_redemptions"].as_u64() > Some(0));

    let interrupted =
        redfence(&format!("demo --coupons 20000 --postgres {}", database.url())).start();
    until("the demo runs", async || interrupted.stderr().contains("Redis nodes")).await;
    interrupted.stop().await.exits(143);

    let tables = "SELECT tablename FROM pg_tables WHERE schemaname !~ '^(pg_|information_)'";
    assert_eq!(database.sql(tables), "coupons");
    assert_eq!(database.sql("SELECT * FROM coupons"), "mine");
}

#[tokio::test]
async fn the_report_reads_as_text() {
    let stdout = redfence("demo --coupons 1 --wait 60s").finish().await.exits(0).stdout;
    assert!(stdout.contains("1 of 1") && stdout.contains("Double redemptions  0"), "{stdout}");
}
