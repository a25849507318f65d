//! Each alternative, through its usual client and lock recipe. Every release is awaited.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use redis::{AsyncConnectionConfig, Script, aio::MultiplexedConnection, io::tcp::TcpSettings};
use zookeeper_client as zk;

use crate::load::{Load, Locker, Outcome, work};

/// `SET name value NX PX`, polled every millisecond, and a script that deletes only its own value.
#[derive(Clone)]
struct SetNx {
    connection: MultiplexedConnection,
    unlock: Arc<Script>,
}

pub async fn set_nx(url: &str, load: &Load) -> Outcome<()> {
    let info = url.parse::<redis::ConnectionInfo>()?;
    let client =
        redis::Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
    let patient = AsyncConnectionConfig::new().set_response_timeout(None);
    let connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
    let unlock = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1])";
    work(vec![SetNx { connection, unlock: Arc::new(Script::new(unlock)) }; load.tasks], load).await
}

impl Locker for SetNx {
    type Guard = (String, u64);

    async fn lock(&mut self, name: &str) -> Outcome<Self::Guard> {
        let (value, mut set) = (rand::random(), redis::cmd("SET"));
        set.arg(name).arg(value).arg("NX").arg("PX").arg(30_000);
        while !set.query_async::<bool>(&mut self.connection).await? {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok((name.to_owned(), value))
    }

    async fn unlock(&mut self, (name, value): Self::Guard) -> Outcome<()> {
        Ok(self.unlock.key(name).arg(value).invoke_async(&mut self.connection).await?)
    }
}

/// etcd's lock service, with one lease for each task that is granted before the run.
#[derive(Clone)]
struct Etcd {
    client: etcd_client::LockClient,
    lease: i64,
}

pub async fn etcd(members: &[String], load: &Load) -> Outcome<()> {
    // Talking to the leader saves a hop.
    let mut leader = None;
    for member in members {
        let mut client = etcd_client::Client::connect([member], None).await?;
        let status = client.status().await?;
        if status.header().is_some_and(|header| header.member_id() == status.leader()) {
            leader = Some(client);
        }
    }
    let (mut client, mut lockers) = (leader.ok_or("etcd has no leader")?, Vec::new());
    for _ in 0..load.tasks {
        let lease = client.lease_grant(600, None).await?.id();
        lockers.push(Etcd { client: client.lock_client(), lease });
    }
    work(lockers, load).await
}

impl Locker for Etcd {
    type Guard = Vec<u8>;

    async fn lock(&mut self, name: &str) -> Outcome<Vec<u8>> {
        let options = etcd_client::LockOptions::new().with_lease(self.lease);
        Ok(self.client.lock(name, Some(options)).await?.key().to_vec())
    }

    async fn unlock(&mut self, key: Vec<u8>) -> Outcome<()> {
        self.client.unlock(key).await?;
        Ok(())
    }
}

/// Curator's recipe: an ephemeral sequential node under a container for each name.
#[derive(Clone)]
struct ZooKeeper(zk::Client);

pub async fn zookeeper(members: &[String], load: &Load) -> Outcome<()> {
    let connector = zk::Client::connector().with_session_timeout(Duration::from_secs(30));
    work(vec![ZooKeeper(connector.connect(&members.join(",")).await?); load.tasks], load).await
}

impl Locker for ZooKeeper {
    type Guard = String;

    async fn lock(&mut self, name: &str) -> Outcome<String> {
        let directory = format!("/{name}");
        let container = zk::CreateMode::Container.with_acls(zk::Acls::anyone_all());
        let options =
            zk::LockOptions::new(zk::Acls::anyone_all()).with_ancestor_options(container)?;
        let prefix = zk::LockPrefix::new_curator(&directory, "lock-")?;
        let lock = self.0.lock(prefix, b"", options).await?;
        let path = lock.lock_path().to_owned();
        // Its drop would delete the node in the background, where that cannot be awaited.
        std::mem::forget(lock);
        Ok(path)
    }

    async fn unlock(&mut self, path: String) -> Outcome<()> {
        Ok(self.0.delete(&path, None).await?)
    }
}

/// Session-level advisory locks by prepared statements, with a connection for each task.
#[derive(Clone)]
struct Postgres {
    client: Arc<tokio_postgres::Client>,
    lock: tokio_postgres::Statement,
    unlock: tokio_postgres::Statement,
}

pub async fn postgres(url: &str, load: &Load) -> Outcome<()> {
    let mut lockers = Vec::new();
    for _ in 0..load.tasks {
        let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        let lock = client.prepare("SELECT pg_advisory_lock($1)").await?;
        let unlock = client.prepare("SELECT pg_advisory_unlock($1)").await?;
        lockers.push(Postgres { client: Arc::new(client), lock, unlock });
    }
    work(lockers, load).await
}

impl Locker for Postgres {
    type Guard = i64;

    async fn lock(&mut self, name: &str) -> Outcome<i64> {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        let key = hasher.finish() as i64;
        self.client.execute(&self.lock, &[&key]).await?;
        Ok(key)
    }

    async fn unlock(&mut self, key: i64) -> Outcome<()> {
        self.client.execute(&self.unlock, &[&key]).await?;
        Ok(())
    }
}
