//! Opening a connection.

use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo,
    ProtocolVersion, RedisConnectionInfo, RedisError, RedisResult, aio::MultiplexedConnection,
    io::tcp::TcpSettings,
};

use crate::config::Endpoint;

/// Connects with RESP3. The name is resolved and the files are read anew on each call, so that a
/// moved node, a new password and a new certificate need no restart.
pub(crate) async fn dial(
    endpoint: &Endpoint,
    options: AsyncConnectionConfig,
) -> RedisResult<MultiplexedConnection> {
    #[cfg(test)]
    if crate::simulation::is_running() {
        return crate::simulation::dial(endpoint, options).await;
    }
    let owned = endpoint.clone();
    let client = tokio::task::spawn_blocking(move || client(&owned));
    let client = client.await.map_err(std::io::Error::from)??;
    client.get_multiplexed_async_connection_with_config(&options).await.map_err(|error| {
        // This reply quotes the arguments of HELLO, cut short where scrubbing cannot match them.
        if error.detail().is_some_and(|detail| detail.starts_with("unknown command")) {
            return (ErrorKind::RESP3NotSupported, "it has no HELLO: use Redis 6.2 or later")
                .into();
        }
        error
    })
}

fn client(endpoint: &Endpoint) -> RedisResult<Client> {
    if endpoint.uses_tls() {
        return tls_client(endpoint);
    }
    Client::open(info(endpoint, ConnectionAddr::Tcp(endpoint.host(), endpoint.port()))?)
}

fn info(endpoint: &Endpoint, address: ConnectionAddr) -> RedisResult<ConnectionInfo> {
    let mut redis = RedisConnectionInfo::default()
        .set_protocol(ProtocolVersion::RESP3)
        .set_db(endpoint.db().into())
        .set_skip_set_lib_name();
    if let Some((username, password)) = endpoint.login().map_err(unusable)? {
        redis = redis.set_username(username).set_password(password);
    }
    let tcp = TcpSettings::default().set_nodelay(true);
    Ok(address.into_connection_info()?.set_redis_settings(redis).set_tcp_settings(tcp))
}

#[cfg(feature = "tls")]
fn tls_client(endpoint: &Endpoint) -> RedisResult<Client> {
    // This fails, and changes nothing, if the application has installed a provider.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let files = endpoint.certificates().map_err(unusable)?;
    let certificates = redis::TlsCertificates {
        root_cert: files.authorities,
        client_tls: files
            .identity
            .map(|(client_cert, client_key)| redis::ClientTlsConfig { client_cert, client_key }),
    };
    let (host, port) = (endpoint.host(), endpoint.port());
    let address = ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None };
    Client::build_with_tls(info(endpoint, address)?, certificates)
}

#[cfg(not(feature = "tls"))]
fn tls_client(_: &Endpoint) -> RedisResult<Client> {
    Err(unusable("redfence was built without its `tls` feature".into()))
}

fn unusable(why: String) -> RedisError {
    (ErrorKind::InvalidClientConfig, "bad configuration", why).into()
}

#[cfg(all(test, feature = "testing", feature = "tls", unix))]
mod tests;
