//! `locks`, `watch` and `break`.

use serde_json::Value;

use crate::harness::{Launch, Process, Site, until};

/// Sets the window's title, starts a line, opens a control sequence and turns the text round.
const HOSTILE: &str = "a\x1b]0;x\x07\r\nb\u{9b}2J\u{202e}c";

async fn watch(site: &Site, args: &str) -> Process {
    let watch = site.redfence(&format!("watch {args}")).start();
    until("the watch begins", async || watch.stderr().contains("watching")).await;
    watch
}

#[tokio::test]
async fn locks_lists_the_holder_and_the_waiter_of_matching_names() {
    let site = Site::start(3).await;
    let holder = site.hold("job:1").await;
    let _other = site.hold("other").await;
    let waiter = site.run("--shared job:1", "true").start();
    site.until_waiting("job:1", 1).await;

    let lock = site.redfence("locks --json job:*").finish().await.exits(0).json();
    assert_eq!(lock["name"], "job:1");
    assert_eq!(lock["holders"][0]["pid"], holder.pid().as_raw());
    assert_eq!(lock["waiters"][0]["pid"], waiter.pid().as_raw());

    let table = site.redfence("locks job:?").finish().await.exits(0).stdout;
    let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
    let ends: Vec<_> = rows.iter().map(|row| [row[0], row[1], row[6]]).collect();
    assert_eq!(ends[1..], [["held", "exclusive", "job:1"], ["waiting", "shared", "job:1"]]);
    assert_eq!(rows[1][3], lock["holders"][0]["token"].to_string());
}

#[tokio::test]
async fn a_broken_lock_stays_blocked_unless_broken_now() {
    let site = Site::start(3).await;
    let holder = site.hold("--lease 60s job").await;
    let broken = site.redfence("break job --json").finish().await.exits(0).json();
    assert_eq!(broken["holders"][0]["pid"], holder.pid().as_raw());
    holder.finish().await.exits(76);
    site.run("--no-wait job", "true").finish().await.exits(75);
    site.redfence("break job --now").finish().await.exits(0);
    site.run("--no-wait job", "true").finish().await.exits(0);
    assert!(site.redfence("break job").finish().await.exits(0).stdout.contains("Nobody holds"));
}

#[tokio::test]
async fn watch_streams_matching_locks_and_nodes() {
    let site = Site::start(3).await;
    let watch = watch(&site, "--json job:*").await;
    site.run("other", "true").finish().await.exits(0);
    site.run("job:1", "true").finish().await.exits(0);
    watch.until_it_prints("released").await;
    let _holder = site.hold("job:2").await;
    site.redfence("break job:2").finish().await.exits(0);
    watch.until_it_prints("broken").await;
    site.kill([0]).await;
    watch.until_it_prints("down").await;

    let stdout = watch.stop().await.exits(143).stdout;
    let events = stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let events: Vec<_> =
        events.map(|event| format!("{} {}", event["event"], event["name"])).collect();
    assert_eq!(
        events.join(", ").replace('"', ""),
        "acquired job:1, released job:1, acquired job:2, broken job:2, node null"
    );
}

#[tokio::test]
async fn control_characters_in_a_name_never_reach_the_terminal() {
    let site = Site::start(1).await;
    let watches = [watch(&site, "").await, watch(&site, "--json").await];
    let holder =
        site.redfence("run").args([HOSTILE, "--", "sh", "-c", "echo held; sleep 600"]).start();
    holder.until_it_prints("held").await;

    let listed = site.redfence("locks --json").finish().await;
    assert_eq!(listed.json()["name"], HOSTILE);
    let mut shown = vec![
        listed,
        site.redfence("locks").finish().await,
        site.redfence("run --no-wait")
            .args([HOSTILE, "--", "true"])
            .env("RUST_LOG", "trace")
            .finish()
            .await,
        site.redfence("break --json").arg(HOSTILE).finish().await,
        site.redfence("status").arg(HOSTILE).finish().await,
    ];
    for watch in watches {
        watch.until_it_prints("broken").await;
        shown.push(watch.stop().await);
    }
    for finished in shown {
        let text = finished.stdout + &finished.stderr;
        assert!(text.contains("2J"), "the name is not shown: {text:?}");
        assert!(!text.contains(['\x1b', '\x07', '\r', '\u{9b}', '\u{202e}']), "{text:?}");
        assert!(!text.contains("\nb"), "{text:?}");
    }
}
