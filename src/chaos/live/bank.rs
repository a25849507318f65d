//! Accounts behind the storage fence. Each fence name guards two, and all start at zero.

use std::collections::BTreeMap;

use redis::{AsyncConnectionConfig, AsyncTypedCommands, aio::MultiplexedConnection};

use super::Result;
use crate::{Claim, chaos::history::Event, store::redis::Fence};

const ACCOUNTS: &str = "accounts";

#[derive(Clone)]
pub(super) struct Bank {
    db: MultiplexedConnection,
    fence: Fence,
}

#[derive(Clone)]
pub(super) struct Account {
    pub name: String,
    pub version: u64,
    balance: i64,
}

impl Account {
    fn decode(name: String, stored: Option<&str>) -> Result<Self> {
        let (version, balance) = stored.map_or(Ok((0, 0)), serde_json::from_str)?;
        Ok(Self { name, version, balance })
    }

    fn encode(&self) -> String {
        format!("[{},{}]", self.version, self.balance)
    }

    fn plus(self, amount: i64) -> Self {
        Self { version: self.version + 1, balance: self.balance + amount, ..self }
    }
}

impl Bank {
    pub async fn open(url: &str) -> Result<Self> {
        // A client that was paused would take a timeout for a failure of the store.
        let patient =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let server = redis::Client::open(url)?;
        let mut db = server.get_multiplexed_async_connection_with_config(&patient).await?;
        let fence = Fence::new("fence");
        fence.install(&mut db).await?;
        Ok(Self { db, fence })
    }

    /// One account of the claim's first name, and one of its last. `None` if the fence refuses.
    pub async fn read(&mut self, claim: &Claim) -> Result<Option<[Account; 2]>> {
        let last = &claim.names[claim.names.len() - 1];
        let (from, to) = (format!("{}/a", claim.names[0]), format!("{last}/b"));
        let mut read = redis::cmd("HMGET");
        read.arg(ACCOUNTS).arg(&from).arg(&to);
        let Some([a, b]) = self.fenced::<[Option<String>; 2]>(claim, &read).await? else {
            return Ok(None);
        };
        Ok(Some([Account::decode(from, a.as_deref())?, Account::decode(to, b.as_deref())?]))
    }

    /// Overwrites both accounts, trusting what was read: only the lock and the fence protect that.
    pub async fn transfer(
        &mut self,
        claim: &Claim,
        [from, to]: [Account; 2],
        amount: i64,
    ) -> Result<Option<[Account; 2]>> {
        let accounts = [from.plus(-amount), to.plus(amount)];
        let mut write = redis::cmd("HSET");
        write.arg(ACCOUNTS).arg(&accounts.each_ref().map(|a| (&a.name, a.encode())));
        Ok(self.fenced(claim, &write).await?.map(|()| accounts))
    }

    pub async fn audit(&mut self) -> Result<Vec<Event>> {
        let stored = BTreeMap::from_iter(self.db.hgetall(ACCOUNTS).await?);
        let audited = stored.into_iter().map(|(name, stored)| {
            let Account { name, version, balance } = Account::decode(name, Some(&stored))?;
            Ok(Event::Audited { account: name, version, balance })
        });
        audited.collect()
    }

    async fn fenced<T: redis::FromRedisValue>(
        &mut self,
        claim: &Claim,
        command: &redis::Cmd,
    ) -> Result<Option<T>> {
        match self.fence.query(&mut self.db, claim.clone(), command).await {
            Err(crate::Error::Stale { .. }) => Ok(None),
            reply => Ok(Some(reply?)),
        }
    }
}
