//! States that show that a scenario gets to the point.

use super::{
    healer::Task,
    node::{Entry, Node, State},
    scenario::{Change, Goal},
    world::World,
};
use crate::protocol::{paxos, roster::Roster};

/// The ready nodes that have an entry of a holder: the node, its roster, the holder and the entry.
fn holdings(world: &World) -> impl Iterator<Item = (&Node, &Roster, usize, Entry)> {
    world.holders().flat_map(|holder| {
        let nodes = world.nodes.iter();
        nodes.filter_map(move |node| Some((node, node.ready_in()?, holder, node.entries[holder]?)))
    })
}

pub(super) const CONFIRMED: Goal = ("a confirmation finds its grant kept", |_, world| {
    let requests = world.clients.iter().flat_map(|client| &client.request);
    let mut votes = requests.flat_map(|r| r.confirms.iter().filter_map(|seat| r.votes[seat]));
    votes.any(|vote| vote.kept)
});

pub(super) const TWO_GRANTS: Goal =
    ("the lock is granted twice", |_, world| world.tokens.len() > 1);

pub(super) const COPIED: Goal = ("a ready node has a valid guard by copy", |_, world| {
    holdings(world).any(|(.., entry)| entry.state == State::Copied)
});

pub(super) const OPPOSED: Goal = ("a renewal counts beside a rival", |_, world| {
    holdings(world).any(|(node, _, holder, entry)| {
        entry.state == State::Held && node.entries[1 - holder].is_some()
    })
});

pub(super) const CONFIRMS_LATE: Goal = ("a rival of a valid guard has to confirm", |_, world| {
    world.clients[0].guard.is_some() && world.clients[1].confirms.is_some()
});

pub(super) const LAST_EPOCH: Goal = ("a second grant follows every change", |scenario, world| {
    let removals = scenario.changes.iter().filter(|change| matches!(change, Change::Remove(_)));
    let last = 1 + scenario.losses.len() + scenario.changes.len() + removals.count();
    let is_last = |(.., entry): (_, _, _, Entry)| entry.epoch.0 as usize == last;
    world.tokens.len() > 1 && holdings(world).any(is_last) && world.is_whole(scenario)
});

pub(super) const NEW_GENERATION: Goal = ("a second grant is in a new generation", |_, world| {
    let is_new = |roster: &Roster| roster.stamp.generation != world.chosen[0].stamp.generation;
    world.tokens.len() > 1 && holdings(world).any(|(_, roster, ..)| is_new(roster))
});

pub(super) const DUEL: Goal = ("two different rosters are accepted at once", |_, world| {
    let records = world.nodes.iter().filter_map(|node| node.record.as_deref());
    let accepted: Vec<_> = records.filter_map(|r| paxos::unfinished([r].into_iter())).collect();
    accepted.windows(2).any(|pair| pair[0].stamp == pair[1].stamp && pair[0] != pair[1])
});

pub(super) const RIVAL_COPIES: Goal = ("two healers copy at once", |_, world| {
    world.healers.iter().filter(|healer| matches!(healer.task, Task::Copying(_))).count() > 1
});

pub(super) const REFOUNDED: Goal = ("a new generation is whole", |scenario, world| {
    world.newest().stamp.generation != world.chosen[0].stamp.generation && world.is_whole(scenario)
});

pub(super) const SUCCEEDED: Goal = ("a guard outlives the first seat", |scenario, world| {
    world.newest().seats[0].number > 1 && world.is_whole(scenario) && world.holders().count() > 0
});
