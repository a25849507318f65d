//! TLS, ACLs and passwords.

use std::{fs, pin::pin};

use futures::StreamExt;
use redfence::{
    Admin, Client, Config, Error, Event, Failure, Init, Loss, NodeState, Result, Severity,
    testing::{Builder, LocalCluster},
};
use tempfile::TempDir;

use crate::{
    logs::Logs,
    pki::Pki,
    support::{HASH, command, connect, ready_client, secs, soon, until_queued},
};

const MANUAL: &str = include_str!("../../docs/security.md");

fn blank(nodes: usize) -> Builder {
    LocalCluster::builder().nodes(nodes).uninitialised()
}

async fn admin(config: &Config) -> Admin {
    Admin::connect(config.clone().timeout(secs(10))).await.unwrap()
}

async fn init(config: &Config) -> Result<()> {
    soon(admin(config).await.init(Init { new: true, max_lease: None })).await.map(drop)
}

async fn lock_once(config: &Config) -> Result<()> {
    let client = Client::connect(config.clone().timeout(secs(10))).await?;
    client.mutex("a").try_lock().await?.release().await
}

/// One client waits for another, and gets the lock that a restarted node has been given a copy of.
async fn lock_wait_and_heal(config: &Config, restart: impl Future<Output = ()>) {
    let (first, second) = (ready_client(config.clone()).await, ready_client(config.clone()).await);
    let guard = first.mutex("order").lock().await.unwrap();
    let waiter = tokio::spawn(async move { second.mutex("order").lock().await.unwrap().token() });
    until_queued(&first, "order", 1).await;
    restart.await;
    soon(first.admin().ready()).await.unwrap();

    let token = guard.token();
    guard.release().await.unwrap();
    assert!(soon(waiter).await.unwrap() > token);
}

fn over_tls(cluster: &LocalCluster, nodes: &[usize], pki: &Pki) -> Config {
    let urls = nodes.iter().map(|&node| format!("rediss://{}", cluster.address(node)));
    Config::new(urls).unwrap().tls_ca_file(pki.path("ca"))
}

#[tokio::test]
async fn tls_works_with_a_private_authority_and_with_no_other() {
    let pki = Pki::new();
    let cluster = blank(3).server_args(pki.server_args("no")).start().await.unwrap();
    let config = over_tls(&cluster, &[0, 1, 2], &pki);
    init(&config).await.unwrap();
    lock_wait_and_heal(&config, cluster.restart(0)).await;

    let error = lock_once(&over_tls(&cluster, &[0, 1, 2], &Pki::new())).await.unwrap_err();
    assert!(error.to_string().contains("invalid peer certificate"), "{error}");
}

#[tokio::test]
async fn mutual_tls_admits_only_clients_of_the_same_authority() {
    let (pki, other) = (Pki::new(), Pki::new());
    let cluster = blank(3).server_args(pki.server_args("yes")).start().await.unwrap();
    let anonymous = over_tls(&cluster, &[0, 1, 2], &pki);
    let signed = |by: &Pki, config: Config| config.tls_identity(by.path("cert"), by.path("key"));
    init(&signed(&pki, anonymous.clone())).await.unwrap();
    // The third node is known only from the roster.
    lock_wait_and_heal(&signed(&pki, over_tls(&cluster, &[0, 1], &pki)), cluster.restart(2)).await;

    let mixed_up = anonymous.clone().tls_identity(pki.path("cert"), other.path("key"));
    let result = lock_once(&mixed_up).await;
    assert!(matches!(&result, Err(Error::Config(why)) if why.contains("not belong")), "{result:?}");

    for stranger in [anonymous.clone(), signed(&other, anonymous)] {
        let result = lock_once(&stranger).await;
        assert!(matches!(result, Err(Error::NoQuorum { .. })), "{result:?}");
    }
}

#[tokio::test]
async fn an_address_from_the_roster_is_never_dialled_without_tls() {
    let pki = Pki::new();
    let secure = blank(2).server_args(pki.server_args("no")).start().await.unwrap();
    let plain = blank(1).start().await.unwrap();
    let urls = [0, 1].map(|node| format!("rediss://{}", secure.address(node)));
    let mixed = Config::new(urls.into_iter().chain(plain.urls())).unwrap();
    init(&mixed.tls_ca_file(pki.path("ca"))).await.unwrap();
    let logins = async || {
        let stats: redis::InfoDict = command(&plain, 0, &["INFO", "commandstats"]).await;
        let hello: String = stats.get("cmdstat_hello").unwrap();
        hello.split(['=', ',']).nth(1).unwrap().parse::<u64>().unwrap()
    };
    let before = logins().await;

    // A server without TLS may leave the handshake unanswered, so the timeout is waited out.
    let client = Client::connect(over_tls(&secure, &[0, 1], &pki).timeout(secs(2))).await.unwrap();
    soon(client.mutex("a").lock()).await.unwrap().release().await.unwrap();
    let status = soon(client.admin().status()).await.unwrap();
    let third = &status.nodes[2];
    assert_eq!(third.address, format!("rediss://{}", plain.address(0)));
    assert_eq!(third.state, NodeState::Down);
    assert_eq!(logins().await, before + 1, "only the count itself may log in");
}

