//! Under `run`, the command's process group never outlives the lock.

use std::fs;

use nix::{
    sys::signal::{Signal::*, kill, killpg},
    unistd::Pid,
};

use crate::harness::{BINARY, Launch, Process, Site, program, until};

/// A command and a child of it, both of which only KILL can end. It notes each TERM.
const STUBBORN: &str = "
    trap '' TERM; sleep 600 &
    trap 'echo TERM >> signals' TERM
    echo $$ $! > pids
    while :; do wait; done";

/// Prints the state of each process in `pids` that is not dead.
const SURVIVORS: &str = "
    for pid in $(cat pids); do grep -s '^State:.[^ZX]' /proc/$pid/status; done; true";

async fn start_stubborn(site: &Site, args: &str) -> Process {
    let run = site.run(args, STUBBORN).start();
    site.until_lines("pids", 1).await;
    assert_eq!(survivors(site).await, 2);
    run
}

async fn survivors(site: &Site) -> usize {
    site.local(program("sh")).args(["-c", SURVIVORS]).finish().await.stdout.lines().count()
}

/// The next holder finds nothing of the stubborn command, which was asked once before it was killed.
async fn assert_successor_is_alone(site: &Site) {
    assert_eq!(site.run("job", SURVIVORS).finish().await.exits(0).stdout, "");
    assert_eq!(site.read("signals"), "TERM\n");
}

fn guardian_of(run: &Process) -> Pid {
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let mut children = processes.filter(|process| {
        let read = |file| fs::read_to_string(process.join(file)).unwrap_or_default();
        read("cmdline") == "lock-guardian\0"
            && read("status").contains(&format!("PPid:\t{}\n", run.pid()))
    });
    let guardian = children.next().unwrap();
    Pid::from_raw(guardian.file_name().unwrap().to_str().unwrap().parse().unwrap())
}

#[tokio::test]
async fn a_command_keeps_its_lock_for_many_leases_while_two_nodes_die() {
    let site = Site::start(5).await;
    let holder = site.run("--lease 2s job", "echo held; sleep 6; touch done").start();
    holder.until_it_prints("held").await;
    site.kill(0..2).await;
    site.run("job", "test -e done").finish().await.exits(0);
    holder.finish().await.exits(0);
}

#[tokio::test]
async fn losing_the_quorum_stops_the_command_and_its_children() {
    let site = Site::start(5).await;
    let run = start_stubborn(&site, "--lease 4s job").await;
    site.kill(0..3).await;
    run.finish().await.fails(76, "the command was stopped");
    assert_eq!(survivors(&site).await, 0);
    assert_eq!(site.read("signals"), "TERM\n");
}

#[tokio::test]
async fn a_command_that_is_cut_off_is_gone_before_the_next_holder_starts() {
    let site = Site::start(3).await;
    let network = site.cluster.proxied();
    let mut run = site.run("--lease 4s job", STUBBORN);
    let run = run.env("REDFENCE_NODES", network.urls().join(",")).start();
    site.until_lines("pids", 1).await;
    (0..3).for_each(|node| network.cut_off(node));
    assert_successor_is_alone(&site).await;
    run.finish().await.exits(76);
}

#[tokio::test]
async fn a_stopped_command_exits_76_even_if_it_exits_0() {
    let site = Site::start(1).await;
    let run = site.run("--lease 2s job", "trap 'exit 0' TERM; echo held; sleep 600 & wait").start();
    run.until_it_prints("held").await;
    site.kill([0]).await;
    run.finish().await.exits(76);
}

#[tokio::test]
async fn breaking_the_lock_stops_the_command() {
    let site = Site::start(3).await;
    let run = start_stubborn(&site, "--lease 4s job").await;
    site.redfence("break job").finish().await.exits(0);
    assert_successor_is_alone(&site).await;
    run.finish().await.fails(76, "an operator broke it");
}

