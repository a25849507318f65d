//! How much one batch may hold, so that no script keeps a node for long.

use crate::node::wire::BATCH_NAMES;

/// An operation costs a node time for each entry of its name. Many operations on one name, such as
/// the release of a thousand permits, mean many entries too.
const OPERATIONS_PER_NAME: u8 = 8;
const COUNTERS: usize = 4 * BATCH_NAMES;

/// What a batch has taken so far.
pub(super) struct Room {
    names: usize,
    /// By the hash of the name. A collision only puts an operation off until the next batch.
    operations: [u8; COUNTERS],
}

impl Default for Room {
    fn default() -> Self {
        Self { names: 0, operations: [0; COUNTERS] }
    }
}

impl Room {
    pub(super) fn is_full(&self) -> bool {
        self.names >= BATCH_NAMES
    }

    /// Takes in an operation on these names, unless one of them has had its share.
    pub(super) fn admit(&mut self, names: &[String]) -> bool {
        let mut fits = true;
        for name in names {
            let count = &mut self.operations[crc32fast::hash(name.as_bytes()) as usize % COUNTERS];
            fits &= *count < OPERATIONS_PER_NAME;
            *count = count.saturating_add(1);
        }
        // The first operation always fits, however its own names collide.
        fits |= self.names == 0;
        self.names += if fits { names.len() } else { 0 };
        fits
    }
}
