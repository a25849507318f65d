//! Reading and writing a node's state, outside the engine's batches.

use std::time::Duration;

use redis::{InfoDict, pipe};

use super::{
    Connection,
    connection::{Time, timestamp},
    entry::Entry,
    failure::unreadable,
    scripts,
    wire::{Field, Packer, Reader, Reception, Reply},
};
use crate::{
    Failure, Token, clock,
    protocol::{
        record::{Observation, Phase, Record, Server},
        roster::{Incarnation, Stamp},
        time::{Moment, Timestamp},
    },
};

/// The version of everything that is stored in the hash.
const FORMAT: u32 = 1;

/// The fields that hold no entries, in the order in which `inspect` takes them apart.
const OWN_FIELDS: [&str; 11] = [
    "format", "record", "tokens", "since", "writer", "written", "sweep", "revision", "gate",
    "watched", "lapsed",
];

type Bytes = Vec<u8>;

/// What one look at a node showed.
#[derive(Clone, Debug)]
pub(crate) struct Report {
    pub(crate) seen: Observation,
    pub(crate) asked: Moment,
    pub(crate) latency: Duration,
    /// Who last worked on the record, and how long before this look.
    pub(crate) worker: Option<(Bytes, Duration)>,
    /// How many names have entries, expired ones too.
    pub(crate) names: u64,
    /// How long before this look the node was last swept.
    pub(crate) swept: Option<Duration>,
}

/// A compare-and-set of a node's record.
pub(crate) struct Write<'a> {
    pub(crate) old: Option<&'a Record>,
    pub(crate) new: &'a Record,
    /// Tells other clients that this one is at work, so that they keep out of its way.
    pub(crate) worker: Option<&'a str>,
}

/// Some of a node's locks.
pub(crate) struct Page {
    pub(crate) locks: Vec<(String, Vec<Entry>)>,
    /// The node's clock, before the locks were read.
    pub(crate) read_at: Timestamp,
    /// The highest token that the node has seen, after the locks were read.
    pub(crate) highest: Token,
    /// Where a scan goes on, unless it has reached the end.
    pub(crate) next: Option<u64>,
}

impl Connection {
    /// What the lock script compares, on a node that is ready under `stamp`.
    pub(crate) fn gate(stamp: Stamp, incarnation: &Incarnation) -> String {
        let Incarnation { run_id, nonce } = incarnation;
        format!("{:x}.{} {nonce:x} {run_id}", stamp.generation.id, stamp.epoch.0)
    }

    pub(crate) async fn inspect(&self) -> Result<Report, Failure> {
        let mut look = pipe();
        look.cmd("INFO").arg("replication");
        look.cmd("HMGET").arg(self.key()).arg(&OWN_FIELDS).hlen(self.key()).cmd("TIME");
        let asked = clock::now();
        // Deletes nothing, but fails on a server that takes no writes, which cannot vote.
        let mut probe = pipe();
        probe.hdel(self.key(), "").ignore();
        let (seen, writable) = futures::join!(self.query(&look), self.query::<()>(&probe));
        let (info, fields, size, time): (InfoDict, Vec<Option<Bytes>>, u64, Time) = seen?;
        let now = timestamp(time);
        self.note_time(now, asked);

        if info.get::<String>("role").as_deref() != Some("master") {
            return Err(Failure::NotMaster("a replica"));
        }
        writable?;
        let promotion = info.get::<String>("master_replid2").filter(|id| id.contains(|c| c != '0'));
        let names = size.saturating_sub(fields.iter().flatten().count() as u64);
        let [format, record, tokens, since, writer, written, sweep, ..] = fields.as_slice() else {
            return Err(unreadable("state"));
        };
        if let Some(format) = parse::<u32>(format).filter(|&format| format > FORMAT) {
            return Err(Failure::NewerFormat(format));
        }
        let ago = |time| now.since(Timestamp(parse(time)?));
        Ok(Report {
            seen: Observation {
                server: Server { run_id: self.run_id().to_owned(), promotion },
                record: record.as_deref().map(decode_record).transpose()?,
                age: ago(since),
                highest: highest(tokens.as_deref())?,
            },
            asked,
            latency: clock::now() - asked,
            worker: writer.clone().zip(ago(written)),
            names,
            swept: sweep.as_deref().and_then(|sweep| now.since(Reader(sweep).time()?)),
        })
    }

