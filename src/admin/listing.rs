//! Seeing who holds and waits, and breaking a lock.

use std::{collections::VecDeque, sync::Arc};

use futures::{Stream, StreamExt, TryStreamExt, future::join_all, stream};
use serde::Serialize;
use wildmatch::WildMatch;

use super::Admin;
use crate::{
    Error, Failure, Result, Token,
    node::{
        Connection, Page,
        entry::{Entry, State},
        wire::{Batch, Field, Kind, Op},
    },
    protocol::{
        roster::Roster,
        terms::{Mode, check_name},
        time::{Bounds, Timestamp},
        vote::Answer,
    },
    topology::View,
};

const PAGE_NAMES: usize = 500;

/// One name that is held or waited for.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LockInfo {
    /// The lock's name.
    pub name: String,
    /// Its holders.
    pub holders: Vec<Holder>,
    /// Its waiting clients, first in line first.
    pub waiters: Vec<Waiter>,
}

/// A client's process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Process {
    /// The name of its host.
    pub host: String,
    /// Its process id.
    pub pid: u32,
}

/// A holder of a lock.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// Who it is.
    #[serde(flatten)]
    pub process: Process,
    /// `exclusive`, `shared` or `permit`.
    pub mode: &'static str,
    /// Which permit it has, in a semaphore.
    pub permit: Option<u16>,
    /// Why it keeps others out.
    pub state: HolderState,
    /// Its token or, if it may pass the lock among its own tasks, the highest that they can get.
    pub token: Token,
    /// The time since the grant.
    pub age_ms: u64,
    /// The time until its lease ends, unless it is renewed.
    pub left_ms: u64,
}

/// Why a holder keeps others out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HolderState {
    /// It has the lock.
    Held,
    /// It has released the lock, and its shortest hold is not over.
    Lingering,
    /// Its lock was broken, and its lease is not over.
    Broken,
}

/// A client that waits for a lock, for one task or for many.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Waiter {
    /// Who it is.
    #[serde(flatten)]
    pub process: Process,
    /// `exclusive`, `shared` or `permit`.
    pub mode: &'static str,
    /// How long it has waited.
    pub waited_ms: u64,
}

impl Process {
    pub(super) fn of(entry: &Entry) -> Self {
        let mut words = entry.client.splitn(3, ' ').skip(1);
        let pid = words.next().and_then(|pid| pid.parse().ok()).unwrap_or(0);
        Self { pid, host: words.next().unwrap_or_default().to_owned() }
    }
}

fn millis(from: Timestamp, to: Timestamp) -> u64 {
    to.since(from).unwrap_or_default().as_millis() as u64
}

/// The ready nodes, as a way to read locks.
struct Panel {
    view: Arc<View>,
    roster: Arc<Roster>,
    /// Each one's place, connection and gate.
    nodes: Vec<(usize, Connection, String)>,
}

/// What the nodes that answered have for some names.
struct Testimony {
    pages: Vec<Page>,
    time: Bounds,
    /// An owner with fewer grants than this among them cannot have a quorum.
    needed: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// It may have a quorum.
    Holder,
    Waiter,
}

impl Panel {
    fn of(view: Arc<View>) -> Result<Self> {
        let roster = view.living()?.clone();
        let nodes = view.ready().map(|(place, contact)| {
            let gate = Connection::gate(roster.stamp, &roster.seats[place].incarnation);
            (place, contact.connection.clone(), gate)
        });
        Ok(Self { nodes: nodes.collect(), roster, view })
    }

    /// The results of a quorum or more.
    fn quorum<T>(&self, results: Vec<Result<T, Failure>>) -> Result<Vec<T>> {
        let (mut done, mut nodes) = (Vec::new(), Vec::new());
        for ((place, ..), result) in self.nodes.iter().zip(results) {
            match result {
                Ok(result) => done.push(result),
                Err(failure) => nodes.push(self.view.blame(*place, failure)),
            }
        }
        if done.len() >= self.roster.majority() {
            Ok(done)
        } else {
            Err(self.view.short_of_quorum(nodes))
        }
    }

