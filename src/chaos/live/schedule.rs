//! The faults that a seed stands for. They come in lanes: those of one lane follow each other, and
//! those of different lanes overlap.

use std::{ops::Range, time::Duration};

use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, IteratorRandom, SliceRandom},
};

use super::{CLIENTS, SEATS, SPARE};
use crate::testing::Direction;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NodeHarm {
    Kill,
    RestartEmpty,
    RestartStale,
    Freeze,
    Flush,
    OutOfMemory,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum LinkHarm {
    CutOff,
    BlackHole(Direction),
    Stall(Direction),
    Delay(Duration),
    CutReplies,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fault {
    /// The nodes are in ascending order.
    Nodes(NodeHarm, Vec<usize>),
    /// Each link is a client's place and a node.
    Links(LinkHarm, Vec<(usize, usize)>),
    ClockStep {
        node: usize,
        seconds: i64,
    },
    KillClient(usize),
    PauseClient(usize),
    /// The spare gets a seat for a while.
    Grow,
    /// A node is without its seat for a while.
    Shrink(usize),
    /// The spare has a node's seat for a while.
    Replace(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Entry {
    /// The calm since the lane's last fault.
    pub after: Duration,
    pub fault: Fault,
    pub lasts: Duration,
}

type Card = Box<dyn Fn(&mut StdRng) -> Fault + Send + Sync>;

/// Deals its kinds of fault like cards, so that none repeats before all have come.
pub(super) struct Lane {
    deck: Vec<Card>,
    dealt: usize,
    calm_ms: Range<u64>,
    lasts_ms: Range<u64>,
    dice: StdRng,
}

impl Iterator for Lane {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        let (dice, place) = (&mut self.dice, self.dealt % self.deck.len());
        if place == 0 {
            self.deck.shuffle(dice);
        }
        self.dealt += 1;
        Some(Entry {
            after: Duration::from_millis(dice.random_range(self.calm_ms.clone())),
            fault: self.deck[place](dice),
            lasts: Duration::from_millis(dice.random_range(self.lasts_ms.clone())),
        })
    }
}

pub(super) fn dice(words: [u64; 4]) -> StdRng {
    let bytes = words.map(u64::to_le_bytes);
    StdRng::from_seed(bytes.as_flattened().try_into().expect("four words are 32 bytes"))
}

pub(super) fn lanes(seed: u64, step_clocks: bool) -> Vec<Lane> {
    use NodeHarm::*;

    let one_node = |harms: [NodeHarm; 3]| harms.map(|harm| nodes(move |_| harm, 1..2)).into();
    let wipe = |dice: &mut StdRng| pick(dice, &[Kill, RestartEmpty, RestartStale, Flush]);
    let majority = vec![nodes(|_| Freeze, 3..4), nodes(wipe, 3..SEATS + 1)];
    // The first client is never killed, so that a leak has the whole run in which to show.
    let clients: Vec<Card> = vec![
        Box::new(|dice| Fault::KillClient(dice.random_range(1..CLIENTS))),
        Box::new(|dice| Fault::PauseClient(dice.random_range(0..CLIENTS))),
    ];
    let membership: Vec<Card> = vec![
        Box::new(|_| Fault::Grow),
        Box::new(|dice| Fault::Shrink(dice.random_range(0..SEATS))),
        Box::new(|dice| Fault::Replace(dice.random_range(0..SEATS))),
    ];
    let mut lanes = vec![
        (one_node([Kill, RestartEmpty, Freeze]), 1000..3000, 300..1300),
        (one_node([RestartStale, Flush, OutOfMemory]), 1000..3000, 300..1300),
        (majority, 5000..9000, 200..1200),
        (network(0..CLIENTS / 2), 700..2500, 300..1500),
        (network(CLIENTS / 2..CLIENTS), 700..2500, 300..1500),
        (clients, 1500..3500, 300..1800),
        (membership, 1500..4000, 300..1500),
    ];
    if step_clocks {
        // The promises allow steps on a minority. The calm outlasts every lease, so no guard sees
        // steps on two nodes.
        let step: Card = Box::new(|dice| Fault::ClockStep {
            node: dice.random_range(0..SEATS),
            seconds: pick(dice, &[-3600, -20, -1, 1, 20, 3600]),
        });
        lanes.push((vec![step], 2500..4500, 500..2500));
    }
    let lane = |(index, (deck, calm_ms, lasts_ms))| Lane {
        deck,
        dealt: 0,
        calm_ms,
        lasts_ms,
        dice: dice([seed, 0, 0, index]),
    };
    (0..).zip(lanes).map(lane).collect()
}

fn nodes(
    harm: impl Fn(&mut StdRng) -> NodeHarm + Send + Sync + 'static,
    count: Range<usize>,
) -> Card {
    Box::new(move |dice| Fault::Nodes(harm(dice), some(dice, 0..SEATS, count.clone())))
}

/// Each client loses other nodes, and some lose a majority.
fn network(clients: Range<usize>) -> Vec<Card> {
    const ONE_WAY: &[Direction] = &[Direction::Requests, Direction::Replies];
    let harms: [fn(&mut StdRng) -> LinkHarm; 6] = [
        |_| LinkHarm::CutOff,
        |_| LinkHarm::BlackHole(Direction::Both),
        |dice| LinkHarm::BlackHole(pick(dice, ONE_WAY)),
        |dice| LinkHarm::Stall(pick(dice, ONE_WAY)),
        |dice| LinkHarm::Delay(Duration::from_millis(pick(dice, &[2, 10, 50, 150]))),
        |_| LinkHarm::CutReplies,
    ];
    let card = |harm: fn(&mut StdRng) -> LinkHarm| -> Card {
        let clients = clients.clone();
        Box::new(move |dice| {
            let links = clients.clone().flat_map(|client| {
                some(dice, 0..SPARE + 1, 1..5).into_iter().map(move |node| (client, node))
            });
            let links = links.collect();
            Fault::Links(harm(dice), links)
        })
    };
    harms.map(card).into()
}

fn pick<T: Copy>(dice: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(dice).expect("there are choices")
}

fn some(dice: &mut StdRng, from: Range<usize>, count: Range<usize>) -> Vec<usize> {
    let count = dice.random_range(count);
    let mut chosen = from.sample(dice, count);
    chosen.sort_unstable();
    chosen
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The faults that begin within 30 s, if each takes half a second longer than planned.
    fn half_a_minute(seed: u64) -> Vec<Fault> {
        let in_time = |lane: Lane| {
            lane.scan(Duration::ZERO, |time, entry| {
                let begins = *time + entry.after;
                *time = begins + entry.lasts + Duration::from_millis(500);
                (begins < Duration::from_secs(30)).then_some(entry.fault)
            })
        };
        lanes(seed, true).into_iter().flat_map(in_time).collect()
    }

    #[test]
    fn a_seed_decides_the_faults() {
        assert_eq!(half_a_minute(1), half_a_minute(1));
        assert_ne!(half_a_minute(1), half_a_minute(2));
    }

    #[test]
    fn half_a_minute_has_every_kind_of_fault_on_any_seed() {
        for seed in 0..500 {
            let faults = half_a_minute(seed);
            let names: BTreeSet<_> = faults.iter().map(Fault::name).collect();
            assert!(faults.len() >= 40 && names.len() == 20, "seed {seed}: {names:?}");
        }
    }
}
