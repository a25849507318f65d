#[path = "../../../tests/support/pki.rs"]
mod pki;

use std::{fs, time::Duration};

use pki::Pki;

use super::*;
use crate::{
    Config,
    testing::{Builder, LocalCluster},
};

fn one_node() -> Builder {
    LocalCluster::builder().nodes(1).uninitialised()
}

/// How the node describes a connection made with this configuration.
async fn client_info(config: &Config) -> RedisResult<String> {
    config.validate().unwrap();
    let timeout = Some(Duration::from_secs(30));
    let options =
        AsyncConnectionConfig::new().set_connection_timeout(timeout).set_response_timeout(timeout);
    let mut connection = dial(&config.nodes[0], options).await?;
    redis::cmd("CLIENT").arg("INFO").query_async(&mut connection).await
}

impl Pki {
    async fn serve(&self, auth_clients: &str) -> LocalCluster {
        one_node().server_args(self.server_args(auth_clients)).start().await.unwrap()
    }

    fn trusting(&self, host: &str, node: &LocalCluster) -> Config {
        let url = format!("rediss://{host}:{}", node.port(0));
        Config::new([url]).unwrap().tls_ca_file(self.path("ca"))
    }
}

#[tokio::test]
async fn tls_checks_the_authority_and_the_host_name() {
    let pki = Pki::new();
    let node = pki.serve("no").await;
    client_info(&pki.trusting("127.0.0.1", &node)).await.unwrap();
    for wrong in [Pki::new().trusting("127.0.0.1", &node), pki.trusting("localhost", &node)] {
        let error = client_info(&wrong).await.unwrap_err().to_string();
        assert!(error.contains("certificate"), "{error}");
    }
}

#[tokio::test]
async fn mutual_tls_needs_the_client_certificate() {
    let pki = Pki::new();
    let node = pki.serve("yes").await;
    let anonymous = pki.trusting("127.0.0.1", &node);
    client_info(&anonymous).await.unwrap_err();
    client_info(&anonymous.tls_identity(pki.path("cert"), pki.path("key"))).await.unwrap();
}

#[test]
fn a_file_without_the_right_pem_is_named() {
    let pki = Pki::new();
    let config = Config::new(["rediss://a"]).unwrap();
    let error = config.tls_identity(pki.path("cert"), pki.path("ca")).validate().unwrap_err();
    assert!(error.to_string().contains("ca\" holds no unencrypted key"), "{error}");
}

#[tokio::test]
async fn an_acl_user_logs_in_with_a_rotated_password_file() {
    let user = ["--user", "app", "on", ">new", "+@all"];
    let node = one_node().password("other").server_args(user).start().await.unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let config = Config::new([format!("{}/3", node.address(0))]).unwrap();
    let config = config.username("app").password_file(file.path());

    fs::write(&file, "old\n").unwrap();
    let error = client_info(&config).await.unwrap_err();
    assert_eq!(error.code(), Some("WRONGPASS"), "{error:?}");
    fs::write(&file, "new\n").unwrap();
    let info = client_info(&config).await.unwrap();
    assert!(info.contains(" user=app") && info.contains(" db=3"), "{info}");
}

#[tokio::test]
async fn a_server_without_hello_does_not_get_the_password_into_an_error() {
    let node = one_node().server_args(["--rename-command", "HELLO", ""]).start().await.unwrap();
    let error = client_info(&node.config().password("hunter2".repeat(40))).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RESP3NotSupported);
    assert!(!format!("{error} {error:?}").contains("hunter2"));
}
