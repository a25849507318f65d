//! The machines that run the stand-in: their clocks, their disks, and their ups and downs.

use std::{collections::BTreeMap, hash::Hash as _};

use rand::RngExt;

use super::{
    network::Scope,
    server::{Hash, Reply, Server},
    world::World,
};
use crate::{
    chaos::history::Event,
    node::{
        entry::Entry,
        published::{Message, News},
        wire::{self, Field},
    },
};

/// The hash of the default namespace.
pub(super) const KEY: &[u8] = b"redfence:default";

/// What a right clock shows when a run begins, in microseconds since 1970.
const BEGINNING: i64 = 1_800_000_000_000_000;

pub(super) fn address(node: usize) -> String {
    format!("node{node}.invalid:6379")
}

/// The node that has this address.
pub(super) fn at(address: &str) -> usize {
    let number = address.strip_prefix("node").and_then(|rest| rest.split_once('.')?.0.parse().ok());
    number.expect("the address of a simulated node")
}

#[derive(Default)]
pub(super) struct Node {
    pub(super) server: Server,
    is_down: bool,
    /// What a stale restart brings back.
    saved: BTreeMap<Vec<u8>, Hash>,
    /// How far its clock is ahead, in microseconds.
    pub(super) offset: i64,
    /// The share of true time that its clock gains.
    pub(super) gain: f64,
    /// The stamp, incarnation and phase that were last recorded.
    gate: Vec<u8>,
    pub(super) commands: u64,
    pub(super) offers: u64,
    /// Kept only in a detailed run.
    pub(super) transcript: Vec<Step>,
}

/// Something that happened to a server.
#[cfg_attr(not(all(feature = "testing", unix)), allow(dead_code, reason = "needs a real server"))]
pub(super) enum Step {
    Command {
        connection: usize,
        time: i64,
        words: Vec<Vec<u8>>,
    },
    HangUp {
        connection: usize,
    },
    /// The namespace's hash was replaced with this one.
    Restore(Hash),
}

impl Node {
    pub(super) fn is_up(&self) -> bool {
        !self.is_down
    }

    pub(super) fn hash(&self) -> &Hash {
        self.server.data.hash(KEY)
    }

    /// The fields that hold entries.
    pub(super) fn names(&self) -> impl Iterator<Item = (&Vec<u8>, &Vec<u8>)> {
        self.hash().iter().filter(|(field, _)| matches!(field[..], [b':' | b'~', ..]))
    }

    pub(super) fn save(&mut self) {
        self.saved = self.server.data.hashes.clone();
    }

    pub(super) fn hang_up(&mut self, connection: usize) {
        self.server.hang_up(connection);
        self.transcript.push(Step::HangUp { connection });
    }

    pub(super) fn flush(&mut self) {
        self.restore(BTreeMap::new());
    }

    fn restore(&mut self, hashes: BTreeMap<Vec<u8>, Hash>) {
        self.server.data.hashes = hashes;
        self.transcript.push(Step::Restore(self.hash().clone()));
    }
}

impl World {
    /// Starts an empty node, whose clock is right.
    pub(super) fn new_node(&mut self) -> usize {
        let mut node = Node::default();
        node.server.run_id = self.rng.random();
        node.server.patch = self.options.flaw.and_then(|flaw| flaw.patch());
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub(super) fn crash(&mut self, node: usize) {
        self.reset(Scope { node: Some(node), ..Scope::default() });
        self.nodes[node].is_down = true;
    }

    /// Starts a node that crashed: empty, or with what it last saved.
    pub(super) fn restart(&mut self, node: usize, stale: bool) {
        let (run_id, flaw, node) = (self.rng.random(), self.options.flaw, &mut self.nodes[node]);
        node.is_down = false;
        if flaw.is_some_and(|flaw| flaw.restart(&mut node.server)) {
            return;
        }
        node.server.restart(run_id);
        node.restore(if stale { node.saved.clone() } else { BTreeMap::new() });
    }

    /// Returns the reply, and the messages that were published.
    pub(super) fn execute(
        &mut self,
        number: usize,
        connection: usize,
        command: &[&[u8]],
    ) -> (Reply, Vec<(usize, Reply)>) {
        let (now, node) = (self.now(), &mut self.nodes[number]);
        (now, number, connection, command[0]).hash(&mut self.digest);
        let time = BEGINNING + node.offset + now.mul_f64(1.0 + node.gain).as_micros() as i64;
        let before = self.options.detailed.then(|| {
            let words = command.iter().map(|word| word.to_vec()).collect();
            node.transcript.push(Step::Command { connection, time, words });
            node.hash().clone()
        });

        node.commands += 1;
        node.server.data.time = time;
        let reply = node.server.execute(connection, command);
        let published = std::mem::take(&mut node.server.data.outbox);
        node.offers += published.iter().filter(|(_, message)| is_offer(message)).count() as u64;

        let mut news = before.map(|before| changes(&before, node.hash(), time)).unwrap_or_default();
        if let Some(gate) = node.hash().get(&b"gate"[..]).filter(|&gate| *gate != node.gate) {
            news.push(format!("gate {}", gate.escape_ascii()));
            node.gate = gate.clone();
        }
        news.into_iter().for_each(|state| self.record(Event::Node { node: number, state }));
        let error = match (command[0], &reply) {
            (_, Reply::Error(error)) => Some(error.clone()),
            (b"EVALSHA", Reply::Bulk(bytes)) => wire::Reply::decode(bytes).and_then(|r| r.trouble),
            _ => None,
        };
        if let Some(error) = error {
            self.record(Event::Failed { what: format!("node {number} replied {error}") });
        }
        (reply, published)
    }
}

fn is_offer(message: &Reply) -> bool {
    let Reply::Push(parts) = message else { return false };
    let Some(Reply::Bulk(bytes)) = parts.last() else { return false };
    matches!(Message::decode(bytes), Some(Message { news: News::Offered(_), .. }))
}

/// Describes the locks that differ, for whoever looks into a failure.
fn changes(before: &Hash, after: &Hash, time: i64) -> Vec<String> {
    let describe = |entry: Entry| {
        let Entry { client, serial, state, mode, permit, token, .. } = entry;
        let left = [entry.node_expiry, entry.cluster_expiry].map(|end| (end.0 - time) / 1000);
        format!("{client:.4}/{serial} {state:?} {mode:?} {permit} token {token}, {left:?} ms left")
    };
    let gone = before.keys().filter(|field| !after.contains_key(*field));
    let fields = after.keys().chain(gone).filter(|field| before.get(*field) != after.get(*field));
    let locks = fields.filter_map(|field| {
        let name = Field::stored(field)?.lock_name()?;
        let entries = Entry::decode_all(after.get(field).map_or(&[], Vec::as_slice))?;
        Some(format!("{name}: {}", Vec::from_iter(entries.into_iter().map(describe)).join("; ")))
    });
    locks.collect()
}
