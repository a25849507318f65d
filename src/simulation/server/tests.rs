//! The stand-in against a real server. Both get the commands that a node got in a simulated run,
//! and must send the same replies and messages, and end up with the same hash.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    net::TcpStream,
    time::Duration,
};

use redis::{Parser, Value};

use super::{Reply, Server};
use crate::{
    simulation::{
        nodes::{KEY, Step},
        run::run,
        world::Options,
    },
    testing::LocalCluster,
};

/// Goes before each script on the real server, so that it reads the simulated time from a key.
const SIMULATED_TIME: &str = "
    local redis = { pcall = redis.pcall, call = function(command, ...)
      if command == 'TIME' then return redis.call('HMGET', 'time', 'seconds', 'micros') end
      return redis.call(command, ...)
    end }
";

/// What the client calls. The scripts call the rest.
const COMMANDS: [&str; 9] =
    ["EVALSHA", "HELLO", "HLEN", "HMGET", "HSCAN", "INFO", "SCRIPT", "SUBSCRIBE", "TIME"];

/// The connection on which the test sets things up.
const OWN: usize = usize::MAX;

struct Twins {
    stand_in: Server,
    address: String,
    connections: BTreeMap<usize, (TcpStream, Parser)>,
    /// For the hash of each script, that of its twin on the real server.
    hashes: BTreeMap<Vec<u8>, String>,
    messages: usize,
}

impl Twins {
    fn send(&mut self, connection: usize, words: &[&[u8]]) {
        let (stream, _) = self.connections.entry(connection).or_insert_with(|| {
            let stream = TcpStream::connect(&self.address).unwrap();
            stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            (stream, Parser::new())
        });
        stream.write_all(&redis::Cmd::new().arg(words).get_packed_command()).unwrap();
    }

    fn receive(&mut self, connection: usize) -> Value {
        let (stream, parser) = self.connections.get_mut(&connection).unwrap();
        parser.parse_value(stream).expect("the real server sends as much as the stand-in")
    }

    fn ask_real(&mut self, connection: usize, words: &[&[u8]]) -> Value {
        self.send(connection, words);
        self.receive(connection)
    }

    fn follow(&mut self, step: &Step) {
        match step {
            Step::Command { connection, time, words } => {
                self.stand_in.data.time = *time;
                let [seconds, micros] = [time / 1_000_000, time % 1_000_000].map(|n| n.to_string());
                let set = ["HSET", "time", "seconds", &seconds, "micros", &micros];
                self.ask_real(OWN, &set.map(str::as_bytes));
                self.compare(*connection, &Vec::from_iter(words.iter().map(Vec::as_slice)));
            }
            Step::HangUp { connection } => {
                self.stand_in.hang_up(*connection);
                // Closing alone would leave it open when the server notices.
                self.ask_real(*connection, &[b"UNSUBSCRIBE"]);
                self.connections.remove(connection);
            }
            Step::Restore(hash) => {
                self.compare(OWN, &[b"UNLINK", KEY]);
                hash.iter()
                    .for_each(|(field, value)| self.compare(OWN, &[b"HSET", KEY, field, value]));
            }
        }
    }

