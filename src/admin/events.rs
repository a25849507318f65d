//! Following what happens to locks and nodes. Nodes publish only while somebody watches.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use foldhash::HashMap;
use futures::{Stream, StreamExt, future::join_all, stream};
use serde::Serialize;
use tokio::{sync::mpsc, task::JoinSet, time::sleep};
use wildmatch::WildMatch;

use super::{Admin, NodeStatus, Process, Status};
use crate::{
    Error, Failure, Result, Token,
    node::{
        Subscription,
        entry::{Entry, State},
        published::{Change, Changes},
    },
    protocol::quorum::majority,
    topology::{View, Watcher},
};

/// Nodes stop publishing this long after the last watcher has gone.
const WATCH_LEASE: Duration = Duration::from_secs(3);
/// How many of the nodes' messages may wait for a slow reader.
const BACKLOG: usize = 1024;
/// How many events that lack a quorum of reports are remembered, at least.
const UNCONFIRMED: usize = 100_000;

/// Something that happened.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// A client got a lock. Passes among its own tasks do not show.
    Acquired(LockEvent),
    /// A client released a lock.
    Released(LockEvent),
    /// A lease ran out. This shows when the name is next used or swept.
    Expired(LockEvent),
    /// An operator broke a lock.
    Broken(LockEvent),
    /// A node changed its state.
    Node(NodeStatus),
    /// The reader was too slow, and events were dropped.
    Missed {
        /// How many of the nodes' messages were dropped.
        messages: u64,
    },
}

/// The lock and the holder that an [`Event`] is about.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LockEvent {
    /// The lock's name.
    pub name: String,
    /// As in [`Holder::token`](crate::Holder::token).
    pub token: Token,
    /// `exclusive`, `shared` or `permit`.
    pub mode: &'static str,
    /// The holder.
    #[serde(flatten)]
    pub process: Process,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Acquired,
    Released,
    Expired,
    Broken,
}

/// What one node's change to one name means.
fn interpret<'a>(change: &'a Change, batch: &Changes) -> impl Iterator<Item = (Kind, &'a Entry)> {
    let find = |entries: &'a [Entry], entry: &Entry| entries.iter().find(|e| e.same_owner(entry));
    let is_holding = |entry: &Entry| (State::Granted..=State::Held).contains(&entry.state);
    let ended =
        change.before.iter().filter(move |old| is_holding(old)).filter_map(move |old| match find(
            &change.after,
            old,
        )
        .map(|new| new.state)
        {
            None if old.is_over(batch.node_time, batch.cluster_time) => Some((Kind::Expired, old)),
            None | Some(State::Lingering | State::Released) => Some((Kind::Released, old)),
            _ => None,
        });
    let begun = change.after.iter().filter_map(move |new| {
        let old = find(&change.before, new);
        // A token that is not above the floor is followed by a higher one.
        let is_final = match old.filter(|old| old.state == State::Granted) {
            Some(old) => new.token != old.token,
            None => new.token > batch.floor,
        };
        match new.state {
            State::Granted if is_final => Some((Kind::Acquired, new)),
            State::Revoked | State::Freed if old.is_none_or(|old| old.state < State::Revoked) => {
                Some((Kind::Broken, new))
            }
            _ => None,
        }
    });
    ended.chain(begun)
}

type Key = (Kind, String, String, i64, Token);

/// Turns the reports of single nodes into events, each when a quorum has reported it.
struct Collator {
    pattern: WildMatch,
    recent: HashMap<Key, usize>,
    older: HashMap<Key, usize>,
}

