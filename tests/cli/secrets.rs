//! No password is shown, or handed on.

use redfence::testing::LocalCluster;

use crate::harness::{Finished, Launch, Site, redfence};

const PASSWORD: &str = "correcthorse";

#[track_caller]
fn assert_no_password(finished: &Finished) {
    let shown = format!("{}{}", finished.stdout, finished.stderr);
    assert!(!shown.is_empty() && !shown.contains(PASSWORD), "{shown}");
}

async fn site() -> Site {
    Site::with(LocalCluster::builder().nodes(3).password(PASSWORD)).await
}

#[tokio::test]
async fn no_log_shows_the_password_whether_it_works_is_refused_or_reaches_nobody() {
    let site = site().await;
    let right = site.cluster.urls().join(",");
    let wrong = right.replace(PASSWORD, &format!("{PASSWORD}battery"));
    let trace = async |nodes: &str, code| {
        for args in ["run --no-wait job -- echo", "status", "status --json", "ready --wait 2s"] {
            let mut command = site.redfence(args);
            command.env("REDFENCE_NODES", nodes).env("RUST_LOG", "trace");
            assert_no_password(&command.finish().await.exits(code));
        }
    };
    trace(&right, 0).await;
    trace(&wrong, 77).await;
    site.kill(0..3).await;
    trace(&right, 69).await;
}

#[tokio::test]
async fn the_command_inherits_no_password() {
    let site = site().await;
    let address = site.cluster.address(0);
    site.write("config.yaml", format!("nodes: ['{address}']\npassword_env: MY_SECRET\n"));
    let mut run = site.redfence("--config config.yaml run job -- env");
    let finished = run.env("MY_SECRET", PASSWORD).env("REDFENCE_PASSWORD", PASSWORD).finish().await;
    assert!(finished.stdout.contains("REDFENCE_TOKEN="), "{finished:?}");
    assert_no_password(&finished);
}

#[tokio::test]
async fn no_complaint_or_help_repeats_a_password() {
    let site = site().await;
    let url = site.cluster.url(0);
    for args in [
        format!("node add {url} {url}"),
        format!("node add {url}/x"),
        format!("node add {url}"),
        format!("node {url}"),
        format!("status --nodes={url}"),
        format!("ready --wait={url}"),
        format!("--config {url} status"),
        format!("demo --postgres {url}"),
        "--help".into(),
    ] {
        assert_no_password(&site.redfence(&args).finish().await);
    }
    let typo = url.replace("redis:", "reddis:");
    assert_no_password(&redfence("status").env("REDFENCE_NODES", typo).finish().await.exits(78));
}
