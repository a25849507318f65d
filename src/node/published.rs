//! What the lock script publishes: to the owner of an entry, and to whoever watches.

use super::{
    entry::Entry,
    wire::{Field, Reader},
};
use crate::{
    Token,
    protocol::{offer::Offer, time::Timestamp},
};

/// A node's message to the owner of an entry. Losing one costs only time.
#[derive(Debug)]
pub(crate) struct Message {
    pub(crate) news: News,
    pub(crate) serial: u64,
    pub(crate) name: String,
}

#[derive(Debug)]
pub(crate) enum News {
    /// It is the owner's turn to ask.
    Go,
    /// The entry is in the way of somebody who comes first, unless its owner holds the lock.
    Yield,
    /// An operator broke the lock.
    Broken,
    /// A release has granted the entry, on the node that is ready behind this gate.
    Offered(Box<(Offer, String)>),
}

impl Message {
    /// A message that only probes whether the client is there gives `None`.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let (code, serial) = (reader.u8()?, reader.serial()?);
        let news = match code {
            0 => News::Go,
            1 => News::Yield,
            2 => News::Broken,
            3 => {
                let (asked, token, permit) = (reader.serial()?, reader.token()?, reader.u16()?);
                let release = (reader.short_text()?, reader.serial()?);
                let offer = Offer { asked, release, token, permit };
                News::Offered(Box::new((offer, reader.short_text()?)))
            }
            _ => return None,
        };
        Some(Self { news, serial, name: Field::stored(reader.0)?.lock_name()?.to_owned() })
    }
}

/// What one batch changed on one node. It is published only while somebody watches.
#[derive(Debug)]
pub(crate) struct Changes {
    pub(crate) node_time: Timestamp,
    pub(crate) cluster_time: Timestamp,
    pub(crate) floor: Token,
    pub(crate) names: Vec<Change>,
}

#[derive(Debug)]
pub(crate) struct Change {
    pub(crate) name: String,
    pub(crate) before: Vec<Entry>,
    pub(crate) after: Vec<Entry>,
}

impl Changes {
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let (node_time, cluster_time, floor) = (reader.time()?, reader.time()?, reader.token()?);
        let names = reader.until_end(|reader| {
            let size = reader.u16()?;
            let field = Field::stored(reader.bytes(size.into())?)?;
            let (before, after) = (reader.entries()?, reader.entries()?);
            Some(field.lock_name().map(|name| Change { name: name.to_owned(), before, after }))
        })?;
        Some(Self { node_time, cluster_time, floor, names: names.into_iter().flatten().collect() })
    }
}
