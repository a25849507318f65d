//! `dev`, `bench` and `completions`, and what all commands share.

use std::{io, net::TcpStream, process::Stdio};

use crate::harness::{Launch, Site, program, redfence, until};

#[tokio::test]
async fn dev_prints_a_line_that_a_shell_can_use_and_leaves_no_server() {
    let dev = redfence("dev --nodes 3").start();
    dev.until_it_prints("\n").await;
    let line = dev.stdout();
    let script = format!("{line}$REDFENCE run --no-wait job -- echo ran");
    assert_eq!(program("sh").args(["-c", &script]).finish().await.exits(0).stdout, "ran\n");

    let urls = line.trim().strip_prefix("export REDFENCE_NODES=").unwrap().split(',');
    let connect = |url: &str| TcpStream::connect(url.strip_prefix("redis://").unwrap()).unwrap();
    let connections: Vec<_> = urls.map(connect).collect();
    assert_eq!(connections.len(), 3);
    dev.stop().await.exits(0);
    for mut connection in connections {
        connection.set_nonblocking(true).unwrap();
        let closed = io::Read::read(&mut connection, &mut [0]).map_err(|error| error.kind());
        assert!(matches!(closed, Ok(0) | Err(io::ErrorKind::ConnectionReset)), "{closed:?}");
    }
}

#[tokio::test]
async fn bench_counts_cycles_and_leaves_no_lock() {
    let site = Site::start(3).await;
    for names in ["", "--names 2"] {
        let mut bench = site.redfence(&format!("bench --json --tasks 8 --duration 300ms {names}"));
        let report = bench.finish().await.exits(0).json();
        let number = |pointer| report.pointer(pointer).unwrap().as_f64().unwrap();
        assert_eq!(report["errors"], 0);
        assert!(number("/cycles") >= 1.0 && number("/seconds") >= 0.3);
        assert!(
            (number("/cycles_per_second") * number("/seconds") - number("/cycles")).abs() < 0.01
        );
        assert!(
            0.0 < number("/acquire_us/p50") && number("/acquire_us/p50") <= number("/cycle_us/max")
        );
        assert_eq!(site.redfence("locks --json").finish().await.exits(0).stdout, "");
    }
}

#[tokio::test]
async fn bench_counts_the_errors_of_an_outage() {
    let site = Site::start(1).await;
    let bench = site.redfence("bench --json --tasks 64 --duration 8s").start();
    until("the benchmark runs", async || {
        site.redfence("locks --json").finish().await.stdout.lines().count() > 1
    })
    .await;
    site.kill([0]).await;
    assert!(bench.finish().await.exits(0).json()["errors"].as_u64() > Some(0));
}

#[tokio::test]
async fn bash_completes_a_command() {
    let script = r#"source <($REDFENCE completions bash)
        COMP_WORDS=(redfence rec) COMP_CWORD=1; _redfence redfence rec redfence; echo $COMPREPLY"#;
    assert_eq!(program("bash").args(["-c", script]).finish().await.exits(0).stdout, "recover\n");
}

#[tokio::test]
async fn closed_output_is_no_panic() {
    let site = Site::start(1).await;
    let _holder = site.hold("job").await;
    for (args, code) in [
        ("status", 0),
        ("status --json", 0),
        ("locks", 0),
        ("completions zsh", 0),
        ("--help", 0),
        ("bench --tasks 1 --duration 10ms", 0),
        ("run --no-wait job -- true", 75),
        ("nonsense", 78),
    ] {
        let closed = || Stdio::from(io::pipe().unwrap().1);
        let mut command = site.redfence(args);
        command.env("RUST_LOG", "trace").stdout(closed()).stderr(closed());
        assert_eq!(command.status().unwrap().code(), Some(code), "{args}");
    }
}
