//! The Redis fence.

use std::{error::Error as _, time::Duration};

use redfence::{
    Claim, Error, Result,
    store::redis::{Fence, MAX_ARGUMENTS},
    testing::LocalCluster,
};
use redis::{Cmd, FromRedisValue, aio::MultiplexedConnection, cmd};

use crate::{
    RUNTIME,
    conformance::{Session, Store},
    reader, writer,
};

conformance!(Redis);

struct Redis(LocalCluster);

struct Connection {
    db: MultiplexedConnection,
    fence: Fence,
}

impl Redis {
    fn open(&self) -> Connection {
        Connection { db: RUNTIME.block_on(self.0.connection(0)), fence: Fence::new("fence") }
    }
}

impl Store for Redis {
    const ROLLS_BACK: bool = false;

    fn create() -> Self {
        let server = LocalCluster::builder().nodes(1).uninitialised().start();
        let store = Self(RUNTIME.block_on(server).unwrap());
        let mut db = store.open();
        db.unfenced::<()>(&Cmd::set("value", 0));
        db.install().unwrap();
        store
    }

    fn connect(&self) -> impl Session {
        self.open()
    }
}

impl Connection {
    fn unfenced<T: FromRedisValue>(&mut self, command: &Cmd) -> T {
        RUNTIME.block_on(command.query_async(&mut self.db)).unwrap()
    }

    fn query<T: FromRedisValue>(&mut self, claim: Claim, command: &Cmd) -> Result<T> {
        RUNTIME.block_on(self.fence.query(&mut self.db, claim, command))
    }

    fn query_all<T: FromRedisValue>(&mut self, claim: Claim, commands: &[Cmd]) -> Result<T> {
        RUNTIME.block_on(self.fence.query_all(&mut self.db, claim, commands))
    }
}

impl Session for Connection {
    fn install(&mut self) -> Result<()> {
        RUNTIME.block_on(self.fence.install(&mut self.db))
    }

    fn enter(&mut self, claim: Claim) -> Result<()> {
        RUNTIME.block_on(self.fence.enter(&mut self.db, claim))
    }

    fn read(&mut self, claim: Claim) -> Result<i64> {
        self.query(claim, &Cmd::get("value"))
    }

    fn write(&mut self, claim: Claim, value: i64) -> Result<()> {
        self.query(claim, &Cmd::set("value", value))
    }

    fn fail(&mut self, claim: Claim) -> Result<()> {
        self.query_all(claim, &[Cmd::lpush("value", "not a list"), Cmd::set("value", -1)])
    }

    fn prune(&mut self, idle: Duration) -> Result<u64> {
        RUNTIME.block_on(self.fence.prune(&mut self.db, idle))
    }

    fn value(&mut self) -> i64 {
        self.unfenced(&Cmd::get("value"))
    }

    fn names(&mut self) -> i64 {
        let fields: Vec<String> = self.unfenced(&Cmd::hkeys("fence"));
        fields.iter().filter(|field| field.starts_with(':')).count() as i64
    }

    fn set_format(&mut self, format: i64) {
        self.unfenced(&Cmd::hset("fence", "format", format))
    }

    fn remove_fence(&mut self) {
        self.unfenced(&Cmd::del("fence"))
    }
}

#[test]
fn replies_come_back_in_order_and_bytes_are_kept() {
    let store = Redis::create();
    let bytes = b"\0\xff\r\n\"]]".to_vec();
    let commands = [Cmd::set("k", &bytes), Cmd::get("none"), Cmd::get("k"), Cmd::incr("value", 3)];
    let replies: (String, Option<i64>, Vec<u8>, i64) =
        store.open().query_all(writer("a", 1), &commands).unwrap();
    assert_eq!(replies, ("OK".into(), None, bytes, 3));
}

#[test]
fn a_bad_command_is_refused_before_any_runs() {
    let store = Redis::create();
    let mut db = store.open();
    let push = |count| Cmd::rpush("list", vec![1; count - 2]);
    let scan = cmd("SCAN").cursor_arg(0).clone();
    for bad in [push(MAX_ARGUMENTS + 1), Cmd::new(), scan] {
        let result = db.query_all::<()>(writer("a", 1), &[Cmd::set("value", 1), bad]);
        assert!(matches!(result, Err(Error::Invalid(_))), "{result:?}");
    }
    assert!(matches!(db.query::<()>(reader("a", 1), &cmd("UNKNOWN")), Err(Error::Invalid(_))));
    assert_eq!((db.value(), db.names()), (0, 0));
    assert_eq!(db.query::<usize>(writer("a", 1), &push(MAX_ARGUMENTS)).unwrap(), MAX_ARGUMENTS - 2);
}

#[test]
fn a_server_that_could_evict_the_fence_is_refused() {
    let store = Redis::create();
    let mut db = store.open();
    db.unfenced::<()>(cmd("CONFIG").arg(&["SET", "maxmemory-policy", "allkeys-lru"]));
    assert!(matches!(db.install(), Err(Error::Config(why)) if why.contains("allkeys-lru")));
    db.unfenced::<()>(cmd("CONFIG").arg(&["SET", "maxmemory-policy", "volatile-lru"]));
    db.install().unwrap();
}

#[test]
fn a_server_out_of_memory_runs_no_command_without_its_entry() {
    let store = Redis::create();
    let mut db = store.open();
    db.unfenced::<()>(cmd("CONFIG").arg(&["SET", "maxmemory", "1"]));
    let error = db.query::<()>(writer("a", 1), &Cmd::del("value")).unwrap_err();
    assert!(error.source().unwrap().is::<redis::RedisError>());
    assert!(error.to_string().contains("maxmemory"), "{error}");
    assert_eq!(db.value(), 0);
}

#[test]
fn the_fence_outlives_a_flush_of_the_script_cache() {
    let store = Redis::create();
    let mut db = store.open();
    db.unfenced::<()>(cmd("SCRIPT").arg("FLUSH"));
    db.write(writer("a", 1), 5).unwrap();
    assert_eq!(db.value(), 5);
}
