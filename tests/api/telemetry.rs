//! Spans, logs and metrics. Each test has one thread, and its own subscriber or recorder on that.

use futures::FutureExt;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use redfence::Loss;

use crate::{
    logs::Logs,
    support::{command, eventually, ms, ready_client, secs, soon, start},
};

fn recorder() -> PrometheusRecorder {
    PrometheusBuilder::new().set_buckets(&[1.0]).unwrap().build_recorder()
}

/// The sum of the series whose name and labels have all these words.
fn read(recorder: &PrometheusRecorder, words: &[&str]) -> f64 {
    let page = recorder.handle().render();
    let series = page.lines().filter(|line| !line.starts_with('#'));
    let series = series.filter(|line| words.iter().all(|word| line.contains(word)));
    let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
    values.reduce(|a, b| a + b).unwrap_or(f64::NAN)
}

#[tokio::test]
async fn spans_carry_the_name_and_the_token() {
    let logs = Logs::capture();
    let (_cluster, [client]) = start(1).await;
    let guard = client.mutex("order").lock().await.unwrap();
    let token = &format!("token={}", guard.token());
    client.mutex("order").try_lock().await.unwrap_err();
    guard.protect(async { tracing::info!("at work") }).await.unwrap();
    guard.release().await.unwrap();

    assert_eq!(logs.count(&["acquire{name=\"order\"", token, "outcome=\"granted\""]), 1);
    assert_eq!(logs.count(&["acquire{name=\"order\"", "outcome=\"busy\""]), 1);
    assert_eq!(logs.count(&["hold{name=\"order\"", token, "at work"]), 1);
    assert_eq!(logs.count(&["lock lost"]), 0);
}

#[tokio::test]
async fn a_name_cannot_forge_a_log_line() {
    let logs = Logs::capture();
    let (_cluster, [client]) = start(1).await;
    let _guard = client.mutex("a\nforged\x1b[2J").lock().await.unwrap();
    client.shutdown().await;
    assert_eq!(logs.count(&["lock lost", r"a\nforged"]), 1);
    assert!(!logs.text().contains("\nforged") && !logs.text().contains('\x1b'));
}

#[tokio::test]
async fn waits_and_holds_are_counted_by_outcome_and_never_by_name() {
    let recorder = recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let (cluster, [client]) = start(1).await;
    let lock = client.mutex("customer:42");
    let guard = lock.lock().await.unwrap();
    lock.try_lock_for(ms(50)).await.unwrap_err();
    lock.clone().lease(secs(3600)).lock().await.unwrap_err();
    let mut waiter = Box::pin(lock.lock());
    assert!((&mut waiter).now_or_never().is_none());
    let live = || ["redfence_waiting", "redfence_guards"].map(|name| read(&recorder, &[name]));
    assert_eq!(live(), [1.0, 1.0]);
    drop((waiter, guard));
    assert_eq!(live(), [0.0, 0.0]);
    cluster.kill(0).await;
    eventually(async || !client.admin().status().await.unwrap().has_quorum()).await;
    lock.try_lock().await.unwrap_err();

    for outcome in ["granted", "busy", "error", "cancelled", "no_quorum"] {
        assert_eq!(read(&recorder, &["acquisitions_total", outcome]), 1.0, "{outcome}");
        assert_eq!(read(&recorder, &["wait_seconds_count", outcome]), 1.0, "{outcome}");
    }
    assert!(read(&recorder, &["wait_seconds_sum", "busy"]) >= 0.05);
    assert!(read(&recorder, &["hold_seconds_sum"]) >= 0.05);
    assert!(!recorder.handle().render().contains("customer"));
}

