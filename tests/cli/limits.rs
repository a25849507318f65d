//! Input past a limit is refused before it is read to its end, or costs any memory.

use std::{fs::File, process::Command};

use crate::harness::*;

/// The binary, with 64 MiB for its heap and stacks.
fn capped(site: &Site, args: &str) -> Command {
    let mut command = site.local(program("sh"));
    command.args(["-c", r#"ulimit -d 65536 && exec "$REDFENCE" "$@""#, "sh"]);
    command.args(args.split_whitespace()).env("TOKIO_WORKER_THREADS", "2");
    command
}

#[tokio::test]
async fn arguments_past_a_limit_are_refused_under_a_cap_on_memory() {
    let site = Site::start(1).await;
    capped(&site, "run job -- true").finish().await.exits(0);
    let name = "n".repeat(100_000);
    for (args, limit) in [
        (format!("run {name} -- true"), "limit is 4096"),
        (format!("break {name}"), "limit is 4096"),
        ("run --lease 1000days job -- true".into(), "max_lease"),
        ("run --hold-at-least 1000days job -- true".into(), "max_lease"),
        ("run --permits 4000000000 job -- true".into(), "1024"),
        ("max-lease 1000days".into(), "7days"),
        ("dev --nodes 4000000000".into(), "limit is 9"),
    ] {
        capped(&site, &args).finish().await.fails(78, limit);
    }

    let nodes = vec![site.cluster.address(0); 5000].join(",");
    capped(&site, "status").env("REDFENCE_NODES", nodes).finish().await.fails(78, "limit is 9");
}

#[tokio::test]
async fn huge_and_endless_files_are_refused_under_a_cap_on_memory() {
    let site = Site::start(1).await;
    File::create(site.path("huge")).unwrap().set_len(1 << 32).unwrap();
    let secure = format!("rediss://{}", site.cluster.address(0));
    for file in ["huge", "/dev/zero"] {
        capped(&site, &format!("--config {file} status")).finish().await.fails(78, "16 KiB");
        let mut status = capped(&site, "status");
        status.env("REDFENCE_PASSWORD_FILE", file).finish().await.fails(78, "16 KiB");
        let mut status = capped(&site, "status");
        status.env("REDFENCE_NODES", &secure).env("REDFENCE_TLS_CA_FILE", file);
        status.finish().await.fails(78, "1024 KiB");
    }
}
