//! What the storage fence costs: a read-modify-write on each store, with and without it.
//!
//! Every task has its own counter and fence name, and its own connection except on SQLite, which
//! has one writer. No lock is taken: the token is a number that rises with each operation. Both SQL
//! stores wait for the disk at commit, and Redis does not persist. PostgreSQL is on a Unix socket,
//! and Redis on loopback TCP. `cargo bench` measures each case for 3 s; `cargo test` only tries each.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/support/postgres.rs"]
mod server;

use std::{
    env,
    error::Error,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use redfence::{
    Access, Claim,
    store::{postgres, redis::Fence, sqlite},
    testing::LocalCluster,
};
use redis::{Cmd, aio::MultiplexedConnection};
use rusqlite::TransactionBehavior;
use tokio::{sync::Mutex, task::JoinSet};
use tokio_postgres::{NoTls, Statement};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const COUNTERS: &str = "CREATE TABLE counters (id bigint PRIMARY KEY, value bigint NOT NULL)";
const CREATE: &str = "INSERT INTO counters VALUES ($1, 0)";
const READ: &str = "SELECT value FROM counters WHERE id = $1";
const WRITE: &str = "UPDATE counters SET value = $1 WHERE id = $2";

/// One task's counter.
trait Counter: Send + 'static {
    /// Adds one, behind the fence if there is a claim, and returns the value that it read.
    fn increment(&mut self, claim: Option<Claim>) -> impl Future<Output = Result<i64>> + Send;
}

struct Sqlite {
    db: Arc<Mutex<rusqlite::Connection>>,
    id: i64,
}

impl Sqlite {
    async fn open(db: &Arc<Mutex<rusqlite::Connection>>, id: i64) -> Result<Self> {
        db.lock().await.execute(CREATE, [id])?;
        Ok(Self { db: db.clone(), id })
    }
}

impl Counter for Sqlite {
    async fn increment(&mut self, claim: Option<Claim>) -> Result<i64> {
        let (mut db, id) = (self.db.lock().await, self.id);
        let work = |tx: &rusqlite::Transaction| {
            let value: i64 = tx.prepare_cached(READ)?.query_row([id], |row| row.get(0))?;
            tx.prepare_cached(WRITE)?.execute([value + 1, id])?;
            Ok(value)
        };
        if let Some(claim) = claim {
            return sqlite::transaction(&mut db, claim, work);
        }
        let tx = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let value = work(&tx)?;
        tx.commit()?;
        Ok(value)
    }
}

struct Postgres {
    db: tokio_postgres::Client,
    read: Statement,
    write: Statement,
    id: i64,
}

async fn connect(url: &str) -> Result<tokio_postgres::Client> {
    let (db, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    assert_eq!(db.query_one("SHOW fsync", &[]).await?.get::<_, &str>(0), "on");
    Ok(db)
}

impl Postgres {
    async fn open(url: &str, id: i64) -> Result<Self> {
        let db = connect(url).await?;
        db.execute(CREATE, &[&id]).await?;
        Ok(Self { read: db.prepare(READ).await?, write: db.prepare(WRITE).await?, db, id })
    }
}

/// Reads and writes in one transaction.
impl Counter for Postgres {
    async fn increment(&mut self, claim: Option<Claim>) -> Result<i64> {
        let (read, write, id) = (self.read.clone(), self.write.clone(), self.id);
        let work = async move |tx: &tokio_postgres::Transaction<'_>| {
            let value: i64 = tx.query_one(&read, &[&id]).await?.get(0);
            tx.execute(&write, &[&(value + 1), &id]).await?;
            Ok::<_, redfence::Error>(value)
        };
        if let Some(claim) = claim {
            return Ok(postgres::transaction(&mut self.db, claim, work).await?);
        }
        let tx = self.db.transaction().await?;
        let value = work(&tx).await?;
        tx.commit().await?;
        Ok(value)
    }
}

/// Reads and writes in two separate statements.
struct PostgresStatements(Postgres);

impl Counter for PostgresStatements {
    async fn increment(&mut self, claim: Option<Claim>) -> Result<i64> {
        let Postgres { db, read, write, id } = &mut self.0;
        let Some(claim) = claim else {
            let value: i64 = db.query_one(&*read, &[id]).await?.get(0);
            db.execute(&*write, &[&(value + 1), id]).await?;
            return Ok(value);
        };
        let value: i64 = postgres::query(db, claim.clone(), read, &[id]).await?[0].get(0);
        postgres::execute(db, claim, write, &[&(value + 1), id]).await?;
        Ok(value)
    }
}

struct Redis {
    db: MultiplexedConnection,
    fence: Fence,
    id: i64,
}

