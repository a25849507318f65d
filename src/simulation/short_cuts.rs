//! The lock script's two economies, short cuts and packed runs of waiters, change no result. A
//! server with the script as it is, and one with the economy patched out, get the same batches.

use std::time::Duration;

use proptest::{collection::vec, prelude::*, sample::select};

use super::{
    nodes::KEY,
    server::{Patch, Reply, Server},
};
use crate::{
    Token,
    node::{
        scripts,
        wire::{Batch, Field, Kind, Op, Packer},
    },
    protocol::{
        properties::seeded,
        roster::{Generation, Roster},
        terms::Mode,
        time::{Bounds, Timestamp},
    },
};

const CLIENTS: usize = 12;
const HORIZON: Duration = Duration::from_secs(2);

/// Who sends what, after the clock has moved by how many milliseconds.
fn step() -> impl Strategy<Value = (usize, Op, i64)> {
    use Kind::*;
    let kind = select(vec![Ask, Ask, Ask, Ask, Ask, Release, Release, Release, Renew, Touch]);
    let mut modes = vec![(Mode::Exclusive, 0); 4];
    modes.extend([(Mode::Shared, 0), (Mode::Shared, 0), (Mode::Permit, 2), (Mode::Exclusive, 3)]);
    let op = (kind, select(modes), 1..3u64, 0..20i64, 1..2000u64, any::<bool>()).prop_map(
        |(kind, (mode, count), serial, ticket, ttl, takes_offers)| {
            let ttl = Duration::from_millis(if kind == Release { 0 } else { ttl });
            let ticket = Timestamp(if kind == Ask { ticket } else { 0 });
            Op { kind, mode, count, serial, ticket, ttl, takes_offers, ..Op::default() }
        },
    );
    (0..CLIENTS, op, prop_oneof![30 => 0..40i64, 1 => Just(-1500)])
}

/// Everything that the server replies, publishes and stores. Every fourth client is dead.
fn play(steps: &[(usize, Op, i64)], patch: Option<Patch>) -> Vec<String> {
    let mut server = Server::default();
    (server.patch, server.data.time) = (patch, 1 << 40);
    let Reply::Bulk(script) =
        server.execute(0, &[b"SCRIPT", b"LOAD", scripts::LOCKS.source.as_bytes()])
    else {
        panic!("a script has a hash")
    };
    assert_eq!(server.is_patched(), patch.is_some(), "the script has changed: update {patch:?}");
    server.execute(0, &[b"HSET", KEY, b"gate", b"open", b"tokens", &[0; 16]]);
    for client in (0..CLIENTS).filter(|client| client % 4 != 0) {
        server.execute(client, &[b"SUBSCRIBE", format!("redfence:{client}").as_bytes()]);
    }

    let roster = Roster::found(1, Generation { floor: Token::default(), id: 1 }, HORIZON, []);
    let run = |(&(client, op, millis), seq): (&(usize, Op, i64), u64)| {
        server.data.time += millis * 1000;
        let now = Timestamp(server.data.time);
        let (mut batch, mut envelope) = (Batch::with_capacity(1), Vec::new());
        let op = Op { epoch: roster.stamp.epoch, token: Token::saturating(seq as i64), ..op };
        batch.push(op, b"", Field::lock("a"));
        let batch = batch.finish(seq, &roster, Bounds { lower: now, upper: now }, false);
        envelope.put_number(now.0);
        envelope.put_number(now.0);
        envelope.extend([1, 0]);
        let name = client.to_string();
        let call =
            [b"EVALSHA", &script[..], b"1", KEY, b"open", &envelope, name.as_bytes(), &batch];
        let reply = server.execute(client, &call);
        assert!(matches!(&reply, Reply::Bulk(bytes) if bytes[17] == 0), "{reply:?} has an error");
        format!(
            "{reply:?} {:?} {:?}",
            std::mem::take(&mut server.data.outbox),
            server.data.hash(KEY)
        )
    };
    steps.iter().zip(1..).map(run).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, ..seeded() })]

    #[test]
    fn runs_of_waiters_change_nothing(steps in vec(step(), 1..80)) {
        let no_runs = ("return size > 1 and", "return false and");
        prop_assert!(play(&steps, None) == play(&steps, Some(no_runs)));
    }

    #[test]
    fn short_cuts_change_nothing(steps in vec(step(), 1..8)) {
        let no_short_cuts = ("if plain == 1 then\n      -- No short cut.", "if true then");
        let steps = Vec::from_iter(steps.into_iter().map(|(client, op, ms)| (client % 2, op, ms)));
        prop_assert!(play(&steps, None) == play(&steps, Some(no_short_cuts)));
    }
}