    async fn read(&self, names: &[&str]) -> Result<Testimony> {
        let reads = self.nodes.iter().map(|(_, node, gate)| node.read(gate, names));
        let pages = self.quorum(join_all(reads).await)?;
        let unheard = self.roster.seats.len() - pages.len();
        let time = self.view.time().ok_or_else(|| self.view.no_quorum())?;
        Ok(Testimony { needed: self.roster.majority() - unheard, pages, time })
    }

    /// The next page of the scan of the `source`th node, less the names that an earlier source
    /// has. Sources that cover every majority have every holder between them.
    async fn scan(
        &self,
        source: usize,
        cursor: u64,
        pattern: &WildMatch,
    ) -> Result<(Vec<LockInfo>, Option<u64>)> {
        let failed =
            |at: usize| move |failure| Error::Node(self.view.blame(self.nodes[at].0, failure));
        let (_, node, gate) = &self.nodes[source];
        let page = node.scan(gate, cursor, PAGE_NAMES).await.map_err(failed(source))?;
        let names = page.locks.iter().map(|(name, _)| name.as_str());
        let mut names: Vec<_> = names.filter(|name| pattern.matches(name)).collect();
        for (at, (_, node, gate)) in self.nodes[..source].iter().enumerate() {
            if !names.is_empty() {
                let mut earlier =
                    node.read(gate, &names).await.map_err(failed(at))?.locks.into_iter();
                names.retain(|_| earlier.next().is_some_and(|(_, entries)| entries.is_empty()));
            }
        }
        Ok((self.describe(&names).await?, page.next))
    }

    /// Those of `names` that are held or waited for.
    async fn describe(&self, names: &[&str]) -> Result<Vec<LockInfo>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let testimony = self.read(names).await?;
        let locks = names.iter().enumerate().filter_map(|(at, name)| testimony.describe(at, name));
        Ok(locks.collect())
    }
}

impl Testimony {
    /// The live entries of the `at`th name on all nodes, with the time at which each was read.
    fn entries(&self, at: usize) -> impl Iterator<Item = (&Entry, Timestamp)> {
        let all = self.pages.iter().flat_map(move |p| p.locks[at].1.iter().map(|e| (e, p.read_at)));
        all.filter(|&(entry, read_at)| !entry.is_over(read_at, self.time.lower))
    }

    /// For each owner of the `at`th name, the entry that has come furthest.
    fn owners(&self, at: usize) -> Vec<(&Entry, Role)> {
        let mut entries: Vec<_> = self.entries(at).map(|(entry, _)| entry).collect();
        entries.sort_by_key(|e| (&e.client, e.serial, e.state, e.token, e.cluster_expiry));
        let owners = entries.chunk_by(|one, other| one.same_owner(other)).filter_map(|entries| {
            let grants = entries.iter().filter(|entry| entry.state.blocks()).count();
            // A node that the holder did not need may have offered it another token.
            let alike = entries.chunk_by(|a, b| (a.state, a.token) == (b.state, b.token));
            let furthest = *alike.max_by_key(|alike| (alike[0].state, alike.len()))?.last()?;
            let role = match entries[0].state {
                _ if grants >= self.needed => Role::Holder,
                State::Waiting => Role::Waiter,
                _ => return None,
            };
            (furthest.state < State::Freed).then_some((furthest, role))
        });
        let mut owners: Vec<_> = owners.collect();
        owners.sort_by_key(|(entry, _)| (entry.ticket, entry.since));
        owners
    }

    fn holders(&self, at: usize) -> impl Iterator<Item = &Entry> {
        self.owners(at)
            .into_iter()
            .filter(|&(_, role)| role == Role::Holder)
            .map(|(entry, _)| entry)
    }

    fn holder(&self, entry: &Entry) -> Holder {
        Holder {
            process: Process::of(entry),
            mode: entry.mode.as_str(),
            permit: (entry.mode == Mode::Permit).then_some(entry.permit),
            state: match entry.state {
                State::Lingering => HolderState::Lingering,
                State::Revoked => HolderState::Broken,
                _ => HolderState::Held,
            },
            token: entry.token,
            age_ms: millis(entry.since, self.time.estimate()),
            left_ms: millis(self.time.estimate(), entry.cluster_expiry),
        }
    }

