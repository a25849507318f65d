//! What can go wrong.

use std::{fmt, ops::Deref, sync::Arc, time::Duration};

use humantime::format_duration;

use crate::Token;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Every way in which an operation fails. No message contains a password.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Somebody else holds the lock, or is ahead in its queue.
    #[error("the lock {name:?} is busy")]
    Busy {
        /// The lock's name.
        name: String,
    },

    /// Too few nodes could vote.
    #[error("no quorum: {needed} of {seats} nodes must vote{}", Listed(.nodes))]
    NoQuorum {
        /// How many votes make a quorum.
        needed: usize,
        /// How many seats the cluster has.
        seats: usize,
        /// The nodes that did not vote, and why.
        nodes: Vec<NodeFailure>,
    },

    /// A node that an administrative call needs has failed.
    #[error(transparent)]
    Node(NodeFailure),

    /// The lock was lost while it was held.
    #[error(transparent)]
    Lost(#[from] Loss),

    /// So many nodes refused the credentials that there can be no quorum.
    #[error("the credentials were refused; check the user name, password and ACL{}", Listed(.nodes))]
    Auth {
        /// The nodes that refused.
        nodes: Vec<NodeFailure>,
    },

    /// No node remembers a roster.
    #[error(
        "the cluster is not initialised: check the addresses and the namespace, then run `redfence init`"
    )]
    NotInitialised,

    /// The configuration is wrong, or does not fit the cluster.
    #[error("bad configuration: {0}")]
    Config(String),

    /// An argument is wrong or past a limit.
    #[error("{0}")]
    Invalid(String),

    /// The lease, or the shortest hold, is longer than the cluster allows.
    #[error(
        "a lease or shortest hold of {} is above the cluster's max_lease of {}: \
         ask for less, or raise it with `redfence max-lease`",
        format_duration(*.asked), format_duration(*.max_lease)
    )]
    LeaseTooLong {
        /// What was asked for.
        asked: Duration,
        /// The cluster's limit.
        max_lease: Duration,
    },

    /// Another client uses the same name with another number of permits or stripes.
    #[error(
        "{name:?} is in use with {theirs} permits or stripes, not {ours}: all clients must agree"
    )]
    CountMismatch {
        /// The lock's name.
        name: String,
        /// This client's count.
        ours: u16,
        /// The count found on the nodes.
        theirs: u16,
    },

    /// The name has as many holders and waiters as the nodes keep.
    #[error("{name:?} already has {limit} holders and waiting clients, which is the limit")]
    QueueFull {
        /// The lock's name.
        name: String,
        /// The limit.
        limit: usize,
    },

    /// An administrative change was refused, and nothing was changed.
    #[error("refused: {0}")]
    Refused(String),

    /// A storage fence has seen a later holder, and nothing was changed.
    #[error("token {token} for {name:?} is stale: the store has seen {seen}")]
    Stale {
        /// The fence name.
        name: String,
        /// The token that was refused.
        token: Token,
        /// The token that the store has seen.
        seen: Token,
    },

    /// A fenced store failed. The driver's own error is the source.
    #[error("the store failed: {0}")]
    Store(#[source] StoreError),

    /// The client was shut down.
    #[error("the client was shut down")]
    Shutdown,
}

/// A database driver's own error. Get it back with `downcast_ref`.
// Not an `Error` itself, so that `Error::source` gives the driver's error and not this wrapper.
#[derive(Clone, Debug)]
pub struct StoreError(Arc<dyn std::error::Error + Send + Sync>);

impl StoreError {
    /// Wraps a driver's error.
    pub fn new(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self(Arc::new(error))
    }
}

impl Deref for StoreError {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // tokio-postgres says only "db error", and keeps the server's words in its source.
        match self.0.source() {
            Some(source) => write!(f, "{}: {source}", self.0),
            None => write!(f, "{}", self.0),
        }
    }
}

/// Why a guard stopped being valid. Loss is permanent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Loss {
    /// Validity ended before a renewal reached a quorum.
    #[error("the lock was lost: no renewal reached a quorum in time{}", Listed(.nodes))]
    NotRenewed {
        /// The nodes that did not count in the last attempt. Empty if none was decided, as when
        /// the process was paused or the nodes were silent.
        nodes: Vec<NodeFailure>,
    },
    /// A fixed lease ran out.
    #[error("the lock was lost: its fixed lease ran out")]
    Expired,
    /// The longest hold was reached.
    #[error("the lock was lost: its longest hold was reached")]
    LongestHold,
    /// An operator broke the lock.
    #[error("the lock was lost: an operator broke it")]
    Broken,
    /// The cluster was founded anew.
    #[error("the lock was lost: the cluster was founded anew")]
    Refounded,
    /// The client was shut down.
    #[error("the lock was lost: the client was shut down")]
    Shutdown,
}

/// One node, and why it did not vote.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{address}: {failure}")]
pub struct NodeFailure {
    /// The node's address, without credentials.
    pub address: String,
    /// The reason.
    pub failure: Failure,
}

/// Why a node did not vote.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// A connection is being made.
    #[error("connecting")]
    Connecting,
    /// The connection failed.
    #[error("unreachable: {0}")]
    Unreachable(String),
    /// The node did not answer in time.
    #[error("no answer in time")]
    Timeout,
    /// The node answered so late that no validity was left.
    #[error("it answered too late for so short a lease")]
    TooSlow,
    /// The node refused the credentials, or a command that locking needs.
    #[error("access denied: {0}")]
    Denied(String),
    /// The node answered with an error, such as `LOADING` or `OOM`.
    #[error("server error: {0}")]
    Server(String),
    /// The node is not an independent master.
    #[error("it is {0}, not an independent master")]
    NotMaster(&'static str),
    /// The node's state was written by a later release.
    #[error("its state has format {0}, which is newer than this client's: upgrade the client")]
    NewerFormat(u32),
    /// The node and the client are in different epochs.
    #[error("the roster is changing")]
    Changing,
    /// The node has no vote until it is admitted again.
    #[error("no vote: {0}")]
    NoVote(&'static str),
    /// The node has granted the name to somebody else.
    #[error("it has granted the name to somebody else")]
    Taken,
}

impl Failure {
    /// Whether the node may well vote in a moment.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self, Self::Changing | Self::Connecting)
    }
}

/// Shows failures as a list in parentheses, or nothing if there are none.
struct Listed<'a>(&'a [NodeFailure]);

impl fmt::Display for Listed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        let nodes: Vec<_> = self.0.iter().map(ToString::to_string).collect();
        write!(f, " ({})", nodes.join("; "))
    }
}