    fn compare(&mut self, connection: usize, command: &[&[u8]]) {
        let reply = self.stand_in.execute(connection, command);
        match (command, &reply) {
            // These tell of the server itself, so only what the client reads must be there.
            ([b"HELLO", ..], _) => {
                return assert!(matches!(self.ask_real(connection, command), Value::Map(_)));
            }
            ([b"INFO", _], Reply::Bulk(ours)) => {
                let real: String =
                    redis::from_redis_value(self.ask_real(connection, command)).unwrap();
                let mut lines = str::from_utf8(ours).unwrap().lines();
                let is_there = |line: &str| {
                    let line = if line.starts_with("run_id:") { "run_id:" } else { line };
                    real.replace("server_mode", "redis_mode").contains(line)
                };
                return assert!(lines.all(is_there), "{real}");
            }
            ([b"TIME"], _) => self.send(connection, &[b"HMGET", b"time", b"seconds", b"micros"]),
            ([b"SCRIPT", load, source], Reply::Bulk(hash)) => {
                let twin = [SIMULATED_TIME.as_bytes(), source].concat();
                let twin = self.ask_real(connection, &[b"SCRIPT", load, &twin]);
                self.hashes.insert(hash.clone(), redis::from_redis_value(twin).unwrap());
                self.send(connection, command);
            }
            ([b"EVALSHA", hash, rest @ ..], _) => {
                let twin = self.hashes[*hash].clone();
                self.send(connection, &[&[b"EVALSHA", twin.as_bytes()], rest].concat());
            }
            // The cursors of two servers do not compare, so each scan is of the whole hash.
            ([b"HSCAN", key, cursor, rest @ ..], _) if *cursor != b"0" => {
                return self.compare(connection, &[&[b"HSCAN", *key, b"0"], rest].concat());
            }
            _ => self.send(connection, command),
        }

        let mut sent = std::mem::take(&mut self.stand_in.data.outbox);
        self.messages += sent.len();
        sent.push((connection, reply));
        // Versions of Redis differ in whether a reply goes before the caller's own messages.
        let is_scan = command[0] == b"HSCAN" || command[0] == b"EVALSHA";
        let mut real = Vec::from_iter(sent.iter().map(|&(to, _)| (to, self.receive(to))));
        let mut ours = Vec::from_iter(sent.iter().map(|(to, reply)| (*to, parse(reply))));
        for values in [&mut real, &mut ours] {
            values.sort_by_key(|(to, value)| (*to, matches!(value, Value::Push { .. })));
            values.iter_mut().filter(|_| is_scan).for_each(|(_, value)| sort_fields(value));
        }
        assert_eq!(ours, real, "after {}", command.join(&b' ').escape_ascii());
    }
}

fn parse(reply: &Reply) -> Value {
    let mut bytes = Vec::new();
    reply.encode(&mut bytes);
    redis::parse_redis_value(&bytes).unwrap()
}

/// Scans and sweeps give fields in no particular order.
fn sort_fields(value: &mut Value) {
    let Value::Array(items) = value else { return };
    let key = |value: &Value| redis::from_redis_value_ref::<Vec<u8>>(value).unwrap();
    match items.as_mut_slice() {
        [_, Value::Array(page)] => page.as_chunks_mut().0.sort_by_key(|[field, _]| key(field)),
        names => names.sort_by_key(key),
    }
}

#[test]
fn the_stand_in_answers_as_a_real_server_does() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let real = runtime.block_on(LocalCluster::builder().nodes(1).uninitialised().start()).unwrap();
    let (stand_in, address) = (Server::default(), real.address(0));
    let (connections, hashes) = Default::default();
    let mut twins = Twins { stand_in, address, connections, hashes, messages: 0 };

    let mut unmet = BTreeSet::from(COMMANDS.map(str::as_bytes));
    for seed in 0.. {
        if seed >= 12 && unmet.is_empty() {
            break;
        }
        assert!(seed < 100, "no run has {unmet:?}");
        let outcome = run(seed, Options { detailed: true, flaw: None });
        twins.compare(OWN, &[b"UNLINK", KEY]);
        for step in &outcome.nodes[0].transcript {
            twins.follow(step);
            twins.compare(OWN, &[b"HSCAN", KEY, b"0", b"COUNT", b"1000"]);
            if let Step::Command { words, .. } = step {
                unmet.remove(words[0].as_slice());
            }
        }
        let open = Vec::from_iter(twins.connections.keys().copied().filter(|&open| open != OWN));
        open.into_iter().for_each(|connection| twins.follow(&Step::HangUp { connection }));
    }
    assert!(twins.messages > 0, "nothing was published");
}
