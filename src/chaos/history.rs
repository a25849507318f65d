//! What happened in a run, as its clients and its observer saw it.
//!
//! All times are on one clock that every client shares. The recorder supplies them, so a history
//! can come from real processes or from a simulation.

use std::{
    fmt,
    io::{self, BufRead, Write},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::Claim;

/// Microseconds since the run began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    /// How long after `earlier` this is, or zero.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    /// The time in seconds.
    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

impl From<Duration> for Time {
    fn from(elapsed: Duration) -> Self {
        Self(elapsed.as_micros().try_into().unwrap_or(u64::MAX))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.6}s", self.seconds())
    }
}

/// One guard of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GuardId {
    /// Its client. One that is started again has a new number.
    pub client: u32,
    /// Tells it from the client's other guards.
    pub serial: u32,
}

impl fmt::Display for GuardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "guard {} of client {}", self.serial, self.client)
    }
}

/// The kind of lock that a guard came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Kind {
    Mutex,
    FairMutex,
    Read,
    Write,
    Semaphore { permits: usize },
    Multi,
    Striped,
    Reentrant,
    Election,
}

impl Kind {
    /// The word for the kind.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::FairMutex => "fair",
            Self::Read => "read",
            Self::Write => "write",
            Self::Semaphore { .. } => "semaphore",
            Self::Multi => "multi",
            Self::Striped => "striped",
            Self::Reentrant => "reentrant",
            Self::Election => "election",
        }
    }
}

/// Something that happened. The checker needs only those that it is to judge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Event {
    /// What the run was asked to do, and what it had to leave out.
    Began { seed: u64, notes: Vec<String> },

    /// A call made at `asked` has returned a guard. `until` is the time of this record plus the
    /// guard's `remaining()`, read in that order. Of a reentrant hold, only one guard is recorded.
    Granted { guard: GuardId, kind: Kind, claim: Claim, asked: Time, until: Time },
    /// The guard was seen to be valid for longer.
    Renewed { guard: GuardId, until: Time },
    /// The guard is about to be downgraded.
    Downgraded { guard: GuardId },
    /// The guard is about to be released or dropped.
    Released { guard: GuardId },
    /// The holder was told of its loss.
    Lost { guard: GuardId },
    /// A call returned no guard, because the lock was busy or there was no quorum.
    Denied { client: u32, busy: bool },

    /// The store accepted this version of an account, made from the one before it.
    Wrote { guard: GuardId, account: String, version: u64 },
    /// The storage fence refused the guard.
    Fenced { guard: GuardId },
    /// What the store has in the end. Accounts start at zero, and money only moves among them.
    Audited { account: String, version: u64, balance: i64 },

    /// A client has started.
    Started { client: u32 },
    /// A client did not run from `since` until now, so it could not be told anything.
    Stalled { client: u32, since: Time },
    /// A client has ended or was killed. Guards that it did not release count until they lapse.
    Exited { client: u32 },

    /// A fault began at `since`, and is over.
    Fault { name: String, target: String, since: Time },
    /// All faults are over. Every running client, and every kind of lock, must get a grant now.
    Healed,
    /// A node's state has changed.
    Node { node: usize, state: String },
    /// How many names a node still has, after all leases have had time to end.
    Swept { node: usize, names: u64 },
    /// A client's resident memory.
    ClientMemory { client: u32, bytes: u64 },
    /// The memory that a node has allocated.
    NodeMemory { node: usize, bytes: u64 },
    /// Something that no fault excuses, such as a panic or a cluster that does not heal.
    Failed { what: String },
}

/// An event and its time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// When it happened.
    pub at: Time,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

impl Record {
    /// Writes one line of JSON with one call, so that a process that is killed leaves no half line.
    pub fn write(&self, mut to: impl Write) -> io::Result<()> {
        let mut line = serde_json::to_vec(self)?;
        line.push(b'\n');
        to.write_all(&line)
    }
}

/// Records in the order of their times. Those of one time keep the order in which they were given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History(Vec<Record>);

impl History {
    /// The records, earliest first.
    pub fn records(&self) -> &[Record] {
        &self.0
    }

    /// The time of the last record.
    pub fn end(&self) -> Time {
        self.0.last().map_or_else(Time::default, |record| record.at)
    }

    /// Reads what [`Record::write`] wrote, in any order.
    pub fn read(from: impl BufRead) -> io::Result<Self> {
        Ok(serde_json::Deserializer::from_reader(from).into_iter().collect::<Result<_, _>>()?)
    }
}

impl FromIterator<Record> for History {
    fn from_iter<I: IntoIterator<Item = Record>>(records: I) -> Self {
        let mut records = Vec::from_iter(records);
        records.sort_by_key(|record| record.at);
        Self(records)
    }
}
