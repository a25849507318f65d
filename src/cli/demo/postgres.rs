//! Coupons in PostgreSQL, in a schema that the demo creates and drops.

use futures::future::try_join_all;
use redfence::{
    Claim, Error, Result,
    store::postgres::{
        self as fence,
        tokio_postgres::{Client, Config, NoTls, Transaction, types::Type},
    },
};
use tokio::sync::{Mutex, MutexGuard, Semaphore};

use super::coupons::{COUNT, Counts, Coupons, ISSUE, READ, TABLES, WRITES};

const CONNECTIONS: usize = 8;

pub struct Postgres {
    config: Config,
    schema: String,
    pool: Vec<Mutex<Client>>,
    /// One permit for each connection that is not in use.
    idle: Semaphore,
}

impl Postgres {
    pub async fn create(url: &str, coupons: i64) -> Result<Self> {
        // The driver's complaint could quote the password.
        let mut config: Config = url.parse().map_err(|_| {
            Error::Invalid("--postgres needs a URL such as postgres://user@host/database".into())
        })?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let schema = format!("redfence_demo_{:08x}", rand::random::<u32>());
        let mut pool = try_join_all((0..CONNECTIONS).map(|_| connect(&config, &schema))).await?;

        // One transaction, so that a failure leaves nothing behind.
        let transaction = pool[0].transaction().await?;
        transaction.batch_execute(&format!("CREATE SCHEMA {schema}; {TABLES}")).await?;
        transaction.batch_execute(fence::SCHEMA).await?;
        transaction.execute(ISSUE, &[&coupons]).await?;
        transaction.commit().await?;

        let pool = pool.into_iter().map(Mutex::new).collect();
        Ok(Self { config, schema, pool, idle: Semaphore::new(CONNECTIONS) })
    }

    async fn step<T>(
        &self,
        claim: Option<Claim>,
        work: impl AsyncFnOnce(&Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let _permit = self.idle.acquire().await;
        let mut db = self.idle_connection();
        if let Some(claim) = claim {
            return fence::transaction(&mut db, claim, work).await;
        }
        let transaction = db.transaction().await?;
        let value = work(&transaction).await?;
        transaction.commit().await?;
        Ok(value)
    }

    fn idle_connection(&self) -> MutexGuard<'_, Client> {
        let idle = self.pool.iter().find_map(|db| db.try_lock().ok());
        idle.expect("a permit stands for an idle connection")
    }
}

async fn connect(config: &Config, schema: &str) -> Result<Client> {
    let (client, connection) = config.connect(NoTls).await?;
    tokio::spawn(connection);
    client.batch_execute(&format!("SET search_path = {schema}")).await?;
    Ok(client)
}

impl Coupons for Postgres {
    const NAME: &str = "PostgreSQL";
    const TASKS: u16 = 32;

    async fn is_used(&self, coupon: i64, claim: Option<Claim>) -> Result<bool> {
        self.step(claim, async |db| {
            Ok(db.query_typed_one(READ, &[(&coupon, Type::INT8)]).await?.try_get(0)?)
        })
        .await
    }

    async fn redeem(&self, coupon: i64, claim: Option<Claim>) -> Result<()> {
        self.step(claim, async |db| {
            for write in WRITES {
                db.query_typed(write, &[(&coupon, Type::INT8)]).await?;
            }
            Ok(())
        })
        .await
    }

    async fn count(&self) -> Result<Counts> {
        let row = self.step(None, async |db| Ok(db.query_one(COUNT, &[]).await?)).await?;
        let (coupons, redeemed) = (row.try_get(0)?, row.try_get(1)?);
        Ok(Counts { coupons, redeemed, double_redemptions: row.try_get(2)? })
    }

    async fn remove(self) -> Result<()> {
        // After an interruption, these may be in transactions that would block the drop.
        drop(self.pool);
        let db = connect(&self.config, &self.schema).await?;
        Ok(db.batch_execute(&format!("DROP SCHEMA {} CASCADE", self.schema)).await?)
    }
}