impl Collator {
    fn take(&mut self, batch: &Changes, needed: usize) -> Vec<Event> {
        if self.recent.len() >= UNCONFIRMED {
            self.older = std::mem::take(&mut self.recent);
        }
        let mut events = Vec::new();
        for change in batch.names.iter().filter(|change| self.pattern.matches(&change.name)) {
            for (kind, entry) in interpret(change, batch) {
                let key =
                    (kind, change.name.clone(), entry.client.clone(), entry.serial, entry.token);
                let reports =
                    1 + self.recent.remove(&key).or_else(|| self.older.remove(&key)).unwrap_or(0);
                if reports < needed {
                    self.recent.insert(key, reports);
                    continue;
                }
                let (token, mode, process) = (entry.token, entry.mode.as_str(), Process::of(entry));
                let about = LockEvent { name: key.1, token, mode, process };
                events.push(match kind {
                    Kind::Acquired => Event::Acquired(about),
                    Kind::Released => Event::Released(about),
                    Kind::Expired => Event::Expired(about),
                    Kind::Broken => Event::Broken(about),
                });
            }
        }
        events
    }
}

impl Admin {
    /// Streams what happens to the locks whose names match `pattern` (as in [`locks`](Self::locks)),
    /// and to the nodes, from the time at which this returns. Events are for people and dashboards:
    /// some are lost when nodes fail.
    pub async fn watch(&self, pattern: &str) -> Result<impl Stream<Item = Event> + Send + use<>> {
        let roster = self.look().await?.living()?.clone();
        let channel = format!("redfence:events:{:x}", roster.cluster);
        let (sender, messages) = mpsc::channel::<Vec<u8>>(BACKLOG);
        let missed = Arc::new(AtomicU64::new(0));
        let dropped = missed.clone();
        let deliver = Arc::new(move |message: &[u8]| {
            dropped.fetch_add(sender.try_send(message.to_vec()).is_err().into(), Ordering::Relaxed);
        });

        // Connections of its own keep a flood of events away from any locking.
        let subscription = Subscription { channel: channel.clone(), deliver };
        let watcher = Watcher::start(self.watcher.config.clone(), Some(subscription))?;
        watcher.adopt((*roster).clone());
        let admin = Self::over(Arc::new(watcher));
        let view = admin.look().await?;
        check_listening(&view)?;
        announce(&view, &channel).await;

        let mut announcer = JoinSet::new();
        let topology = Arc::clone(&admin.watcher);
        announcer.spawn(async move {
            loop {
                sleep(WATCH_LEASE / 3).await;
                announce(&topology.view(), &channel).await;
            }
        });

        let (recent, older) = Default::default();
        let collator = Collator { pattern: WildMatch::new(pattern), recent, older };
        let state = (messages, collator, missed, admin.clone(), announcer);
        let locks = stream::unfold(state, async |mut state| {
            let (messages, collator, missed, admin, _) = &mut state;
            let batch = Changes::decode(&messages.recv().await?);
            let needed = majority(admin.watcher.view().members().len());
            let mut events = batch.map(|batch| collator.take(&batch, needed)).unwrap_or_default();
            let messages = missed.swap(0, Ordering::Relaxed);
            events.extend((messages > 0).then_some(Event::Missed { messages }));
            Some((events, state))
        });
        let first = Status::of(&view, &self.watcher.config.namespace);
        let nodes = admin.changes().scan(first, |last, next| {
            let changed = node_events(&std::mem::replace(last, next.clone()), next);
            std::future::ready(Some(changed))
        });
        Ok(stream::select(locks, nodes).flat_map(stream::iter))
    }
}

fn check_listening(view: &View) -> Result<()> {
    let deaf = view.ready().filter(|(_, contact)| !contact.connection.is_listening());
    let denied = || Failure::Denied("the user may not subscribe to `redfence:*`".into());
    let nodes: Vec<_> = deaf.map(|(place, _)| view.blame(place, denied())).collect();
    if view.ready().count() - nodes.len() >= view.living()?.majority() {
        Ok(())
    } else {
        Err(Error::Auth { nodes })
    }
}

async fn announce(view: &View, channel: &str) {
    join_all(view.ready().map(|(_, contact)| contact.connection.watch(channel, WATCH_LEASE))).await;
}

fn node_events(last: &Status, next: Status) -> Vec<Event> {
    let is_known = |node: &NodeStatus| {
        last.nodes.iter().any(|old| (&old.address, old.state) == (&node.address, node.state))
    };
    next.nodes.into_iter().filter(|node| !is_known(node)).map(Event::Node).collect()
}
