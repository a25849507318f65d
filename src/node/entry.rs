//! The entries of a lock name, as `scripts/entries.lua` packs them.

use bytes::BufMut;

use super::wire::{Packer, Reader};
use crate::{
    Token,
    protocol::{roster::Epoch, terms::Mode, time::Timestamp},
};

/// `scripts/entries.lua` says what each state means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum State {
    Waiting,
    Wanted,
    Granted,
    Copied,
    Held,
    Lingering,
    Revoked,
    Freed,
    Released,
}

impl State {
    const ALL: [Self; 9] = [
        Self::Waiting,
        Self::Wanted,
        Self::Granted,
        Self::Copied,
        Self::Held,
        Self::Lingering,
        Self::Revoked,
        Self::Freed,
        Self::Released,
    ];

    /// Whether the entry keeps others out.
    pub(crate) fn blocks(self) -> bool {
        (Self::Granted..=Self::Revoked).contains(&self)
    }
}

/// One holder or waiter of one name on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    /// With `serial`, the owner.
    pub(crate) client: String,
    pub(crate) serial: i64,
    /// The batch that last changed the entry.
    pub(crate) seq: i64,
    /// The epoch of the owner's last request, unless that was a renewal.
    pub(crate) epoch: Epoch,
    pub(crate) state: State,
    pub(crate) mode: Mode,
    pub(crate) listening: bool,
    pub(crate) permit: u16,
    pub(crate) count: u16,
    pub(crate) ticket: Timestamp,
    pub(crate) token: Token,
    pub(crate) since: Timestamp,
    pub(crate) node_expiry: Timestamp,
    pub(crate) cluster_expiry: Timestamp,
    pub(crate) note: String,
}

impl Entry {
    pub(crate) fn decode_all(value: &[u8]) -> Option<Vec<Self>> {
        Reader(value).until_end(Self::decode)
    }

    fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self {
            client: reader.short_text()?,
            serial: reader.number()?,
            seq: reader.number()?,
            epoch: Epoch(reader.u32()?),
            state: *State::ALL.get(usize::from(reader.u8()?))?,
            mode: match reader.u8()? {
                1 => Mode::Exclusive,
                2 => Mode::Shared,
                3 => Mode::Permit,
                _ => return None,
            },
            listening: reader.u8()? != 0,
            permit: reader.u16()?,
            count: reader.u16()?,
            ticket: reader.time()?,
            token: reader.token()?,
            since: reader.time()?,
            node_expiry: reader.time()?,
            cluster_expiry: reader.time()?,
            note: reader.short_text()?,
        })
    }

    /// Whether the lock script would drop the entry at these times. This is for showing entries;
    /// what a lock depends on is judged by the script.
    pub(crate) fn is_over(&self, node_time: Timestamp, cluster_time: Timestamp) -> bool {
        self.node_expiry <= node_time && self.cluster_expiry <= cluster_time
    }

    pub(crate) fn same_owner(&self, other: &Self) -> bool {
        self.serial == other.serial && self.client == other.client
    }

    /// Packs the entry for a merge into another node, in a new state. Its expiry on the clock of
    /// the node that had it at `read_at` travels as a remaining duration.
    pub(crate) fn pack_for_merge(&self, state: State, read_at: Timestamp, out: &mut Vec<u8>) {
        out.put_short_text(&self.client);
        out.put_number(self.serial);
        out.put_number(self.seq);
        out.put_u32_le(Epoch::NONE.0);
        out.put_slice(&[state as u8, self.mode as u8, self.listening.into()]);
        out.put_u16_le(self.permit);
        out.put_u16_le(self.count);
        let remaining = self.node_expiry.0 - read_at.0;
        for number in [self.ticket.0, self.token.get(), self.since.0, remaining] {
            out.put_number(number);
        }
        out.put_number(self.cluster_expiry.0);
        out.put_short_text(&self.note);
    }
}
