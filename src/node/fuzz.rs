//! Feeds the decoders messages and records that are nearly right, and then uses whatever they
//! accept as a client would. Nothing may panic or overflow.
//!
//! A long run, on another seed:
//!
//! ```text
//! PROPTEST_CASES=200000 PROPTEST_RNG_SEED=2 cargo test --lib node::fuzz
//! ```

use std::{cell::RefCell, collections::BTreeSet, fmt::Debug, time::Duration};

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    strategy::BoxedStrategy,
    test_runner::TestRunner,
};
use serde_json::{Value, json};

use super::{
    entry::{Entry, State},
    published::{Changes, Message, News},
    state::decode_record,
    wire::{Batch, Reply},
};
use crate::{
    Token, limits,
    protocol::{
        choice,
        issuer::Issuer,
        paxos,
        plan::{self, Step},
        properties::seeded,
        quorum::Quorum,
        record::{Observation, Record, Server},
        roster::{Generation, Roster},
        time::{Bounds, Moment, Reading, Timestamp},
        validity::Drift,
        vote::{Proposal, Tally, Turnout},
    },
};

/// Runs `check` on every input. It names what came of each, and every one of `outcomes` must come
/// up: inputs that are all refused at the first byte would prove nothing.
fn fuzz<T: Debug>(
    inputs: impl Strategy<Value = T>,
    outcomes: &[&str],
    check: fn(T) -> &'static str,
) {
    let config = seeded();
    let (seed, seen) = (config.rng_seed, RefCell::new(BTreeSet::new()));
    let result = TestRunner::new(config).run(&inputs, |input| {
        let outcome = check(input);
        seen.borrow_mut().insert(outcome);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{seed:?}: {failure}"));
    assert_eq!(seen.into_inner(), outcomes.iter().copied().collect(), "{seed:?}");
}

type Bytes = BoxedStrategy<Vec<u8>>;

fn joined(parts: impl Strategy<Value = Vec<Vec<u8>>> + 'static) -> Bytes {
    parts.prop_map(|parts| parts.concat()).boxed()
}

/// A code below `valid`, or now and then any byte.
fn code(valid: u8) -> Bytes {
    prop_oneof![20 => 0..valid, 1 => any::<u8>()].prop_map(|code| vec![code]).boxed()
}

fn raw(size: usize) -> Bytes {
    vec(prop_oneof![Just(0), Just(255), any::<u8>()], size).boxed()
}

/// A double: mostly one that is allowed, often at the very edge.
fn number() -> Bytes {
    let most = Token::MAX.get() as f64;
    let numbers = prop_oneof![
        30 => select(vec![0.0, -0.0, 0.5, 1.0, 65535.0, 1.8e15, most]),
        4 => select(vec![-1.0, 65536.0, -most]),
        1 => select(vec![most + 1.0, i64::MAX as f64, f64::MIN, f64::INFINITY, f64::NAN]),
    ];
    numbers.prop_map(|number| number.to_le_bytes().to_vec()).boxed()
}

/// `body` after its length, which takes `width` bytes.
fn sized(width: usize, body: Bytes) -> Bytes {
    body.prop_map(move |body| [&(body.len() as u32).to_le_bytes()[..width], &body].concat()).boxed()
}

fn text() -> Bytes {
    let texts = select(vec![String::new(), "a".into(), "é\0\n".into(), "x".repeat(255)]);
    prop_oneof![30 => texts.prop_map(String::into_bytes), 1 => raw(3)].boxed()
}

fn field() -> Bytes {
    let long = (0..2usize).prop_map(|over| vec![b'x'; limits::NAME_BYTES + over]);
    let prefix = select(vec![b':', b':', b'~']).prop_map(|prefix| vec![prefix]);
    joined(vec![prefix.boxed(), prop_oneof![9 => text(), 1 => long].boxed()])
}

fn entries() -> Bytes {
    let mode = code(3).prop_map(|mode| vec![mode[0].wrapping_add(1)]).boxed();
    let mut entry = vec![sized(1, text()), number(), number(), raw(4), code(9), mode, raw(5)];
    entry.extend([number(), number(), number(), number(), number(), sized(1, text())]);
    joined(vec(joined(entry), 0..3))
}

/// The message as it is, or with a few bytes changed, added or cut out.
fn damaged(message: Bytes) -> impl Strategy<Value = Vec<u8>> {
    let cuts =
        vec((any::<Index>(), prop_oneof![0..3usize, 0..9999usize], vec(any::<u8>(), 0..3)), 0..3);
    (message, cuts).prop_map(|(mut message, cuts)| {
        for (at, size, filling) in cuts {
            let at = at.index(message.len() + 1);
            message.splice(at..message.len().min(at + size), filling);
        }
        message
    })
}

#[test]
fn any_reply_is_refused_or_can_be_counted() {
    let run = joined(vec![raw(2), code(8), number(), raw(2)]);
    let reply = joined(vec![code(4), number(), number(), sized(1, text()), joined(vec(run, 0..4))]);
    fuzz(vec(damaged(reply), 3), &["no verdict", "verdict"], |replies| {
        let mut turnout = Turnout::new(Quorum { voters: (0..3).collect(), needed: 2 });
        let (mut tally, mut issuer, mut clocks) = (Tally::default(), Issuer::default(), Vec::new());
        let (sent, now) = (Moment::ORIGIN, Moment::ORIGIN + limits::MAX_LEASE);
        for (seat, bytes) in replies.iter().enumerate() {
            let Some(reply) = Reply::decode(bytes) else { continue };
            turnout.voted.insert(seat);
            turnout.floors[seat] = reply.floor;
            reply.answers().take(2).for_each(|answer| tally.add(seat, answer));
            issuer.observe(reply.floor);
            let known = Reading::new(Timestamp(0), sent, sent);
            clocks.push(known.refine(Reading::new(reply.time, sent, now)));
        }
        let Some(clock) = Reading::cluster(clocks.into_iter(), 2, now) else { return "no verdict" };
        let time = clock.at(now).estimate();
        let first = issuer.propose(time);
        let tokens = issuer.reserve(first, 255, time);
        assert!(tokens.first <= tokens.last && tokens.last <= Token::MAX);
        let proposal = Proposal { token: first, confirms: turnout.voted };
        tally.verdict(&turnout, Some(proposal)).map_or("no verdict", |_| "verdict")
    });
}

#[test]
fn any_message_is_refused_or_names_a_lock() {
    let mut offer = vec![Just(vec![3]).boxed(), number(), number(), number(), raw(2)];
    offer.extend([sized(1, text()), number(), sized(1, text()), field()]);
    let message = prop_oneof![joined(vec![code(5), number(), field()]), joined(offer)];
    fuzz(damaged(message.boxed()), &["refused", "hint", "offer"], |bytes| {
        let Some(Message { news, serial, name }) = Message::decode(&bytes) else {
            return "refused";
        };
        assert!(name.len() <= limits::NAME_BYTES && bytes.ends_with(name.as_bytes()));
        assert!(serial <= Token::MAX.get() as u64);
        if matches!(news, News::Offered(_)) { "offer" } else { "hint" }
    });
}

#[test]
fn any_changes_are_refused_or_no_larger_than_their_message() {
    let change = joined(vec![sized(2, field()), sized(4, entries()), sized(4, entries())]);
    let changes = joined(vec![number(), number(), number(), joined(vec(change, 0..3))]);
    fuzz(damaged(changes), &["refused", "empty", "read"], |bytes| {
        let Some(changes) = Changes::decode(&bytes) else { return "refused" };
        let mut packed = Vec::new();
        for change in &changes.names {
            packed.extend(change.name.as_bytes());
            for entry in change.before.iter().chain(&change.after) {
                entry.pack_for_merge(entry.state, changes.node_time, &mut packed);
            }
        }
        assert!(packed.len() < bytes.len());
        if packed.is_empty() { "empty" } else { "read" }
    });
}

#[test]
fn any_entries_are_refused_or_survive_a_copy() {
    let read_at = select(vec![0, 1_800_000_000_000_000, i64::from(u32::MAX) * 1_000_001]);
    let outcomes = ["refused", "copied", "out of range"];
    fuzz((damaged(entries()), read_at), &outcomes, |(bytes, read_at)| {
        let Some(entries) = Entry::decode_all(&bytes) else { return "refused" };
        let (mut packed, mut expected) = (Vec::new(), Vec::new());
        for entry in entries {
            entry.pack_for_merge(State::Copied, Timestamp(read_at), &mut packed);
            let (epoch, node_expiry) =
                (Default::default(), Timestamp(entry.node_expiry.0 - read_at));
            expected.push(Entry { state: State::Copied, epoch, node_expiry, ..entry });
        }
        assert_eq!(packed.len(), bytes.len());
        if expected.iter().any(|entry| entry.node_expiry.0 < -Token::MAX.get()) {
            return "out of range";
        }
        assert_eq!(Entry::decode_all(&packed), Some(expected));
        "copied"
    });
}

fn server(node: usize) -> Server {
    Server { run_id: format!("run {node}"), promotion: None }
}

/// The records that the nodes of a real cluster could hold, each in the stage that `stages` picks.
fn cluster(stages: &[u8]) -> Value {
    let blank = |node| Record::candidate(&server(node), node as u64, None);
    let recruit = |node| plan::recruit("redis://node", &blank(node));
    let generation = Generation { floor: Token::default(), id: 1 };
    let first =
        Roster::found(1, generation, Duration::from_secs(1), (0..stages.len()).map(recruit));
    let second = match stages[0] % 3 {
        0 if stages.len() > 1 => first.drain(0),
        1 => first.with_max_lease(limits::MIN_LEASE),
        _ => first.admit([(0, recruit(0))]),
    };
    let record = |(node, stage): (usize, &u8)| {
        let member = blank(node).install(&second, &second.seats[node]);
        match stage / 3 {
            0 => Record::candidate(&server(node), 99, Some(&second)),
            1 => blank(node).install(&first, &first.seats[node]),
            2 => member.retire(&second),
            3 => paxos::accept(&member, &second.settle()),
            4 => member.copied(&second, 1, Some(7)),
            _ => member,
        }
    };
    json!(stages.iter().enumerate().map(record).collect::<Vec<_>>())
}

/// The JSON pointers to everything in `value`.
fn pointers(value: &Value, path: String, all: &mut Vec<String>) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        pointers(inner, format!("{path}/{key}"), all);
    }
    for (place, inner) in value.as_array().into_iter().flatten().enumerate() {
        pointers(inner, format!("{path}/{place}"), all);
    }
    all.push(path);
}

