//! Copying leases and tokens from one node to another, a page at a time, under live traffic.

use std::time::Duration;

use super::{Node, Setback, Topology, steps::record};
use crate::{
    Failure, clock,
    node::{
        Connection, Page,
        entry::State,
        wire::{BATCH_NAMES, Batch, Field, Kind, Op},
    },
    protocol::{
        roster::{Epoch, Roster},
        vote::Answer,
    },
};

/// Small enough that merging a page blocks a server for a millisecond or two.
const PAGE_NAMES: usize = 200;

/// How long to copy before storing the progress and planning again.
const STINT: Duration = Duration::from_millis(100);

impl Topology {
    /// Merges `source` into `target` from `cursor` on, for one stint.
    ///
    /// Both have installed `roster`, so the source accepts no request of an earlier epoch, and the
    /// target remembers every release that a page could undo.
    pub(super) async fn copy(
        &self,
        roster: &Roster,
        source: &Node,
        target: &Node,
        cursor: u64,
    ) -> Result<(), Setback> {
        let ((from, from_gate), (to, to_gate)) = (line(roster, source)?, line(roster, target)?);
        let mut cursor = Some(cursor).filter(|_| !from.is(to));
        let until = clock::now() + STINT;
        while let Some(at) = cursor.filter(|_| clock::now() < until) {
            let page = from.scan(&from_gate, at, PAGE_NAMES).await.map_err(Setback::on(source))?;
            self.merge(roster, to, &to_gate, &page).await.map_err(Setback::on(target))?;
            cursor = page.next;
        }
        let old = record(target)?;
        self.revise(target, old, &old.copied(roster, record(source)?.incarnation.nonce, cursor))
            .await
    }

    async fn merge(
        &self,
        roster: &Roster,
        to: &Connection,
        gate: &str,
        page: &Page,
    ) -> Result<(), Failure> {
        let mut locks = portable(page, roster.stamp.epoch);
        // Equal entries next to each other are merged in one go.
        locks.sort_unstable();
        // The source's highest token becomes the floor (P2), even if there is nothing else.
        locks.push((Vec::new(), ""));

        let op = Op { kind: Kind::Merge, token: page.highest, ..Op::default() };
        for chunk in locks.chunks(BATCH_NAMES) {
            let mut batch = Batch::with_capacity(chunk.len());
            chunk.iter().for_each(|(entries, name)| batch.push(op, entries, Field::lock(name)));
            let time = self.view().time().ok_or(Failure::Changing)?;
            let reply = to.run(gate, &batch.finish(0, roster, time, false)).await?;
            if reply.answers().take(chunk.len()).any(|answer| answer == Answer::Failed) {
                return Err(Failure::Server("it could not merge a lock".into()));
            }
        }
        Ok(())
    }
}

fn line<'a>(roster: &Roster, node: &'a Node) -> Result<(&'a Connection, String), Setback> {
    let gate = Connection::gate(roster.stamp, &record(node)?.incarnation);
    Ok((&node.contact().ok_or(Setback::Overtaken)?.connection, gate))
}

/// The entries that must be copied, packed, with their names.
///
/// A grant that was asked for in this epoch is left out: if it is part of a quorum, that quorum
/// stands without the copy. Copying it would only spread the stray grants of busy locks.
fn portable(page: &Page, epoch: Epoch) -> Vec<(Vec<u8>, &str)> {
    let locks = page.locks.iter().map(|(name, entries)| {
        let mut packed = Vec::new();
        for entry in entries {
            let state = match entry.state {
                State::Waiting | State::Wanted | State::Released => continue,
                State::Granted if entry.epoch == epoch => continue,
                State::Granted | State::Copied | State::Held => State::Copied,
                State::Lingering | State::Revoked | State::Freed => entry.state,
            };
            entry.pack_for_merge(state, page.read_at, &mut packed);
        }
        (packed, name.as_str())
    });
    locks.filter(|(packed, _)| !packed.is_empty()).collect()
}
