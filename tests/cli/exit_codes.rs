//! Every exit code, and every kind of bad input.

use nix::sys::signal::Signal;
use redfence::testing::LocalCluster;

use crate::{
    harness::{Launch, Site, redfence},
    support::{command, names_on},
};

#[tokio::test]
async fn run_exits_as_its_command_does_and_frees_the_lock() {
    let site = Site::start(3).await;
    for (script, code) in [("true", 0), ("exit 3", 3), ("exit 255", 255), ("kill -9 $$", 137)] {
        let finished = site.run("--no-wait job", script).finish().await.exits(code);
        assert_eq!((&*finished.stdout, &*finished.stderr), ("", ""));
    }
}

#[tokio::test]
async fn a_command_that_cannot_start_exits_as_in_a_shell() {
    let site = Site::start(1).await;
    site.write("not-executable", "true");
    site.redfence("run job -- ./missing").finish().await.fails(127, "./missing");
    site.redfence("run --no-wait job -- ./not-executable").finish().await.fails(126, "denied");
    site.redfence("run --no-wait job -- true").finish().await.exits(0);
}

#[tokio::test]
async fn the_command_gets_its_arguments_its_token_and_its_fence() {
    let site = Site::start(3).await;
    let mut run = site.run("día:1", r#"echo "$REDFENCE_TOKEN|$REDFENCE_FENCE|$0|$1""#);
    let stdout = run.args(["--lease", "two words"]).finish().await.exits(0).stdout;
    let (token, rest) = stdout.split_once('|').unwrap();
    assert!(token.parse::<redfence::Token>().unwrap().get() > 0);
    assert_eq!(rest, "día:1|--lease|two words\n");
}

#[tokio::test]
async fn a_held_lock_is_busy() {
    let site = Site::start(3).await;
    let _holder = site.hold("job").await;
    for wait in ["--no-wait", "--wait 300ms", "--wait 0s", "--shared --no-wait"] {
        site.run(&format!("{wait} job"), "echo ran").finish().await.fails(75, "busy");
    }
}

#[tokio::test]
async fn two_of_five_nodes_are_no_quorum() {
    let site = Site::start(5).await;
    site.kill(0..3).await;
    for args in
        ["run --no-wait job -- echo", "run --wait 300ms job -- echo", "bench", "locks", "break job"]
    {
        let finished = site.redfence(args).finish().await.fails(69, "no quorum");
        assert!(finished.stderr.contains(&site.cluster.address(0)), "{finished:?}");
    }
    site.redfence("ready --wait 300ms").finish().await.exits(69);
    site.redfence("status").finish().await.exits(69);
}

#[tokio::test]
async fn a_wrong_password_ends_even_an_endless_wait() {
    let site = Site::with(LocalCluster::builder().nodes(3).password("right")).await;
    let wrong = site.cluster.urls().join(",").replace("right", "wrong");
    for args in ["run job -- echo", "init", "ready", "bench", "locks", "watch"] {
        site.redfence(args).env("REDFENCE_NODES", &wrong).finish().await.fails(77, "credentials");
    }
    site.redfence("status").env("REDFENCE_NODES", &wrong).finish().await.exits(77);
}

#[tokio::test]
async fn blank_nodes_ask_for_init_and_stay_blank() {
    let site = Site::with(LocalCluster::builder().nodes(3).uninitialised()).await;
    for args in ["run job -- echo", "bench", "locks", "watch", "break job", "max-lease 5s"] {
        site.redfence(args).finish().await.fails(78, "redfence init");
    }
    site.redfence("status").finish().await.exits(78);
    for node in 0..3 {
        assert_eq!(command::<u64>(&site.cluster, node, &["DBSIZE"]).await, 0);
    }
}

#[tokio::test]
async fn bad_requests_are_explained_and_leave_nothing_on_the_nodes() {
    let site = Site::start(1).await;
    let oversized = "n".repeat(100_000);
    for (args, explanation) in [
        ("--lease 0s job", "lease"),
        ("--lease 2m job", "redfence max-lease"),
        ("--hold-at-least 2m job", "redfence max-lease"),
        ("--permits 0 job", "permit"),
        ("--permits 1000000 job", "permit"),
        (&oversized, "4096"),
    ] {
        let finished = site.run(args, "echo ran").finish().await.fails(78, explanation);
        assert!(finished.stderr.len() < 500, "{finished:?}");
    }
    site.redfence("run").args(["", "--", "echo"]).finish().await.fails(78, "empty");
    assert_eq!(names_on(&site.cluster, 0).await, [""; 0]);
}

#[tokio::test]
async fn bad_arguments_are_explained() {
    for (args, explanation) in [
        ("", "Usage"),
        ("lock", "unrecognized subcommand"),
        ("run job", "CMD"),
        ("run job true", "-- <CMD>"),
        ("run --lease 30 job -- true", "a number and a unit"),
        ("run --wait 500000000000years job -- true", "limit"),
        ("run --no-wait --wait 1s job -- true", "cannot be used with"),
        ("run --shared --permits 2 job -- true", "cannot be used with"),
        ("bench --tasks 0", "--tasks"),
        ("bench --names 0", "--names"),
        ("recover", "--gone"),
        ("dev --nodes 10", "limit is 9"),
        ("demo --postgres nonsense", "postgres://"),
    ] {
        redfence(args).finish().await.fails(78, explanation);
    }
    assert!(redfence("run --help").finish().await.exits(0).stdout.contains("76"));
}

#[tokio::test]
async fn bad_configuration_is_explained() {
    let site = Site::start(1).await;
    redfence("run job -- echo").finish().await.fails(78, "no nodes");
    let bad_url = site.cluster.url(0).replace("redis", "http");
    redfence("status").env("REDFENCE_NODES", bad_url).finish().await.fails(78, "REDFENCE_NODES");
    site.redfence("--config missing.yaml status").finish().await.fails(78, "missing.yaml");

    let nodes = format!("nodes:\n  - {}\n", site.cluster.address(0));
    for (line, key) in [("timeot: 1s", "timeot"), ("timeout: 500", "timeout")] {
        site.write("bad.yaml", format!("{nodes}{line}\n"));
        site.redfence("status --config bad.yaml").finish().await.fails(78, key).fails(78, "line 3");
    }
    site.write("good.yaml", nodes);
    let mut run = site.redfence("run --config good.yaml job -- true");
    run.env_remove("REDFENCE_NODES").finish().await.exits(0);
}

#[tokio::test]
async fn clients_that_disagree_on_the_permits_are_refused() {
    let site = Site::start(3).await;
    let _holder = site.hold("--permits 2 pool").await;
    site.run("--permits 3 pool", "echo ran").finish().await.fails(78, "must agree");
}

#[tokio::test]
async fn a_signal_ends_the_wait_and_gives_up_the_place() {
    let site = Site::start(3).await;
    let _holder = site.hold("job").await;
    let waiter = site.run("job", "echo ran").start();
    site.until_waiting("job", 1).await;
    waiter.signal(Signal::SIGINT);
    assert_eq!(waiter.finish().await.exits(130).stdout, "");
    assert_eq!(site.waiting("job").await, 0);
}
