use std::{ffi::OsString, fs};

use super::*;

const SECRET: &str = "hunter2";

fn lookup(variables: &[(&str, &str)]) -> impl Fn(&str) -> Option<OsString> {
    move |name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into())
}

fn load(file: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Result<Config> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("redfence.yaml");
    fs::write(&path, file).unwrap();
    Config::load_with(Some(&path), &lookup(variables))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, words: &[&str]) {
    let Err(Error::Config(message)) = result else { panic!("not refused: {result:?}") };
    assert!(!message.contains(SECRET), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} not in: {message}");
}

fn addresses(config: &Config) -> Vec<&str> {
    config.nodes.iter().map(Endpoint::address).collect()
}

fn login(endpoint: &Endpoint) -> String {
    endpoint
        .login()
        .unwrap()
        .map(|(user, password)| format!("{user}:{password}"))
        .unwrap_or_default()
}

#[test]
fn addresses_are_canonical_and_parse_back() {
    for (url, address) in [
        (" Cache.Example ", "cache.example:6379"),
        ("redis://u:p@10.0.0.1:7001/0", "10.0.0.1:7001"),
        ("valkey://a:1/3", "a:1/3"),
        ("rediss://:p@a/2", "rediss://a:6379/2"),
        ("[0:0::1]:7001", "[::1]:7001"),
    ] {
        assert_eq!(addresses(&Config::new([url]).unwrap()), [address]);
        assert_eq!(addresses(&Config::new([address]).unwrap()), [address]);
    }
}

#[test]
fn a_bad_url_is_refused_without_being_repeated() {
    for url in [
        "",
        "7001",
        "a:0",
        "a:65536",
        "::1",
        "a b:1",
        "http://:hunter2@a",
        "hunter2@a:1",
        "redis://:hunter2",
        "redis://u:1/hunter2@a",
        "redis://u:1#hunter2@a",
        "redis://a?password=hunter2",
        "unix:///run/hunter2",
    ] {
        assert_refused(Config::new(["ok:1", url]), &["node 2", "host:port"]);
    }
}

#[test]
fn one_to_nine_distinct_servers_are_needed() {
    let nodes = || (1..).map(|port| format!("a:{port}"));
    assert_eq!(Config::new(nodes().take(9)).unwrap().nodes.len(), 9);
    assert_refused(Config::new(nodes().take(0)), &["no nodes"]);
    assert_refused(Config::new(nodes()), &["limit is 9"]);
    assert_refused(Config::new(["a", "rediss://A:6379/1"]), &["twice"]);
}

#[test]
fn the_builder_beats_the_file_which_beats_the_environment() {
    let variables = [
        ("REDFENCE_NODES", "env:1"),
        ("REDFENCE_NAMESPACE", "env"),
        ("REDFENCE_TIMEOUT", "3s"),
        ("REDFENCE_PLAIN_KEYS", "true"),
    ];
    let config = load("nodes: [file:1]\nnamespace: file\ntimeout: 2s", &variables).unwrap();
    let config = config.namespace("builder");
    assert_eq!(addresses(&config), ["file:1"]);
    assert_eq!((&*config.namespace, config.timeout), ("builder", Duration::from_secs(2)));
    assert_eq!((config.plain_keys, config.drift_factor), (true, 0.01));
    assert_eq!(addresses(&load("# nothing\n", &variables).unwrap()), ["env:1"]);
}

#[test]
fn a_file_is_read_as_editors_save_it() {
    let text = "\u{feff}# café\r\nnodes:\r\n  - a:1 # first\r\n  - \"[::1]:2\"\r\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for bytes in [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(addresses(&load(bytes, &[]).unwrap()), ["a:1", "[::1]:2"]);
    }
}

#[test]
fn a_mistake_in_a_file_is_named_by_key_and_line() {
    for (text, words) in [
        ("node: [a]", ["`node`", "line 1"]),
        ("nodes: [a]\ntimeuot: 1s", ["`timeuot`", "line 2"]),
        ("nodes: [a]\n\ntimeout: 500", ["timeout: use a duration with a unit", "line 3"]),
        ("nodes: [a]\ndrift_factor: .nan", ["drift_factor", "line 2"]),
        ("nodes: [a]\nnamespace: a b", ["namespace", "line 2"]),
        ("nodes:\n- a\n- redis://:hunter2@b:x", ["nodes[1]", "line 3"]),
        ("nodes:\n- url: a\n  pasword: hunter2", ["`pasword`", "line 3"]),
        ("nodes: [a]\ntls:\n  ca: x", ["`ca`", "line 3"]),
        ("\nnodes: redis://:hunter2@a", ["nodes", "line 2"]),
        ("nodes:\n- {url: a, password:hunter2}", ["unknown key", "line 2"]),
        ("redis://:hunter2@a", ["`nodes:`", "line 1"]),
        ("nodes:\n- url:\u{a0}redis://a", ["no-break space", "line 2"]),
    ] {
        assert_refused(load(text, &[]), &words);
    }
}