/// The rules of the manual's smallest ACL.
fn smallest_acl() -> Vec<&'static str> {
    let lines = MANUAL.lines().filter_map(|line| line.strip_prefix("ACL SETUSER redfence "));
    lines.flat_map(str::split_whitespace).collect()
}

/// The rules that the manual adds for a use.
fn added_for(usage: &str) -> Vec<String> {
    let row = MANUAL.lines().find_map(|line| line.strip_prefix(&format!("| {usage} | `")));
    let rules = row.unwrap().split('`').next().unwrap().replace('\\', "");
    rules.split(' ').map(str::to_owned).collect()
}

async fn grant(cluster: &LocalCluster, node: usize, rules: &[impl AsRef<str>]) {
    let rules = rules.iter().map(AsRef::as_ref);
    let words: Vec<_> = ["ACL", "SETUSER", "redfence"].into_iter().chain(rules).collect();
    command::<()>(cluster, node, &words).await;
}

async fn with_smallest_acl(nodes: usize) -> (LocalCluster, Config) {
    let cluster = blank(nodes).password("the operator's").start().await.unwrap();
    for node in 0..nodes {
        grant(&cluster, node, &smallest_acl()).await;
    }
    let config = Config::new((0..nodes).map(|node| cluster.address(node))).unwrap();
    (cluster, config.username("redfence").password("PASSWORD"))
}

#[tokio::test]
async fn the_smallest_acl_is_enough_to_lock_wait_heal_and_administer() {
    let (cluster, config) = with_smallest_acl(3).await;
    init(&config).await.unwrap();
    lock_wait_and_heal(&config, async {
        cluster.restart(0).await;
        grant(&cluster, 0, &smallest_acl()).await;
    })
    .await;

    let client = ready_client(config).await;
    let admin = client.admin();
    let mut events = pin!(admin.watch("stuck").await.unwrap());
    let guard = client.mutex("stuck").lock().await.unwrap();
    assert!(matches!(soon(events.next()).await, Some(Event::Acquired(_))));
    let spare = cluster.add_node().await;
    grant(&cluster, spare, &smallest_acl()).await;
    soon(admin.replace_node(&cluster.address(0), &cluster.address(spare))).await.unwrap();
    admin.break_lock("stuck", true).await.unwrap();
    assert_eq!(soon(guard.lost()).await, Loss::Broken);

    // Not even a refusal that the client puts up with.
    for node in [1, 2, spare] {
        let refusals: Vec<redis::Value> = command(&cluster, node, &["ACL", "LOG"]).await;
        assert_eq!(refusals, []);
    }
}

#[tokio::test]
async fn the_smallest_acl_has_no_command_to_spare() {
    let commands = smallest_acl().into_iter().filter(|rule| rule.starts_with('+'));
    let trials = commands.map(async |left_out| {
        let (cluster, config) = with_smallest_acl(1).await;
        let rules: Vec<_> = smallest_acl().into_iter().filter(|&rule| rule != left_out).collect();
        grant(&cluster, 0, &rules).await;
        match init(&config).await {
            Ok(()) => {
                let findings = admin(&config).await.doctor().await.unwrap().findings;
                let is_missed =
                    findings.iter().any(|f| ["permissions", "channels"].contains(&f.check));
                assert!(is_missed && ["+hscan", "+subscribe", "+publish"].contains(&left_out));
            }
            Err(Error::Auth { .. }) => {}
            Err(Error::Node(node)) if matches!(node.failure, Failure::Denied(_)) => {}
            Err(error) => panic!("without {left_out}: {error:?}"),
        }
    });
    futures::future::join_all(trials).await;
}

#[tokio::test]
async fn the_manual_says_what_doctor_plain_keys_and_databases_need() {
    let (cluster, config) = with_smallest_acl(1).await;
    init(&config).await.unwrap();
    let hindered = async || {
        let findings = admin(&config).await.doctor().await.unwrap().findings.into_iter();
        let is_hindered = |f: &redfence::Finding| {
            f.severity == Severity::Skipped || ["permissions", "channels"].contains(&f.check)
        };
        findings.filter(is_hindered).map(|finding| finding.check).collect::<Vec<_>>()
    };
    assert_eq!(hindered().await, ["slow_commands"]);
    grant(&cluster, 0, &added_for("`doctor`")).await;
    assert_eq!(hindered().await, [""; 0]);

    let mixed = ready_client(config.clone().plain_keys(true)).await;
    let refused = mixed.mutex("PREFIX:1").try_lock().await.unwrap_err();
    assert!(refused.to_string().contains("access denied"), "{refused}");
    grant(&cluster, 0, &added_for("`plain_keys`")).await;
    mixed.mutex("PREFIX:1").try_lock().await.unwrap().release().await.unwrap();
    assert!(!command::<bool>(&cluster, 0, &["EXISTS", "PREFIX:1"]).await);
    assert!(matches!(soon(mixed.mutex("other").lock()).await, Err(Error::Auth { .. })));
    grant(&cluster, 0, &["-set"]).await;
    assert!(matches!(soon(mixed.mutex("PREFIX:1").lock()).await, Err(Error::Auth { .. })));

    let other =
        Config::new([format!("redis://redfence:PASSWORD@{}/1", cluster.address(0))]).unwrap();
    let refused = init(&other).await;
    assert!(matches!(refused, Err(Error::Auth { .. })), "{refused:?}");
    grant(&cluster, 0, &added_for("A database other than 0")).await;
    init(&other).await.unwrap();
}