impl Redis {
    async fn open(server: &LocalCluster, id: i64) -> Result<Self> {
        let mut db = server.connection(0).await;
        let fence = Fence::new("fence");
        fence.install(&mut db).await?;
        Cmd::set(id, 0).exec_async(&mut db).await?;
        Ok(Self { db, fence, id })
    }

    async fn run<T: redis::FromRedisValue>(&mut self, claim: Option<Claim>, cmd: Cmd) -> Result<T> {
        Ok(match claim {
            Some(claim) => self.fence.query(&mut self.db, claim, &cmd).await?,
            None => cmd.query_async(&mut self.db).await?,
        })
    }
}

impl Counter for Redis {
    async fn increment(&mut self, claim: Option<Claim>) -> Result<i64> {
        let value: i64 = self.run(claim.clone(), Cmd::get(self.id)).await?;
        self.run::<()>(claim, Cmd::set(self.id, value + 1)).await?;
        Ok(value)
    }
}

/// Increments a counter that stands at `value`. The token rises with it.
async fn step(counter: &mut impl Counter, fence: Option<&str>, value: i64) -> Result<()> {
    let (token, access) = (value.try_into()?, Access::Exclusive);
    let claim = fence.map(|name| Claim { names: vec![name.into()], token, access });
    assert_eq!(counter.increment(claim).await?, value, "an increment was not stored");
    Ok(())
}

/// Operations per second over `counters`, which come with their fence names if they are fenced.
async fn rate(mut counters: Vec<(impl Counter, Option<String>)>, span: Duration) -> Result<f64> {
    // A connection's first call compiles the fence's code, and is not counted.
    for (counter, fence) in &mut counters {
        step(counter, fence.as_deref(), 0).await?;
    }
    let start = Instant::now();
    let mut tasks = JoinSet::new();
    for (mut counter, fence) in counters {
        tasks.spawn(async move {
            let mut done = 0;
            while done == 0 || start.elapsed() < span {
                done += 1;
                step(&mut counter, fence.as_deref(), done).await?;
            }
            Ok(done)
        });
    }
    let done: i64 = tasks.join_all().await.into_iter().sum::<Result<_>>()?;
    Ok(done as f64 / start.elapsed().as_secs_f64())
}

/// Prints one store's rows. `open` makes the counter with the given id.
async fn compare<C: Counter>(store: &str, open: impl AsyncFn(i64) -> Result<C>) -> Result<()> {
    let measuring = env::args().any(|argument| argument == "--bench");
    let span = Duration::from_millis(if measuring { 3000 } else { 100 });
    let mut ids = 0..;
    for tasks in [1, 64] {
        let mut rates = [0.0; 2];
        for fenced in [false, true] {
            let mut counters = Vec::new();
            for id in ids.by_ref().take(tasks) {
                counters.push((open(id).await?, fenced.then(|| format!("bench:counter:{id}"))));
            }
            rates[usize::from(fenced)] = rate(counters, span).await?;
        }
        let [plain, fenced] = rates;
        println!("| {store} | {tasks} | {plain:.0} | {fenced:.0} | {:.2} |", fenced / plain);
    }
    Ok(())
}

async fn postgres_database() -> Result<server::Database> {
    let database = server::Database::create();
    database.sql("ALTER SYSTEM SET fsync = on");
    database.sql("SELECT pg_reload_conf()");
    database.sql(COUNTERS);
    postgres::install(&mut connect(&database.url()).await?).await?;
    Ok(database)
}

#[tokio::main]
async fn main() -> Result<()> {
    println!("Read-modify-writes per second on {} cores\n", thread::available_parallelism()?);
    println!("| Store | Tasks | Without the fence | With it | Ratio |\n|---|---|---|---|---|");

    let dir = tempfile::tempdir()?;
    let db = rusqlite::Connection::open(dir.path().join("bench.db"))?;
    db.execute_batch(&format!("PRAGMA journal_mode = WAL; {COUNTERS}"))?;
    sqlite::install(&db)?;
    let db = Arc::new(Mutex::new(db));
    compare("SQLite, one transaction", async |id| Sqlite::open(&db, id).await).await?;

    let (first, second) = (postgres_database().await?, postgres_database().await?);
    compare("PostgreSQL, one transaction", async |id| Postgres::open(&first.url(), id).await)
        .await?;
    let open = async |id| Postgres::open(&second.url(), id).await.map(PostgresStatements);
    compare("PostgreSQL, two statements", open).await?;
    drop((first, second));

    let server = LocalCluster::builder().nodes(1).uninitialised().start().await?;
    compare("Redis, GET and SET", async |id| Redis::open(&server, id).await).await
}