/// Puts another value in place of one, mostly of the same type, so that it gets past the parser.
fn spoil(value: &mut Value, with: Index) {
    let most = u64::from(u32::MAX);
    let numbers = [0, 1, 2, 604_800, 999_999_999, most - 1, most, (1 << 53) - 1, u64::MAX];
    let texts = ["", "run 0", "candidate", "learner", "ready", "retired"];
    match value {
        Value::Null | Value::Number(_) => *value = json!(with.get(&numbers)),
        Value::String(_) => *value = json!(with.get(&texts)),
        Value::Array(items) => {
            *items = items.iter().cycle().take(with.index(18)).cloned().collect()
        }
        _ => *value = with.get(&[Value::Null, json!({}), json!(-1), json!(0.5)]).clone(),
    }
}

/// The stored records of a cluster. A spoiled value may be on one node, or on all.
fn records() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let stages = prop_oneof![4 => vec(0..30u8, 1..=3), 1 => vec(0..30u8, 1..=limits::SEATS)];
    let spoils = vec((any::<Index>(), any::<Index>(), any::<bool>()), 0..4);
    (stages, spoils).prop_map(|(stages, spoils)| {
        let mut cluster = cluster(&stages);
        let records = cluster.as_array_mut().unwrap();
        for (at, with, everywhere) in spoils {
            let mut all = Vec::new();
            pointers(with.get(records), String::new(), &mut all);
            for record in records.iter_mut().take(if everywhere { usize::MAX } else { 1 }) {
                record
                    .pointer_mut(&all[at.index(all.len())])
                    .into_iter()
                    .for_each(|value| spoil(value, with));
            }
        }
        records.iter().map(|record| record.to_string().into_bytes()).collect()
    })
}