#[tokio::test]
async fn a_user_can_be_kept_to_one_namespace_and_to_no_channel() {
    let (cluster, config) = with_smallest_acl(1).await;
    grant(&cluster, 0, &["resetkeys", "~redfence:billing", "resetchannels"]).await;
    assert!(matches!(init(&config).await, Err(Error::Auth { .. })));

    let config = config.namespace("billing");
    init(&config).await.unwrap();
    lock_wait_and_heal(&config, async {}).await;
    let admin = admin(&config).await;
    assert!(matches!(admin.watch("*").await.map(drop), Err(Error::Auth { .. })));
    assert!(admin.doctor().await.unwrap().findings.iter().all(|f| f.check != "permissions"));
}

#[tokio::test]
async fn a_command_that_is_denied_later_ends_even_an_endless_wait() {
    for rule in ["-evalsha", "-hset", "-hmget", "resetkeys"] {
        let (cluster, config) = with_smallest_acl(1).await;
        init(&config).await.unwrap();
        let client = ready_client(config).await;
        grant(&cluster, 0, &[rule]).await;
        let result = soon(client.mutex("a").lock()).await;
        let Err(Error::Auth { nodes }) = result else { panic!("with {rule}: {result:?}") };
        assert!(matches!(nodes[0].failure, Failure::Denied(_)), "with {rule}: {nodes:?}");
    }
}

#[tokio::test]
async fn each_node_has_its_own_credentials_and_no_password_gets_out() {
    let logs = Logs::capture();
    let cluster = blank(3).password("hunter-default").start().await.unwrap();
    for node in 1..3 {
        let rules = ["on", &format!(">hunter-{node}"), "~*", "&*", "+@all"];
        grant(&cluster, node, &rules).await;
    }
    let directory = TempDir::new().unwrap();
    let [first, second, third] = [0, 1, 2].map(|node| cluster.address(node));
    let yaml = format!(
        "nodes:
  - redis://:hunter-default@{first}
  - {{ url: '{second}', username: redfence, password: hunter-1 }}
  - {{ url: '{third}', username: redfence, password_file: third }}"
    );
    fs::write(directory.path().join("third"), "hunter-2\n").unwrap();
    fs::write(directory.path().join("redfence.yaml"), yaml).unwrap();
    let config = Config::from_file(directory.path().join("redfence.yaml")).unwrap();
    init(&config).await.unwrap();
    lock_wait_and_heal(&config, cluster.restart(0)).await;

    let client = connect(config.clone()).await;
    let (operator, lock) = (client.admin(), client.mutex("kept"));
    let guard = lock.lock().await.unwrap();
    let (spare, dead) = (cluster.add_node().await, cluster.add_node().await);
    cluster.kill(dead).await;
    // Credentials that belong to one node are not tried on another.
    let anonymous = soon(operator.add_node(&cluster.address(spare))).await.unwrap_err();
    assert!(anonymous.to_string().contains("NOAUTH"), "{anonymous}");
    let wrong = format!("redis://:hunter-wrong@{}", cluster.address(spare));
    let errors = [
        soon(operator.add_node(&wrong)).await,
        soon(operator.add_node(&cluster.url(dead))).await,
        soon(operator.add_node("redis://:hunter-bad@127.0.0.1:port")).await,
        soon(operator.remove_node(&cluster.url(dead))).await,
        lock_once(&Config::new([&wrong]).unwrap()).await,
        lock_once(&Config::new([cluster.url(dead)]).unwrap()).await,
    ];
    soon(operator.add_node(&cluster.url(spare))).await.unwrap();

    let (status, diagnosis) = (operator.status().await, operator.doctor().await);
    let mut shown = format!("{config:?} {client:?} {operator:?} {lock:?} {guard:?}");
    shown += &format!("{status:?} {diagnosis:?} {cluster:?}");
    shown.extend(errors.map(|result| format!("{0} {0:?}", result.unwrap_err())));
    for node in [0, 1, 2, spare] {
        let stored: Vec<Vec<u8>> = command(&cluster, node, &["HVALS", HASH]).await;
        shown += &String::from_utf8_lossy(&stored.concat());
    }
    assert!(logs.count(&["WRONGPASS"]) > 0 && shown.contains("WRONGPASS"));
    for text in [shown, logs.text()] {
        assert!(!text.contains("hunter"), "{text}");
    }
}
