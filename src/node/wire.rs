//! What the lock script is sent, and what it answers. Numbers are little-endian,
//! and times and tokens travel as doubles, which hold them exactly.

use std::time::Duration;

use bytes::{Buf, BufMut};
use foldhash::{HashMap, HashMapExt};

use super::entry::Entry;
use crate::{
    Token, limits,
    protocol::{
        roster::{Epoch, Roster},
        terms::Mode,
        time::{Bounds, Timestamp},
        vote::{Answer, Prospect},
    },
};

/// A batch is closed once it has this many names. Lua's `unpack` fails near 8,000 values.
pub(crate) const BATCH_NAMES: usize = 1024;

/// A field of the hash that holds entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Field<'a> {
    prefix: u8,
    name: &'a [u8],
}

impl<'a> Field<'a> {
    const LOCK: u8 = b':';

    pub(crate) fn lock(name: &'a str) -> Self {
        Self { prefix: Self::LOCK, name: name.as_bytes() }
    }

    /// A field as the node names it.
    pub(crate) fn stored(field: &'a [u8]) -> Option<Self> {
        let (&prefix, name) = field.split_first()?;
        (name.len() <= limits::NAME_BYTES).then_some(Self { prefix, name })
    }

    /// The name, if this is the field of a lock.
    pub(crate) fn lock_name(self) -> Option<&'a str> {
        str::from_utf8(self.name).ok().filter(|_| self.prefix == Self::LOCK)
    }

    pub(super) fn to_vec(self) -> Vec<u8> {
        [&[self.prefix], self.name].concat()
    }
}

/// `scripts/operations.lua` says what each does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    #[default]
    Touch = 1,
    Merge,
    Release,
    Renew,
    Ask,
}

/// One operation, apart from the names that it is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Op {
    pub(crate) kind: Kind,
    /// With the client's name, the owner.
    pub(crate) serial: u64,
    pub(crate) epoch: Epoch,
    pub(crate) mode: Mode,
    /// Whether a release may grant this request later, if it has to wait.
    pub(crate) takes_offers: bool,
    pub(crate) permit: u16,
    pub(crate) count: u16,
    pub(crate) ticket: Timestamp,
    pub(crate) token: Token,
    pub(crate) since: Timestamp,
    pub(crate) ttl: Duration,
}

/// Encodes a batch once, for all nodes. Equal operations on neighbouring names become one group,
/// which the script works out once.
pub(crate) struct Batch<'a> {
    places: HashMap<Field<'a>, u16>,
    names: Vec<u8>,
    groups: Vec<u8>,
    open: Option<Group<'a>>,
}

struct Group<'a> {
    op: Op,
    payload: &'a [u8],
    first: u16,
    size: u16,
}

impl<'a> Batch<'a> {
    pub(crate) fn with_capacity(names: usize) -> Self {
        let places = HashMap::with_capacity(names);
        Self { places, names: Vec::with_capacity(names * 32), groups: Vec::new(), open: None }
    }

    /// Adds an operation on one name. `payload` is the holder's value, or the entries to merge.
    pub(crate) fn push(&mut self, op: Op, payload: &'a [u8], field: Field<'a>) {
        let next = self.places.len() as u16;
        let place = *self.places.entry(field).or_insert(next);
        if place == next {
            self.names.put_u16_le(field.name.len() as u16 + 1);
            self.names.put_u8(field.prefix);
            self.names.put_slice(field.name);
        }
        match &mut self.open {
            // Comparing no bytes is the common case, and `==` would still call `memcmp`.
            Some(group)
                if group.first + group.size == place
                    && group.op == op
                    && group.payload.iter().eq(payload) =>
            {
                group.size += 1;
            }
            _ => {
                self.close_group();
                self.open = Some(Group { op, payload, first: place, size: 1 });
            }
        }
    }

    fn close_group(&mut self) {
        let Some(Group { op, payload, first, size }) = self.open.take() else { return };
        let out = &mut self.groups;
        out.put_u8(op.kind as u8);
        out.put_u16_le(first);
        out.put_u16_le(size);
        out.put_number(op.serial as i64);
        out.put_u32_le(op.epoch.0);
        out.put_slice(&[op.mode as u8, 1 + u8::from(op.takes_offers)]);
        out.put_u16_le(op.permit);
        out.put_u16_le(op.count);
        for number in [op.ticket.0, op.token.get(), op.since.0, micros(op.ttl)] {
            out.put_number(number);
        }
        out.put_u32_le(payload.len() as u32);
        out.put_slice(payload);
    }