#[tokio::test]
async fn each_loss_is_logged_and_counted_once_with_its_reason() {
    let (logs, recorder) = (Logs::capture(), recorder());
    let _recording = metrics::set_default_local_recorder(&recorder);
    let (cluster, [client, leaver]) = start(1).await;

    // Nobody asks this one whether it is held.
    let expired = client.mutex("expired").lease(secs(1)).no_renewal().lock().await.unwrap();
    let longest = client.mutex("longest_hold").hold_at_most(secs(1)).lock().await.unwrap();
    let broken = client.mutex("broken").lock().await.unwrap();
    let shutdown = leaver.mutex("shutdown").lock().await.unwrap();
    client.admin().break_lock("broken", false).await.unwrap();
    leaver.shutdown().await;
    assert_eq!(soon(broken.lost()).await, Loss::Broken);
    assert_eq!(soon(longest.lost()).await, Loss::LongestHold);

    // The watchdog reports this one, while the guard is still kept.
    let unrenewed = client.mutex("not_renewed").lease(secs(4)).lock().await.unwrap();
    cluster.kill(0).await;
    eventually(async || logs.count(&["lock lost", "reason=\"not_renewed\""]) == 1).await;
    assert!(read(&recorder, &["renewals_total", "failed"]) >= 1.0);

    for guard in [expired, longest, broken, shutdown, unrenewed] {
        let (reason, token) = (guard.fence_name().to_owned(), format!("token={}", guard.token()));
        drop(guard);
        let line = ["WARN", "lock lost", &token, &format!("reason=\"{reason}\"")];
        assert_eq!(logs.count(&line), 1, "{line:?} in {}", logs.text());
        assert_eq!(read(&recorder, &["losses_total", &reason]), 1.0, "{reason}");
    }
    assert_eq!(read(&recorder, &["losses_total", "refounded"]), 0.0);
}

#[tokio::test]
async fn a_blocked_runtime_shows_as_a_late_watchdog() {
    let (logs, recorder) = (Logs::capture(), recorder());
    let _recording = metrics::set_default_local_recorder(&recorder);
    let (_cluster, [client]) = start(1).await;
    let _guard = client.mutex("a").lease(secs(6)).lock().await.unwrap();
    std::thread::sleep(ms(2700));
    eventually(async || read(&recorder, &["renewals_total", "renewed"]) >= 1.0).await;
    assert!(read(&recorder, &["watchdog_late_total"]) >= 1.0);
    assert!(read(&recorder, &["watchdog_delay_seconds_sum"]) >= 0.6);
    assert!(logs.count(&["a renewal is late", "name=\"a\""]) >= 1);
}

#[tokio::test]
async fn the_gauges_follow_the_nodes_until_shutdown() {
    let recorder = recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let (cluster, []) = start(3).await;
    let client = ready_client(cluster.config()).await;
    let of = |node, words: &[&str]| {
        read(&recorder, &[&[&*format!("\"{}\"", cluster.address(node))], words].concat())
    };
    eventually(async || read(&recorder, &["redfence_seats_ready"]) == 3.0).await;
    assert!(of(0, &["latency_seconds"]) > 0.0 && of(0, &["clock_offset_seconds"]).is_finite());

    command::<()>(&cluster, 1, &["CONFIG", "SET", "maxmemory", "1"]).await;
    cluster.kill(0).await;
    client.mutex("a").try_lock().await.unwrap_err();
    eventually(async || of(0, &["node_state", "\"down\""]) == 1.0).await;
    assert_eq!((of(0, &["node_state"]), of(1, &["node_state", "\"ready\""])), (1.0, 1.0));
    assert!(of(0, &["latency_seconds"]).is_nan());
    assert!(of(1, &["node_errors_total"]) >= 1.0);
    assert_eq!(of(2, &["node_errors_total"]), 0.0);

    client.shutdown().await;
    eventually(async || read(&recorder, &["redfence_seats_ready"]).is_nan()).await;
}

#[tokio::test]
async fn the_manual_and_the_alerts_name_the_metrics_that_exist() {
    let recorder = recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let (_cluster, [client]) = start(1).await;
    let guard = client.mutex("a").lease(secs(3)).lock().await.unwrap();
    eventually(async || read(&recorder, &["watchdog_delay_seconds_count"]) >= 1.0).await;
    drop(guard);
    eventually(async || read(&recorder, &["latency_seconds"]) > 0.0).await;

    let names = |text: &str| -> std::collections::BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        let names = words.filter(|word| word.starts_with("redfence_"));
        let stem = |name: &str| {
            ["_bucket", "_sum", "_count"]
                .iter()
                .fold(name.to_owned(), |name, end| name.replace(end, ""))
        };
        names.map(stem).collect()
    };
    let exported = names(&recorder.handle().render());
    assert_eq!(names(include_str!("../../docs/monitoring.md")), exported);
    assert!(names(include_str!("../../config/alerts.yaml")).is_subset(&exported));
}
