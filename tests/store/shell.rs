//! The manual's shell job, run as it is printed there.

use std::{
    env,
    process::{Command, Output},
};

use crate::postgres_server::Database;

const MANUAL: &str = include_str!("../../docs/fencing.md");

/// Runs the manual's shell block that contains `word`.
fn run(database: &Database, word: &str, fence: &str, token: &str) -> Output {
    let mut blocks = MANUAL.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let path = format!("{}:{}", database.binaries().display(), env::var("PATH").unwrap());
    Command::new("sh")
        .args(["-c", blocks.find(|block| block.contains(word)).unwrap()])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env("PATH", path)
        .env("DATABASE_URL", database.url())
        .env("REDFENCE_FENCE", fence)
        .env("REDFENCE_TOKEN", token)
        .output()
        .unwrap()
}

fn prepare() -> Database {
    let database = Database::create();
    database.sql("CREATE TABLE accounts AS SELECT 1 AS id, 100 AS balance");
    let installed = run(&database, "postgres.sql", "", "");
    assert!(installed.status.success(), "{installed:?}");
    database
}

#[test]
fn the_job_writes_until_a_later_token_has_entered() {
    let database = prepare();
    let name = "pay:o'brien \\ \"é\" $(date) `date` :token";
    let job = |token| run(&database, "redfence_enter", name, token);
    assert!(job("1800000000000001").status.success());
    assert!(job("1800000000000002").status.success());
    assert_eq!(database.sql("SELECT balance FROM accounts"), "80");

    let stale = job("1800000000000001");
    assert_eq!(stale.status.code(), Some(3));
    let message = String::from_utf8_lossy(&stale.stderr);
    assert!(message.contains("1800000000000001 is stale"), "{message}");
    assert!(message.contains("has seen 1800000000000002"), "{message}");
    assert_eq!(database.sql("SELECT balance FROM accounts"), "80");
}

#[tokio::test]
async fn the_job_and_the_library_share_one_fence() {
    let database = prepare();
    let name = "pay:é";
    assert!(run(&database, "redfence_enter", name, "9").status.success());
    let db = crate::postgres::connect(&database).await;
    let entered = redfence::store::postgres::enter(&db, crate::writer(name, 8)).await;
    assert_eq!(crate::refusal(entered).2, 9);
}

#[test]
fn the_job_writes_nothing_without_a_proper_token() {
    let database = prepare();
    for token in ["", "-1", "9007199254740992", "1); UPDATE accounts SET balance = 0; --"] {
        assert_eq!(run(&database, "redfence_enter", "a", token).status.code(), Some(3), "{token}");
    }
    assert_eq!(database.sql("SELECT balance FROM accounts"), "100");
}
