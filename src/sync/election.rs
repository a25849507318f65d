//! Choosing a leader.

use std::time::Duration;

use futures::{Stream, stream};
use tokio::time::sleep;

use super::Lock;
use crate::{Client, Error, Guard, Result, Token, entropy, protocol::terms::check_name};

/// Between an observer's looks at the nodes.
const OBSERVE: Duration = Duration::from_millis(200);

/// An election, from [`Client::election`].
#[derive(Clone, Debug)]
pub struct Election {
    client: Client,
    name: String,
    lock: Lock,
}

/// Who leads.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leader {
    /// What the leader campaigned with, such as its address.
    pub value: String,
    /// The leader's token. It rises from one leader to the next.
    pub term: Token,
}

impl Client {
    /// An election, in which candidates become the leader in the order in which they campaigned.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = redfence::testing::LocalCluster::start(3).await?;
    /// # let client = cluster.client().await?;
    /// use futures::StreamExt;
    ///
    /// let election = client.election("scheduler");
    /// let guard = election.campaign("10.0.0.7:8080").await?;
    ///
    /// let mut leaders = std::pin::pin!(election.observe().filter_map(async |seen| seen.ok()?));
    /// let leader = leaders.next().await.unwrap();
    /// assert_eq!((leader.value.as_str(), leader.term), ("10.0.0.7:8080", guard.token()));
    /// guard.release().await?; // Resigns.
    /// # Ok(()) }
    /// ```
    pub fn election(&self, name: impl Into<String>) -> Election {
        let name = name.into();
        Election { client: self.clone(), lock: self.fair_mutex(&name), name }
    }
}

impl Election {
    /// How long it takes to replace a leader that died. See [`Lock::lease`].
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        Self { lock: self.lock.lease(lease), ..self }
    }

    /// Waits to become the leader. The guard's token is the term, and releasing it resigns.
    /// Observers see `value` within a round trip.
    ///
    /// # Cancel safety
    ///
    /// Cancelling withdraws the candidate.
    pub async fn campaign(&self, value: &str) -> Result<Guard> {
        let guard = self.lock.clone().with(|terms| terms.value = Some(value.into())).lock().await?;
        // Only a renewal shows the nodes that a grant has its quorum and its final token.
        guard.refresh();
        Ok(guard)
    }

    /// The present leader, if there is one. It may have lost its lock by the time that this
    /// returns, so act on its behalf only through a fence.
    ///
    /// # Cancel safety
    ///
    /// Cancelling has no effect.
    pub async fn leader(&self) -> Result<Option<Leader>> {
        check_name(&self.name)?;
        let holder = self.client.admin().confirmed_holder(&self.name).await?;
        Ok(holder.map(|entry| Leader { value: entry.note, term: entry.token }))
    }

    /// The present leader, and then each change. It looks several times a second, so a very short
    /// term can pass unseen. It waits through outages, and ends after any other error.
    ///
    /// # Cancel safety
    ///
    /// Cancelling a call of `next` loses nothing.
    pub fn observe(&self) -> impl Stream<Item = Result<Option<Leader>>> + Send + use<> {
        stream::unfold(Some((self.clone(), None)), async |state| {
            let (election, last) = state?;
            loop {
                match election.leader().await {
                    Ok(leader) if last.as_ref() != Some(&leader) => {
                        return Some((Ok(leader.clone()), Some((election, Some(leader)))));
                    }
                    Ok(_) | Err(Error::NoQuorum { .. }) => sleep(entropy::jitter(OBSERVE)).await,
                    Err(error) => return Some((Err(error), None)),
                }
            }
        })
    }
}