/// A node whose record cannot be read is out of sight.
fn observe(node: usize, json: &[u8], age: Option<Duration>) -> Option<Observation> {
    let record = decode_record(json).ok()?;
    Some(Observation { server: server(node), record: Some(record), age, highest: Token::MAX })
}

/// Works out every change that a client or an operator could make to this record and roster.
fn exercise(record: &Record, roster: &Roster) {
    let recruit = || plan::recruit("redis://new", record);
    let last = roster.seats.len() - 1;
    let changes = [
        roster.add(recruit()),
        roster.admit([(last, recruit())]),
        roster.drain(last),
        roster.remove(),
        roster.with_max_lease(limits::MAX_LEASE),
        roster.settle(),
    ];
    assert!(changes.iter().all(|next| next.stamp > roster.stamp));

    let quorum = roster.quorum();
    assert!(quorum.is_met_by(quorum.voters) && 2 * quorum.needed > roster.seats.len());
    let time = Bounds { lower: Timestamp(0), upper: Timestamp(0) };
    assert!(!Batch::with_capacity(0).finish(0, roster, time, false).is_empty());

    let promised = paxos::promise(record, paxos::ballot([record].into_iter(), u64::MAX));
    let accepted = promised.map(|promised| paxos::accept(&promised, roster));
    let installed = record.install(roster, &roster.seats[last]);
    let revised = [installed, record.copied(roster, 0, None), record.retire(roster)];
    assert!(revised.iter().chain(&accepted).all(Record::is_sound));
}

