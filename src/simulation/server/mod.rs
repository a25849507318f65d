//! A stand-in for Redis, with the commands that the client and its scripts call and no others.
//! `tests` compares it with a real server.

mod lua;
mod packing;
mod resp;
#[cfg(all(feature = "testing", unix))]
mod tests;

use std::{collections::BTreeMap, rc::Rc};

pub(super) use self::{
    lua::Patch,
    resp::{Reply, take_command},
};
use self::{lua::Script, resp::number};

pub(super) type Hash = BTreeMap<Vec<u8>, Vec<u8>>;

/// One server. Its connections are known by their numbers.
#[derive(Default)]
pub(super) struct Server {
    pub(super) run_id: u64,
    pub(super) data: Data,
    pub(super) patch: Option<Patch>,
    scripts: Vec<Rc<Script>>,
}

/// What a script can reach.
#[derive(Default)]
pub(super) struct Data {
    pub(super) hashes: BTreeMap<Vec<u8>, Hash>,
    /// The clock, in microseconds since 1970.
    pub(super) time: i64,
    /// To Redis, `COUNT` is only a hint. Short pages let a copy of a few names be interrupted.
    pub(super) longest_page: Option<usize>,
    /// Published messages, and the connections that they are for.
    pub(super) outbox: Vec<(usize, Reply)>,
    subscribers: Vec<(Vec<u8>, usize)>,
}

impl Server {
    pub(super) fn execute(&mut self, connection: usize, command: &[&[u8]]) -> Reply {
        match command {
            [b"HELLO", b"3"] => Reply::Map(vec![(Reply::bulk("proto"), Reply::Integer(3))]),
            [b"INFO", b"server"] => {
                Reply::bulk(format!("redis_mode:standalone\r\nrun_id:{:x}\r\n", self.run_id))
            }
            [b"INFO", b"replication"] => Reply::bulk("role:master\r\n"),
            [b"SUBSCRIBE", channel] => {
                self.data.subscribers.push((channel.to_vec(), connection));
                Reply::Push(vec![Reply::bulk("subscribe"), Reply::bulk(*channel), Reply::count(1)])
            }
            [b"SCRIPT", b"LOAD", source] => {
                let script = Script::load(source, self.patch);
                if !self.scripts.iter().any(|known| Rc::ptr_eq(known, &script)) {
                    self.scripts.push(script.clone());
                }
                Reply::bulk(script.hash.as_str())
            }
            [b"EVALSHA", hash, key_count, words @ ..] => {
                let (keys, arguments) = words.split_at(number(key_count));
                match self.scripts.iter().find(|script| script.hash.as_bytes() == *hash) {
                    Some(script) => script.run(&mut self.data, keys, arguments),
                    None => Reply::Error("NOSCRIPT No matching script".into()),
                }
            }
            _ => self.data.execute(command),
        }
    }

    /// Begins a new run, which has no scripts.
    pub(super) fn restart(&mut self, run_id: u64) {
        self.run_id = run_id;
        self.scripts.clear();
    }

    pub(super) fn hang_up(&mut self, connection: usize) {
        self.data.subscribers.retain(|&(_, other)| other != connection);
    }

    /// Whether the patch has met the text that it replaces.
    pub(super) fn is_patched(&self) -> bool {
        self.scripts.iter().any(|script| script.is_patched)
    }
}

impl Data {
    fn execute(&mut self, command: &[&[u8]]) -> Reply {
        match command {
            [b"TIME"] => {
                let parts = [self.time / 1_000_000, self.time % 1_000_000];
                Reply::Array(parts.map(|part| Reply::bulk(part.to_string())).into())
            }
            [b"HLEN", key] => Reply::count(self.hash(key).len()),
            [b"HMGET", key, fields @ ..] if !fields.is_empty() => {
                let hash = self.hash(key);
                let value =
                    |field: &&[u8]| hash.get(*field).cloned().map_or(Reply::Nil, Reply::Bulk);
                Reply::Array(fields.iter().map(value).collect())
            }
            [b"HSET", key, pairs @ ..] if !pairs.is_empty() && pairs.len() % 2 == 0 => {
                let hash = self.hashes.entry(key.to_vec()).or_default();
                let old = pairs.chunks(2).map(|pair| hash.insert(pair[0].into(), pair[1].into()));
                Reply::count(old.filter(Option::is_none).count())
            }
            [b"HDEL", key, fields @ ..] if !fields.is_empty() => {
                let Some(hash) = self.hashes.get_mut(*key) else { return Reply::count(0) };
                let removed = fields.iter().filter_map(|field| hash.remove(*field)).count();
                self.hashes.retain(|_, hash| !hash.is_empty());
                Reply::count(removed)
            }
            [b"HSCAN", key, cursor, b"COUNT", count] => {
                self.scan(key, number(cursor), number(count))
            }
            [b"UNLINK", key] => Reply::count(self.hashes.remove(*key).iter().count()),
            [b"PUBLISH", channel, message] => {
                let before = self.outbox.len();
                for &(_, connection) in self.subscribers.iter().filter(|(c, _)| c == channel) {
                    let push = [b"message", *channel, *message].map(Reply::bulk);
                    self.outbox.push((connection, Reply::Push(push.into())));
                }
                Reply::count(self.outbox.len() - before)
            }
            _ => panic!("the stand-in for Redis lacks {}", command.join(&b' ').escape_ascii()),
        }
    }

    pub(super) fn hash(&self, key: &[u8]) -> &Hash {
        static EMPTY: Hash = Hash::new();
        self.hashes.get(key).unwrap_or(&EMPTY)
    }

    /// Goes through the fields by their checksums, so that a scan finds every field that is there
    /// throughout, and may or may not find the others.
    fn scan(&self, key: &[u8], cursor: usize, count: usize) -> Reply {
        let placed = self.hash(key).iter().map(|pair| (crc32fast::hash(pair.0) as usize, pair));
        let mut rest: Vec<_> = placed.filter(|&(place, _)| place >= cursor).collect();
        rest.sort_unstable();
        let size = self.longest_page.unwrap_or(count).min(count);
        let next = rest.get(size).map_or(0, |&(place, _)| place);
        let page = rest.iter().take(size).flat_map(|&(_, (field, value))| [field, value]);
        let page = Reply::Array(page.cloned().map(Reply::Bulk).collect());
        Reply::Array(vec![Reply::bulk(next.to_string()), page])
    }
}
