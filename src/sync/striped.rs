//! A fixed number of locks for any number of keys.

use super::Lock;
use crate::{
    Client, limits,
    protocol::terms::{check_count, check_name},
};

/// A striped lock, from [`Client::striped`].
#[derive(Clone, Debug)]
pub struct Striped {
    client: Client,
    name: String,
    stripes: usize,
}

impl Client {
    /// Maps keys to 16 exclusive locks, named `NAME#stripe:0` and so on. All clients must use the
    /// same number of stripes, or they would map one key to different locks.
    ///
    /// Cancelling a wait leaves nothing behind: see [`Lock`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = redfence::testing::LocalCluster::start(3).await?;
    /// # let client = cluster.client().await?;
    /// let guard = client.striped("stock").get("123456789").lock().await?;
    /// assert_eq!(guard.fence_name(), "stock#stripe:6");
    /// # Ok(()) }
    /// ```
    pub fn striped(&self, name: impl Into<String>) -> Striped {
        Striped { client: self.clone(), name: name.into(), stripes: 16 }
    }
}

impl Striped {
    /// Sets the number of stripes.
    #[must_use]
    pub fn stripes(self, stripes: usize) -> Self {
        Self { stripes, ..self }
    }

    /// The stripe of a key: its CRC-32 (as zlib computes it), modulo the number of stripes. This is
    /// the same in every process and release.
    pub fn stripe_of(&self, key: impl AsRef<[u8]>) -> usize {
        crc32fast::hash(key.as_ref()) as usize % self.stripes.max(1)
    }

    /// The lock of a key's stripe.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Lock {
        self.at(self.stripe_of(key))
    }

    /// The lock of a stripe, counted from 0 and modulo the number of stripes.
    pub fn at(&self, stripe: usize) -> Lock {
        let name = format!("{}#stripe:{}", self.name, stripe % self.stripes.max(1));
        let mut lock = self.client.mutex(name).with(|terms| terms.count = self.stripes as u16);
        let checked = check_count("stripes", self.stripes, limits::STRIPES);
        lock.flaw = checked.and_then(|()| check_name(&self.name)).err().map(Box::new);
        lock
    }
}