    /// `seq` orders the batches of one client, and `time` is cluster time.
    pub(crate) fn finish(
        mut self,
        seq: u64,
        roster: &Roster,
        time: Bounds,
        plain: bool,
    ) -> Vec<u8> {
        self.close_group();
        let mut out = Vec::with_capacity(64 + self.names.len() + self.groups.len());
        out.put_number(seq as i64);
        out.put_u32_le(roster.stamp.epoch.0);
        for number in [time.lower.0, time.upper.0, micros(roster.horizon)] {
            out.put_number(number);
        }
        out.put_slice(&[roster.leaving.is_some().into(), plain.into()]);
        out.put_u16_le(limits::ENTRIES as u16);
        out.put_u16_le(self.places.len() as u16);
        out.put_slice(&self.names);
        out.put_slice(&self.groups);
        out
    }
}

/// Rounds up, so that no entry is shorter than was asked.
fn micros(span: Duration) -> i64 {
    span.as_secs() as i64 * 1_000_000 + i64::from(span.subsec_nanos().div_ceil(1000))
}

/// How a node took a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reception {
    /// It has another stamp or incarnation, and did nothing.
    Refused,
    /// It is a learner, and carried out only the operations that are no votes.
    Heard,
    Voted,
    /// It voted, but a lease ran out there while the batch was on its way. Its grants count only
    /// once they are confirmed.
    Outdated,
}

/// A node's reply to a batch.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) reception: Reception,
    pub(crate) time: Timestamp,
    pub(crate) floor: Token,
    /// The last error that an operation ran into.
    pub(crate) trouble: Option<String>,
    runs: Vec<(u16, Answer)>,
}

impl Reply {
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let receptions =
            [Reception::Refused, Reception::Heard, Reception::Voted, Reception::Outdated];
        let reception = *receptions.get(usize::from(reader.u8()?))?;
        let (time, floor) = (reader.time()?, reader.token()?);
        let trouble = reader.u8().and_then(|size| reader.bytes(size.into()))?;
        let trouble = (!trouble.is_empty()).then(|| String::from_utf8_lossy(trouble).into());
        let runs = reader.until_end(|reader| Some((reader.u16()?, decode_answer(reader)?)))?;
        Some(Self { reception, time, floor, trouble, runs })
    }

    /// One answer for each name of each operation, in order. Missing ones count as failed.
    pub(crate) fn answers(&self) -> impl Iterator<Item = Answer> {
        let runs = self.runs.iter();
        let answers = runs.flat_map(|&(size, answer)| std::iter::repeat_n(answer, size.into()));
        answers.chain(std::iter::repeat(Answer::Failed))
    }
}

fn decode_answer(reader: &mut Reader<'_>) -> Option<Answer> {
    let (code, number, place) = (reader.u8()?, reader.number()?, reader.u16()?);
    let prospect = Prospect { place, frees_in: Duration::from_micros(number.max(0) as u64) };
    Some(match code {
        0 | 1 => Answer::Granted { permit: number.try_into().ok()?, kept: code == 1 },
        2 => Answer::Held(prospect),
        3 => Answer::Contested(prospect),
        4 => Answer::Revoked,
        5 => Answer::Mismatch(number.try_into().ok()?),
        6 => Answer::Full,
        _ => Answer::Failed,
    })
}

/// Reads what Lua's `struct.pack` wrote. Every method gives `None` on anything else.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn u8(&mut self) -> Option<u8> {
        self.0.try_get_u8().ok()
    }

    pub(super) fn u16(&mut self) -> Option<u16> {
        self.0.try_get_u16_le().ok()
    }

    pub(super) fn u32(&mut self) -> Option<u32> {
        self.0.try_get_u32_le().ok()
    }

    /// A whole number that a double holds exactly, so that sums of a few cannot overflow.
    pub(super) fn number(&mut self) -> Option<i64> {
        let number = self.0.try_get_f64_le().ok()?;
        (number.abs() <= Token::MAX.get() as f64).then_some(number as i64)
    }

    pub(super) fn serial(&mut self) -> Option<u64> {
        self.number()?.try_into().ok()
    }

    pub(super) fn time(&mut self) -> Option<Timestamp> {
        self.number().map(Timestamp)
    }

    pub(super) fn token(&mut self) -> Option<Token> {
        self.number()?.try_into().ok()
    }

    pub(super) fn bytes(&mut self, size: usize) -> Option<&'a [u8]> {
        self.0.split_off(..size)
    }

    pub(super) fn short_text(&mut self) -> Option<String> {
        let size = self.u8()?;
        str::from_utf8(self.bytes(size.into())?).ok().map(str::to_owned)
    }

    pub(super) fn entries(&mut self) -> Option<Vec<Entry>> {
        let size = self.u32()?;
        Entry::decode_all(self.bytes(size as usize)?)
    }

    pub(super) fn until_end<T>(mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| item(&mut self))).collect()
    }
}

/// Writes what Lua's `struct.unpack` reads.
pub(crate) trait Packer: BufMut {
    fn put_number(&mut self, number: i64) {
        self.put_f64_le(number as f64);
    }

    /// The text must be shorter than 256 bytes.
    fn put_short_text(&mut self, text: &str) {
        self.put_u8(text.len() as u8);
        self.put_slice(text.as_bytes());
    }
}

impl Packer for Vec<u8> {}
