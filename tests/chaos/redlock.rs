//! One story, told with plain Redlock and with redfence. A holder has three nodes of five. One of
//! them restarts empty, and a rival asks.

use std::time::{Duration, Instant};

use redfence::{
    Access, Claim, Error,
    chaos::{
        checker::{self, Rule, Violation},
        history::{Event, GuardId, Kind, Record, Time},
    },
    testing::{LocalCluster, Proxies},
};
use rslock::LockManager;

use crate::support::{connect, eventually, ready_client, secs};

const NAME: &str = "account";
/// Longer than the test, so that no lease ends by itself.
const LEASE: Duration = secs(600);

struct Story {
    began: Instant,
    records: Vec<Record>,
}

impl Story {
    fn new() -> Self {
        Self { began: Instant::now(), records: Vec::new() }
    }

    fn granted(&mut self, client: u32, claim: Claim, validity: Duration) {
        let now = self.began.elapsed();
        let (guard, until) = (GuardId { client, serial: 0 }, (now + validity).into());
        let event = Event::Granted { guard, kind: Kind::Mutex, claim, asked: Time(0), until };
        self.records.push(Record { at: now.into(), event });
    }

    fn violations(self) -> Vec<Violation> {
        checker::check(&self.records.into_iter().collect(), Duration::ZERO)
    }
}

fn reaching_three_nodes(cluster: &LocalCluster) -> Proxies {
    let network = cluster.proxied();
    network.cut_off(3);
    network.cut_off(4);
    network
}

#[tokio::test]
async fn plain_redlock_has_two_holders_after_an_empty_restart() {
    let cluster = LocalCluster::builder().uninitialised().start().await.unwrap();
    let network = reaching_three_nodes(&cluster);
    let mut story = Story::new();
    let mut take = async |client: u32, urls| {
        let manager = LockManager::new(urls);
        let mut taken = None;
        eventually(async || {
            taken = manager.lock(NAME.as_bytes(), LEASE).await.ok();
            taken.is_some()
        })
        .await;
        // Redlock has no tokens. It gets perfect ones here, to be judged on exclusion alone.
        let token = i64::from(client).try_into().unwrap();
        let claim = Claim { names: vec![NAME.into()], token, access: Access::Exclusive };
        story.granted(client, claim, Duration::from_millis(taken.unwrap().validity_time as u64));
    };

    take(1, network.urls()).await;
    cluster.restart(2).await;
    take(2, cluster.urls()).await;

    let [violation] = &story.violations()[..] else { panic!("not exactly one violation") };
    assert_eq!(violation.rule, Rule::Exclusion);
    assert!(violation.detail.starts_with("two holders of \"account\""), "{violation}");
}

#[tokio::test]
async fn redfence_has_one_holder_after_an_empty_restart() {
    let cluster = LocalCluster::builder().max_lease(LEASE).start().await.unwrap();
    let network = reaching_three_nodes(&cluster);
    let mut story = Story::new();

    let holder = connect(network.config()).await;
    let guard = holder.mutex(NAME).lease(LEASE).lock().await.unwrap();
    story.granted(1, guard.claim(), guard.remaining());
    cluster.restart(2).await;
    match ready_client(cluster.config()).await.mutex(NAME).try_lock().await {
        Ok(rival) => story.granted(2, rival.claim(), rival.remaining()),
        Err(error) => assert!(matches!(error, Error::Busy { .. }), "{error}"),
    }

    assert_eq!(story.violations(), []);
}