    /// Returns whether the record was still the old one. A first record empties the node.
    pub(crate) async fn write(
        &self,
        Write { old, new, worker }: Write<'_>,
    ) -> Result<bool, Failure> {
        let revision =
            |record: &Record| format!("{:x}.{}", record.incarnation.nonce, record.revision);
        let gate = match new.installed().map(|roster| Self::gate(roster.stamp, &new.incarnation)) {
            Some(gate) if new.phase == Phase::Ready => gate,
            Some(gate) => gate + " learner",
            None => format!("{:x} {:?}", new.incarnation.nonce, new.phase),
        };
        let floor = new.installed().map(|roster| roster.stamp.generation.floor).unwrap_or_default();
        let mut call = scripts::RECORD.on(self.key());
        call.arg(old.map(revision).unwrap_or_default()).arg(revision(new));
        call.arg(serde_json::to_vec(new).map_err(|_| unreadable("record"))?).arg(gate).arg(FORMAT);
        call.arg(worker.unwrap_or("")).arg(floor.get()).arg(new.revision == 0);
        let (written,) = self.query(pipe().add_command(call)).await?;
        Ok(written)
    }

    /// Runs a batch of operations that have no owner.
    pub(crate) async fn run(&self, gate: &str, batch: &[u8]) -> Result<Reply, Failure> {
        let reply = self.in_time(self.send(gate, "", batch, false)).await?;
        if reply.reception == Reception::Refused { Err(Failure::Changing) } else { Ok(reply) }
    }

    /// About `count` locks from `cursor` on, if the node is ready behind `gate`.
    pub(crate) async fn scan(
        &self,
        gate: &str,
        cursor: u64,
        count: usize,
    ) -> Result<Page, Failure> {
        let mut read = pipe();
        read.cmd("TIME").cmd("HSCAN").arg(self.key()).arg(cursor).arg("COUNT").arg(count);
        read.cmd("HMGET").arg(self.key()).arg(&["gate", "tokens"]);
        let (time, (next, fields), own): (_, (u64, Vec<(Bytes, Bytes)>), _) =
            self.query(&read).await?;
        let locks = fields.iter().filter_map(|(field, value)| {
            Some((Field::stored(field)?.lock_name()?, value.as_slice()))
        });
        Page::new(gate, time, locks, own, Some(next).filter(|&next| next != 0))
    }

    /// These locks, in this order, if the node is ready behind `gate`. `names` must not be empty.
    pub(crate) async fn read(&self, gate: &str, names: &[&str]) -> Result<Page, Failure> {
        let fields: Vec<_> = names.iter().map(|name| Field::lock(name).to_vec()).collect();
        let mut read = pipe();
        read.cmd("TIME").cmd("HMGET").arg(self.key()).arg(fields);
        read.cmd("HMGET").arg(self.key()).arg(&["gate", "tokens"]);
        let (time, values, own): (_, Vec<Option<Bytes>>, _) = self.query(&read).await?;
        let value = |place: usize| values.get(place).and_then(Option::as_deref).unwrap_or_default();
        let locks = names.iter().enumerate().map(|(place, name)| (*name, value(place)));
        Page::new(gate, time, locks, own, None)
    }

    /// The next fields to check for expired entries, unless some client was given some less than
    /// `pause` ago.
    pub(crate) async fn sweep(&self, pause: Duration, count: usize) -> Result<Vec<Bytes>, Failure> {
        let mut call = scripts::SWEEP.on(self.key());
        call.arg(pause.as_micros() as u64).arg(count);
        let (fields,) = self.query(pipe().add_command(call)).await?;
        Ok(fields)
    }

    /// Has the node publish its changes on `channel` for the next `span`.
    pub(crate) async fn watch(&self, channel: &str, span: Duration) -> Result<(), Failure> {
        let mut value = Vec::new();
        value.put_number(self.clock().at(clock::now() + span).upper.0);
        value.put_short_text(channel);
        self.query(pipe().hset(self.key(), "watched", value).ignore()).await
    }
}

impl Page {
    /// A gate never comes back once it has changed. So the one read last vouches for the whole.
    fn new<'a>(
        expected: &str,
        time: Time,
        locks: impl Iterator<Item = (&'a str, &'a [u8])>,
        (gate, tokens): (Option<Bytes>, Option<Bytes>),
        next: Option<u64>,
    ) -> Result<Self, Failure> {
        if gate.as_deref() != Some(expected.as_bytes()) {
            return Err(Failure::Changing);
        }
        let locks = locks.map(|(name, value)| Some((name.to_owned(), Entry::decode_all(value)?)));
        let locks = locks.collect::<Option<_>>().ok_or_else(|| unreadable("locks"))?;
        Ok(Self { locks, read_at: timestamp(time), highest: highest(tokens.as_deref())?, next })
    }
}

fn parse<T: std::str::FromStr>(field: &Option<Bytes>) -> Option<T> {
    str::from_utf8(field.as_deref()?).ok()?.parse().ok()
}

pub(super) fn decode_record(json: &[u8]) -> Result<Record, Failure> {
    let record = serde_json::from_slice::<Record>(json).ok().filter(Record::is_sound);
    record.ok_or_else(|| unreadable("record"))
}

fn highest(tokens: Option<&[u8]>) -> Result<Token, Failure> {
    let Some(mut reader) = tokens.map(Reader) else { return Ok(Token::default()) };
    reader.token().and_then(|_floor| reader.token()).ok_or_else(|| unreadable("tokens"))
}
