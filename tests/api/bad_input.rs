//! Each mistake gets an error of its own, without waiting, and leaves nothing on the nodes.

use std::{env, process::Command, time::Duration};

use redfence::{Client, Config, Error, Lock, Owner, limits, testing::LocalCluster};

use crate::support::*;

#[test]
fn no_nodes_and_bad_urls_are_refused() {
    let why = |nodes: &[&str]| match Config::new(nodes) {
        Err(Error::Config(why)) => why,
        other => panic!("{nodes:?} gave {other:?}"),
    };
    assert!(why(&[]).contains("no nodes"), "{}", why(&[]));
    assert!(why(&["http://127.0.0.1:1"]).contains("unknown scheme"));
    assert!(why(&["127.0.0.1:port"]).contains("invalid port"));
}

#[tokio::test]
async fn bad_arguments_are_refused_before_any_node_is_asked() {
    let (cluster, [client]) = start(1).await;
    // `lock()` would wait for this node for ever.
    cluster.freeze(0).await;
    let long = "é".repeat(limits::NAME_BYTES / 2) + "x";
    let many = |count: usize| (0..count).map(|n| n.to_string());
    let mut cases: Vec<(Lock, &str)> = vec![
        (client.mutex("a").lease(Duration::ZERO), "a lease of 0s is too short"),
        (client.mutex("a").lease(ms(9)), "at least 10ms"),
        (client.mutex("a").hold_at_most(Duration::ZERO), "a longest hold of 0s"),
        (client.semaphore("a", 0), "permits is 0"),
        (client.semaphore("a", limits::PERMITS + 1), "from 1 to 1024"),
        (client.semaphore("a", 65_537), "permits is 65537"),
        (client.striped("a").stripes(0).get("key"), "stripes is 0"),
        (client.striped("a").stripes(limits::STRIPES + 1).get("key"), "from 1 to 65535"),
        (client.multi(many(0)), "multi-lock is 0"),
        (client.multi(many(usize::MAX)), "from 1 to 256"),
    ];
    for (name, why) in [("", "name is empty"), (long.as_str(), "4097 bytes, and the limit is 4096")]
    {
        let locks = [
            client.mutex(name),
            client.fair_mutex(name),
            client.rw_lock(name).read(),
            client.reentrant(name, &Owner::new()),
            client.semaphore(name, 2),
            client.multi(["a", name]),
            client.striped(name).get("key"),
        ];
        cases.extend(locks.map(|lock| (lock, why)));
        assert_invalid(soon(client.election(name).campaign("me")).await, why);
        assert_invalid(soon(client.election(name).leader()).await, why);
        assert_invalid(soon(client.admin().break_lock(name, false)).await, why);
    }
    for (lock, why) in cases {
        assert_invalid(soon(lock.lock()).await, why);
    }
    let value = "v".repeat(limits::VALUE_BYTES + 1);
    assert_invalid(soon(client.election("a").campaign(&value)).await, "the limit is 255");

    cluster.thaw(0).await;
    assert_eq!(names_on(&cluster, 0).await, [""; 0]);
}

/// Runs the tests of the limits again, with 64 MiB for the heap and the stacks.
#[test]
fn what_is_past_a_limit_is_refused_under_a_cap_on_memory() {
    for test in [
        "bad_input::bad_arguments_are_refused_before_any_node_is_asked",
        "bad_input::a_lease_or_shortest_hold_may_reach_max_lease_but_not_pass_it",
        "waiting::a_full_queue_is_refused_and_its_holder_is_not_disturbed",
    ] {
        let mut capped = Command::new("sh");
        capped.args(["-c", r#"ulimit -d 65536 && exec "$0" --exact "$1""#]);
        let ended = capped.arg(env::current_exe().unwrap()).arg(test).output().unwrap();
        assert!(String::from_utf8_lossy(&ended.stdout).contains("ok. 1 passed"), "{ended:?}");
    }
}

#[track_caller]
fn assert_invalid<T: std::fmt::Debug>(result: redfence::Result<T>, expected: &str) {
    let fits = matches!(&result, Err(Error::Invalid(why)) if why.contains(expected));
    assert!(fits, "expected {expected:?}, got {result:?}");
}

#[tokio::test]
async fn a_lease_or_shortest_hold_may_reach_max_lease_but_not_pass_it() {
    let cluster = LocalCluster::builder().nodes(1).max_lease(secs(20)).start().await.unwrap();
    let lock = connect(cluster.config()).await.mutex("a");
    for span in [secs(20) + ms(1), Duration::MAX] {
        for lock in [lock.clone().lease(span), lock.clone().hold_at_least(span)] {
            let error = soon(lock.lock()).await.unwrap_err();
            assert!(matches!(error, Error::LeaseTooLong { asked, .. } if asked == span), "{error}");
            assert!(error.to_string().contains("max_lease of 20s"), "{error}");
        }
    }
    assert_eq!(names_on(&cluster, 0).await, [""; 0]);

    assert_eq!(lock.lock().await.unwrap().lease(), secs(20), "the default yields to max_lease");
    let longest = lock.lease(secs(20)).hold_at_least(secs(20)).hold_at_most(Duration::MAX);
    assert_eq!(longest.try_lock_for(Duration::MAX).await.unwrap().lease(), secs(20));
}

#[tokio::test]
async fn a_cluster_that_is_not_initialised_says_so_and_stays_blank() {
    let cluster = LocalCluster::builder().nodes(3).uninitialised().start().await.unwrap();
    let error = Client::connect(cluster.config().timeout(PATIENCE)).await.unwrap_err();
    assert!(matches!(error, Error::NotInitialised), "{error}");
    assert!(error.to_string().contains("redfence init"));
    for node in 0..3 {
        assert_eq!(command::<u32>(&cluster, node, &["DBSIZE"]).await, 0);
    }
}

#[tokio::test]
async fn any_text_is_a_name_of_its_own() {
    let (cluster, [client, other]) = start(1).await;
    let longest = "🔒".repeat(limits::NAME_BYTES / 4);
    let names = [
        "gate",
        "tokens",
        ":gate",
        "~",
        " ",
        "a",
        "A",
        "a\0",
        "a\r\nb",
        "*",
        "%s",
        "']] error() --",
        "é",
        "e\u{301}",
        &longest,
    ];
    let mut guards = Vec::new();
    for name in names {
        guards.push(client.mutex(name).try_lock().await.unwrap());
        assert!(!is_free(&other.mutex(name)).await, "{name:?}");
    }
    let listed: Vec<_> = locks(&other.admin(), "*").await.into_iter().map(|l| l.name).collect();
    let mut sorted = names;
    sorted.sort_unstable();
    assert_eq!(listed, sorted);
    drop(guards);
    until_stored(&cluster, [0], &[]).await;
}