#[test]
fn any_records_are_refused_or_give_a_plan_for_the_nodes_in_sight() {
    let age = select(vec![None, Some(Duration::ZERO), Some(Duration::MAX)]);
    let outcomes =
        ["no roster", "rest", "install", "enlist", "agree", "copy", "dissolve", "wait", "found"];
    fuzz((records(), age), &outcomes, |(records, age)| {
        let seen: Vec<_> =
            records.iter().enumerate().map(|(n, json)| observe(n, json, age)).collect();
        let mut members: Vec<_> = seen.iter().map(Option::as_ref).collect();
        let all: Vec<_> = seen.iter().flatten().collect();
        let Some(roster) = choice::roster(None, &members, all.iter().copied(), true) else {
            return "no roster";
        };
        all.iter().flat_map(|node| &node.record).for_each(|record| exercise(record, roster));
        assert_eq!(plan::generation(Some(roster), &all, Timestamp(0), 1).floor, Token::MAX);

        members.resize(roster.seats.len(), None);
        let (outcome, places) = match plan::next(roster, &members, Drift(0.01)) {
            Step::Rest => ("rest", Vec::new()),
            Step::Install(records) => ("install", records.iter().map(|(at, _)| *at).collect()),
            Step::Enlist(places) => ("enlist", places),
            Step::Agree(_) => ("agree", Vec::new()),
            Step::Copy { target, source, .. } => ("copy", vec![target, source]),
            Step::Dissolve(places) => ("dissolve", places),
            Step::Wait(_) => ("wait", (0..members.len()).collect()),
            Step::Found => ("found", (0..members.len()).collect()),
        };
        assert!(places.iter().all(|&place| members[place].is_some()));
        outcome
    });
}

#[test]
fn any_damaged_json_is_refused_or_is_a_usable_record() {
    let json = records().prop_map(|mut records| records.swap_remove(0)).boxed();
    fuzz(damaged(json), &["refused", "read"], |json| {
        let Some(record) = observe(0, &json, None).and_then(|seen| seen.record) else {
            return "refused";
        };
        record.roster.iter().for_each(|roster| exercise(&record, roster));
        "read"
    });
}
