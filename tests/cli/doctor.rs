//! `redfence doctor`. The library's tests cause each finding.

use redfence::testing::LocalCluster;

use crate::harness::{Launch, Site};

#[tokio::test]
async fn doctor_says_what_is_wrong_and_fails_only_without_a_quorum() {
    let site = Site::start(3).await;
    let doctor = async |args| site.redfence(args).finish().await;
    let report = doctor("doctor").await.exits(0).stdout;
    assert!(report.starts_with("3 of 3 seats work: locking can take 1 more failure\n"), "{report}");
    assert!(report.contains("warning (shared_host)") && report.contains("noeviction"), "{report}");

    site.kill([0]).await;
    let report = doctor("doctor --json").await.exits(0).json();
    assert_eq!(report["spare_failures"], 0);
    assert_eq!(report["nodes"][0]["state"], "down");
    let mut findings = report["findings"].as_array().unwrap().iter();
    let dead = findings.find(|finding| finding["check"] == "reachability").unwrap();
    assert_eq!(dead["node"], site.cluster.address(0));
    assert_eq!(dead["severity"], "warning");

    site.kill([1]).await;
    let report = doctor("doctor").await.exits(69).stdout;
    assert!(report.contains("critical (quorum): 1 of 3 seats work"), "{report}");
}

#[tokio::test]
async fn doctor_reports_before_it_fails_for_blank_nodes_or_bad_credentials() {
    let blank = LocalCluster::builder().nodes(1).uninitialised().password("right");
    let site = Site::with(blank).await;
    let report = site.redfence("doctor --json").finish().await.exits(78).json();
    assert_eq!(report["findings"][0]["check"], "initialised");

    let wrong = format!("redis://:hunter2@{}", site.cluster.address(0));
    let ended = site.redfence("doctor").env("REDFENCE_NODES", wrong).finish().await.exits(77);
    assert!(ended.stdout.contains("(permissions)"), "{ended:?}");
    assert!(!format!("{ended:?}").contains("hunter2"));
}