#[test]
fn an_oversized_or_missing_file_is_refused() {
    assert_refused(load("#".repeat(16 * 1024 + 1), &[]), &["16 KiB"]);
    assert_refused(Config::from_file("no/such.yaml"), &["cannot read", "such.yaml"]);
}

#[test]
fn a_bad_variable_is_named() {
    for variable in [
        ("REDFENCE_TIMEOUT", "5"),
        ("REDFENCE_PLAIN_KEYS", "maybe"),
        ("REDFENCE_NODES", "redis://u:1,hunter2@a"),
    ] {
        assert_refused(load("nodes: [a]", &[variable]), &[variable.0]);
    }
}

#[test]
fn what_the_builder_sets_is_validated() {
    let config = || Config::new(["a"]).unwrap();
    config().validate().unwrap();
    assert_refused(config().namespace("").validate(), &["namespace"]);
    assert_refused(config().timeout(Duration::ZERO).validate(), &["timeout"]);
    assert_refused(config().drift_factor(-0.1).validate(), &["drift_factor"]);
    assert_refused(config().username("app").validate(), &["no password"]);
    assert_refused(config().password_file("no/such").validate(), &["cannot read"]);
    assert_refused(config().tls_ca_file("ca.pem").validate(), &["rediss://"]);
}

#[test]
fn a_nodes_own_credentials_beat_the_defaults() {
    let file = "username: app\nnodes:\n- a\n- redis://bob:p%40ss@b\n\
                - {url: c, password_env: C}\n- {url: d, password: 007}";
    let config = load(file, &[("REDFENCE_PASSWORD", "all"), ("C", "sea")]).unwrap();
    let logins: Vec<_> = config.nodes.iter().map(login).collect();
    assert_eq!(logins, ["app:all", "bob:p@ss", "app:sea", "app:007"]);
    assert_refused(load(file, &[]), &["c:6379", "password_env"]);
    assert_refused(load("password: a\npassword_file: b", &[]), &["only one"]);
}

#[test]
fn a_password_file_lies_beside_the_configuration_and_is_read_each_time() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("redfence.yaml");
    fs::write(&path, "nodes: [a]\npassword_file: secret").unwrap();
    let node = &Config::from_file(path).unwrap().nodes[0];
    for password in ["first", "second"] {
        fs::write(directory.path().join("secret"), format!("{password}\r\n")).unwrap();
        assert_eq!(login(node), format!("default:{password}"));
        assert_eq!(node.scrub(&format!("no {password}!")), "no <hidden>!");
    }
}

#[test]
fn debug_output_and_scrubbed_text_show_no_password() {
    let config = Config::new(["redis://:hunter2@a", "b"]).unwrap().password("hunter2\"");
    assert!(!format!("{config:?}").contains(SECRET));
    assert_eq!(config.nodes[1].scrub(r#"hunter2" or hunter2\""#), "<hidden> or <hidden>");
}

#[test]
fn a_learnt_address_gets_the_fitting_credentials() {
    let learnt = |config: &Config, url| login(&config.endpoint(url).unwrap());
    let differing = Config::new(["redis://:one@a", "redis://:two@b"]).unwrap();
    assert_eq!(learnt(&differing, "b:6379"), "default:two");
    assert_eq!(learnt(&differing, "redis://:own@b"), "default:own");
    assert_eq!(learnt(&differing, "c"), "");
    let sharing = Config::new(["redis://app:one@a", "redis://app:one@b"]).unwrap();
    assert_eq!(learnt(&sharing, "c"), "app:one");
    assert_eq!(learnt(&sharing.password("all"), "c"), "app:all");
}

#[test]
fn a_learnt_address_never_weakens_tls() {
    let secure = Config::new(["rediss://a:1"]).unwrap();
    assert_eq!(secure.endpoint("a:1").unwrap().address(), "rediss://a:1");
    assert_eq!(secure.endpoint("redis://b:1").unwrap().address(), "rediss://b:1");
    assert!(Config::new(["a:1"]).unwrap().endpoint("rediss://a:1").unwrap().uses_tls());
}

#[test]
fn a_child_inherits_no_password() {
    let variables = [("REDFENCE_NODES", "redis://u:hunter2@a:1, b:2"), ("MINE", SECRET)];
    let config = load("password_env: MINE", &variables).unwrap();
    let mut command = Command::new("true");
    environment::scrub(&mut command, &config.password_variables, &lookup(&variables));
    let changes: Vec<_> = command
        .get_envs()
        .map(|(name, value)| (name.to_str().unwrap(), value.and_then(|value| value.to_str())))
        .collect();
    let nodes = ("REDFENCE_NODES", Some("a:1,b:2"));
    assert_eq!(changes, [("MINE", None), nodes, ("REDFENCE_PASSWORD", None)]);
}

#[test]
fn the_shipped_file_is_valid() {
    let config = load(include_str!("../../config/redfence.yaml"), &[]).unwrap();
    config.validate().unwrap();
    assert_eq!(config.nodes.len(), 5);
}