#[tokio::test]
async fn killing_run_stops_the_command() {
    let site = Site::start(3).await;
    let run = start_stubborn(&site, "--lease 4s job").await;
    run.signal(SIGKILL);
    assert_successor_is_alone(&site).await;
}

#[tokio::test]
async fn killing_the_group_of_run_stops_the_command() {
    let site = Site::start(3).await;
    let run = start_stubborn(&site, "--lease 4s job").await;
    killpg(run.pid(), SIGKILL).unwrap();
    assert_successor_is_alone(&site).await;
}

#[tokio::test]
async fn freezing_run_stops_the_command() {
    let site = Site::start(3).await;
    let run = start_stubborn(&site, "--lease 4s job").await;
    run.signal(SIGSTOP);
    assert_successor_is_alone(&site).await;
    run.signal(SIGCONT);
    run.finish().await.exits(76);
}

#[tokio::test]
async fn killing_the_guardian_stops_the_command() {
    let site = Site::start(3).await;
    let run = start_stubborn(&site, "--lease 4s job").await;
    kill(guardian_of(&run), SIGKILL).unwrap();
    assert_successor_is_alone(&site).await;
    run.finish().await.fails(76, "guardian");
}

#[tokio::test]
async fn run_kills_the_command_itself_if_the_guardian_is_frozen() {
    let site = Site::start(1).await;
    let run = start_stubborn(&site, "--lease 2s job").await;
    kill(guardian_of(&run), SIGSTOP).unwrap();
    site.kill([0]).await;
    run.finish().await.exits(76);
    assert_eq!(survivors(&site).await, 0);
}

#[tokio::test]
async fn children_left_behind_are_stopped_before_the_lock_is_released() {
    let site = Site::start(3).await;
    site.write("stubborn", STUBBORN);
    let script = "sh stubborn & until test -s pids; do sleep 0.01; done; exit 7";
    let run = site.run("--lease 3s job", script).start();
    site.until_lines("pids", 1).await;
    assert_successor_is_alone(&site).await;
    run.finish().await.exits(7);
}

#[tokio::test]
async fn signals_are_passed_on_and_the_lock_is_kept() {
    let site = Site::start(1).await;
    let script = "
        for s in HUP INT QUIT TERM USR1 USR2; do trap \"echo SIG$s\" $s; done
        echo held; until test -e done; do sleep 0.02; done";
    let run = site.run("job", script).start();
    run.until_it_prints("held").await;
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
        run.signal(signal);
        run.until_it_prints(signal.as_str()).await;
    }
    site.run("--no-wait job", "true").finish().await.exits(75);
    site.write("done", "");
    assert_eq!(run.finish().await.exits(0).stdout.lines().count(), 7);
}

#[tokio::test]
async fn a_service_manager_may_send_term_to_every_process() {
    let site = Site::start(1).await;
    let run = site.hold("job").await;
    let guardian = guardian_of(&run);
    until("the guardian has started", async || {
        let status = fs::read_to_string(format!("/proc/{guardian}/status")).unwrap();
        !status.contains("SigBlk:\t0000000000000000")
    })
    .await;
    kill(guardian, SIGTERM).unwrap();
    run.stop().await.exits(143);
    site.run("--no-wait job", "true").finish().await.exits(0);
}

#[tokio::test]
async fn nohup_protects_run_and_its_command() {
    let site = Site::start(1).await;
    let mut nohup = site.local(program("nohup"));
    nohup.args([BINARY, "run", "job", "--", "sh", "-c", "kill -HUP $PPID $$; echo alive"]);
    assert_eq!(nohup.finish().await.exits(0).stdout, "alive\n");
}

#[tokio::test]
async fn the_command_reads_a_pipe_and_works_without_a_terminal() {
    let site = Site::start(1).await;
    let mut shell = site.local(program("sh"));
    shell.args(["-c", "echo piped | setsid --wait $REDFENCE run job -- cat"]);
    assert_eq!(shell.finish().await.exits(0).stdout, "piped\n");
}