    fn describe(&self, at: usize, name: &str) -> Option<LockInfo> {
        let (mut holders, mut waiters) = (Vec::new(), Vec::new());
        for (entry, role) in self.owners(at) {
            if role == Role::Holder {
                holders.push(self.holder(entry));
            } else {
                let waited_ms = millis(entry.ticket, self.time.estimate());
                waiters.push(Waiter {
                    process: Process::of(entry),
                    mode: entry.mode.as_str(),
                    waited_ms,
                });
            }
        }
        (holders.len() + waiters.len() > 0).then(|| LockInfo {
            name: name.to_owned(),
            holders,
            waiters,
        })
    }
}

impl Admin {
    /// Lists the locks whose names match `pattern`, in which `*` is any text and `?` any character.
    ///
    /// It streams in bounded memory, in no order, and is no snapshot: a lock that changes meanwhile
    /// may be missed or listed twice. A pattern with a wildcard goes through all names.
    pub fn locks(&self, pattern: &str) -> impl Stream<Item = Result<LockInfo>> + Send + use<> {
        let admin = self.clone();
        if !pattern.contains(['*', '?']) {
            let name = pattern.to_owned();
            let one = async move { Panel::of(admin.look().await?)?.describe(&[&name]).await };
            let one = stream::once(one).map_ok(|locks| stream::iter(locks).map(Ok));
            return one.try_flatten().left_stream();
        }
        let pattern = WildMatch::new(pattern);
        let panel =
            async move { Ok::<_, Error>((Panel::of(admin.look().await?)?, admin, pattern)) };
        let scan = |(panel, admin, pattern): (Panel, Self, WildMatch)| {
            let sources: VecDeque<_> =
                (0..panel.roster.cover()).map(|source| (source, 0)).collect();
            stream::try_unfold((panel, admin, pattern, sources), async |mut state| {
                let (panel, _, pattern, sources) = &mut state;
                let Some((source, cursor)) = sources.pop_front() else {
                    return Ok::<_, Error>(None);
                };
                let (locks, next) = panel.scan(source, cursor, pattern).await?;
                next.into_iter().for_each(|cursor| sources.push_front((source, cursor)));
                Ok(Some((stream::iter(locks.into_iter().map(Ok)), state)))
            })
        };
        stream::once(panel).map_ok(scan).try_flatten().try_flatten().right_stream()
    }

    /// Revokes the lock's holders, and returns them. They are told at once, and cannot renew.
    ///
    /// The name stays blocked until their leases would have ended. With `now` it is free at once,
    /// which gives up mutual exclusion if a holder is still at work: only a fence stops it then.
    pub async fn break_lock(&self, name: &str, now: bool) -> Result<Vec<Holder>> {
        check_name(name)?;
        let panel = Panel::of(self.look().await?)?;
        let testimony = panel.read(&[name]).await?;
        let holders: Vec<_> = testimony.holders(0).collect();

        let mut marks = Vec::new();
        for (entry, read_at) in testimony.entries(0).filter(|(entry, _)| entry.state.blocks()) {
            if holders.iter().any(|holder| holder.same_owner(entry)) {
                entry.pack_for_merge(
                    if now { State::Freed } else { State::Revoked },
                    read_at,
                    &mut marks,
                );
            }
        }
        let mut batch = Batch::with_capacity(1);
        batch.push(Op { kind: Kind::Merge, ..Op::default() }, &marks, Field::lock(name));
        let batch = batch.finish(0, &panel.roster, testimony.time, self.watcher.config.plain_keys);
        let writes = panel.nodes.iter().map(async |(_, node, gate)| {
            match node.run(gate, &batch).await?.answers().next() {
                Some(Answer::Granted { .. }) => Ok(()),
                _ => Err(Failure::Server("it could not mark the lock".into())),
            }
        });
        panel.quorum(join_all(writes).await)?;
        Ok(holders.into_iter().map(|entry| testimony.holder(entry)).collect())
    }

    /// The holder of an exclusive lock, once it has renewed.
    pub(crate) async fn confirmed_holder(&self, name: &str) -> Result<Option<Entry>> {
        let testimony = Panel::of(self.watcher.view())?.read(&[name]).await?;
        let confirmed = testimony.holders(0).filter(|entry| entry.state == State::Held);
        Ok(confirmed.max_by_key(|entry| entry.token).cloned())
    }
}
