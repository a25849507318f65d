//! What every fence must do. Each store runs all of it through `conformance!`.

use std::{
    sync::{
        Barrier,
        atomic::{AtomicBool, AtomicI64, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use redfence::{Access, Claim, Client, Error, Result, Token, testing::LocalCluster};

use crate::{RUNTIME, claim, reader, refusal, writer};

/// A database with a fence, and one number of the user's that starts at 0.
pub trait Store: Sync {
    /// Whether a failed transaction takes its entry with it.
    const ROLLS_BACK: bool;

    fn create() -> Self;
    fn connect(&self) -> impl Session;
}

/// One connection. Each call is a transaction of its own.
pub trait Session {
    fn install(&mut self) -> Result<()>;
    fn enter(&mut self, claim: Claim) -> Result<()>;
    fn read(&mut self, claim: Claim) -> Result<i64>;
    fn write(&mut self, claim: Claim, value: i64) -> Result<()>;
    /// A transaction that enters, and whose write then fails.
    fn fail(&mut self, claim: Claim) -> Result<()>;
    fn prune(&mut self, idle: Duration) -> Result<u64>;

    // These go around the fence.
    fn value(&mut self) -> i64;
    fn names(&mut self) -> i64;
    fn set_format(&mut self, format: i64);
    fn remove_fence(&mut self);
}

macro_rules! conformance {
    ($store:ty) => {
        conformance!($store:
            an_equal_or_higher_token_passes,
            a_stale_write_is_refused_with_both_tokens,
            a_read_shuts_out_the_stale_writer,
            readers_refuse_older_writers_and_never_each_other,
            a_writer_refuses_older_readers,
            a_reader_cannot_write,
            a_downgraded_writer_reads_beside_later_readers,
            a_multi_lock_enters_all_of_its_names_or_none,
            overlapping_multi_locks_do_not_deadlock,
            guards_of_every_kind_refuse_their_forerunners,
            each_permit_has_a_fence_of_its_own,
            names_stay_text_and_do_not_share_marks,
            the_largest_tokens_are_exact,
            a_claim_without_names_is_refused,
            of_two_racing_first_entries_the_higher_token_prevails,
            a_failed_transaction_changes_no_data_and_lowers_no_mark,
            holders_that_overtake_each_other_lose_no_update,
            pruning_forgets_names_and_still_refuses_stale_tokens,
            pruning_spares_recent_entries_and_marks_from_the_future,
            no_stale_entry_slips_past_a_prune,
            installing_again_keeps_marks_and_floor,
            racing_installs_all_succeed,
            a_missing_fence_refuses_everybody,
            a_newer_format_is_refused
        );
    };
    ($store:ty: $($test:ident),*) => {
        $(#[test]
        fn $test() {
            $crate::conformance::$test(&<$store as $crate::conformance::Store>::create());
        })*
    };
}

/// Runs `work` on `count` connections that start together, and returns the results in order.
fn race<S: Store, T: Send>(
    store: &S,
    count: usize,
    work: impl Fn(usize, &mut dyn Session) -> T + Sync,
) -> Vec<T> {
    let start = Barrier::new(count);
    let run = |racer| {
        let mut db = store.connect();
        start.wait();
        work(racer, &mut db)
    };
    thread::scope(|scope| {
        let racers: Vec<_> = (0..count).map(|racer| scope.spawn(move || run(racer))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    })
}

/// `None` for a stale token. Any other error fails the test.
fn unless_stale<T>(result: Result<T>) -> Option<T> {
    match result {
        Err(Error::Stale { .. }) => None,
        other => Some(other.unwrap()),
    }
}

pub fn an_equal_or_higher_token_passes(store: &impl Store) {
    let mut db = store.connect();
    for (token, value) in [(0, 1), (5, 2), (5, 3), (6, 4)] {
        db.write(writer("a", token), value).unwrap();
        assert_eq!(db.read(writer("a", token)).unwrap(), value);
    }
}

pub fn a_stale_write_is_refused_with_both_tokens(store: &impl Store) {
    let mut db = store.connect();
    db.write(writer("a", 9), 1).unwrap();
    assert_eq!(refusal(db.write(writer("a", 8), 2)), ("a".into(), 8, 9));
    assert_eq!(refusal(db.enter(writer("a", 8))), ("a".into(), 8, 9));
    assert_eq!(db.value(), 1);
}

pub fn a_read_shuts_out_the_stale_writer(store: &impl Store) {
    let (mut old, mut new) = (store.connect(), store.connect());
    let seen_by_old = old.read(writer("a", 1)).unwrap();
    let seen_by_new = new.read(writer("a", 2)).unwrap();
    // No higher token has written yet. If this write passed, the next would overwrite it.
    assert_eq!(refusal(old.write(writer("a", 1), seen_by_old + 1)).2, 2);
    new.write(writer("a", 2), seen_by_new + 10).unwrap();
    assert_eq!(new.value(), 10);
}

pub fn readers_refuse_older_writers_and_never_each_other(store: &impl Store) {
    let mut db = store.connect();
    db.write(writer("a", 10), 1).unwrap();
    for token in [13, 11, 13, 12] {
        assert_eq!(db.read(reader("a", token)).unwrap(), 1);
    }
    assert_eq!(refusal(db.write(writer("a", 10), 2)).2, 13);

    for token in [13, 11] {
        db.enter(reader("never written", token)).unwrap();
    }
    assert_eq!(refusal(db.enter(writer("never written", 10))).2, 13);
}

pub fn a_writer_refuses_older_readers(store: &impl Store) {
    let mut db = store.connect();
    db.enter(reader("a", 11)).unwrap();
    db.enter(writer("a", 20)).unwrap();
    db.enter(reader("a", 21)).unwrap();
    assert_eq!(refusal(db.read(reader("a", 11))), ("a".into(), 11, 20));
}

pub fn a_reader_cannot_write(store: &impl Store) {
    let mut db = store.connect();
    db.write(reader("a", 1), 7).unwrap_err();
    assert_eq!(db.value(), 0);
    db.write(writer("a", 2), 8).unwrap();
    assert_eq!(db.value(), 8);
}

pub fn a_downgraded_writer_reads_beside_later_readers(store: &impl Store) {
    let mut db = store.connect();
    db.write(writer("a", 10), 1).unwrap();
    db.enter(reader("a", 11)).unwrap();
    assert_eq!(db.read(reader("a", 10)).unwrap(), 1);
}

pub fn a_multi_lock_enters_all_of_its_names_or_none(store: &impl Store) {
    let mut db = store.connect();
    let names: Vec<_> = (0..256).map(|n| format!("account:{n:03}")).collect();
    db.enter(writer(&names[200], 9)).unwrap();

    let refused = db.write(claim(&names, 8, Access::Exclusive), 1);
    assert_eq!(refusal(refused), (names[200].clone(), 8, 9));
    assert_eq!((db.names(), db.value()), (1, 0));

    db.write(claim(&names, 10, Access::Exclusive), 2).unwrap();
    for name in &names {
        assert_eq!(refusal(db.enter(writer(name, 9))).2, 10);
    }
}

pub fn overlapping_multi_locks_do_not_deadlock(store: &impl Store) {
    race(store, 2, |racer, db| {
        let names = [["a", "b", "c"], ["c", "b", "a"]][racer];
        for _ in 0..50 {
            db.enter(claim(&names, 1, Access::Exclusive)).unwrap();
        }
    });
    assert_eq!(store.connect().names(), 3);
}

fn lock_service() -> (LocalCluster, Client) {
    let cluster = RUNTIME.block_on(LocalCluster::start(1)).unwrap();
    let client = RUNTIME.block_on(cluster.client()).unwrap();
    (cluster, client)
}

pub fn guards_of_every_kind_refuse_their_forerunners(store: &impl Store) {
    let mut db = store.connect();
    let (_cluster, client) = lock_service();
    let stripe = client.striped("stock").get("key");
    for (first, second) in [
        (client.mutex("a"), client.mutex("a")),
        (client.multi(["b", "c"]), client.mutex("c")),
        (client.mutex("e"), client.multi(["d", "e"])),
        (client.rw_lock("f").write(), client.rw_lock("f").read()),
        (client.rw_lock("g").read(), client.rw_lock("g").write()),
        (stripe.clone(), stripe),
    ] {
        let old = RUNTIME.block_on(first.lock()).unwrap().claim();
        db.enter(old.clone()).unwrap();
        let new = RUNTIME.block_on(second.lock()).unwrap();
        db.enter((&new).into()).unwrap();
        assert_eq!(refusal(db.enter(old)).2, new.token().get());
    }
}

pub fn each_permit_has_a_fence_of_its_own(store: &impl Store) {
    let mut db = store.connect();
    let (_cluster, client) = lock_service();
    let pool = client.semaphore("pool", 2);
    let take = || RUNTIME.block_on(pool.lock()).unwrap();
    let (kept, replaced) = (take(), take().claim());
    let successor = take();

    db.write(successor.claim(), 1).unwrap();
    db.write(kept.claim(), 2).unwrap();
    assert_eq!(refusal(db.write(replaced, 3)).0, successor.fence_name());
}

pub fn names_stay_text_and_do_not_share_marks(store: &impl Store) {
    let mut db = store.connect();
    // Random, so that PostgreSQL cannot compress it to fit an index.
    let long: String = (0..1400).map(|_| rand::random_range('\u{4e00}'..='\u{9fff}')).collect();
    let (long_1, long_2) = (format!("{long}1"), format!("{long}2"));
    let names = [
        &*long_1,
        &*long_2,
        "a",
        "A",
        "a\0",
        "a\0b",
        "",
        "floor",
        "format",
        "1",
        "1.0",
        "\u{e9}",
        "e\u{301}",
        "\\x61",
        "'); DROP TABLE redfence_marks; --",
        "{\"a\",%s}\r\n",
    ];
    // Falling tokens: two names that shared a mark would refuse the later.
    let tokens = || (0..100).rev();
    for (name, token) in names.into_iter().zip(tokens()) {
        db.enter(writer(name, token)).unwrap();
    }
    for (name, token) in names.into_iter().zip(tokens()) {
        assert_eq!(refusal(db.enter(writer(name, 1))), (name.into(), 1, token));
    }
}

pub fn the_largest_tokens_are_exact(store: &impl Store) {
    let mut db = store.connect();
    let max = Token::MAX.get();
    db.enter(writer("a", max - 1)).unwrap();
    db.enter(writer("a", max)).unwrap();
    assert_eq!(refusal(db.enter(writer("a", max - 1))), ("a".into(), max - 1, max));
}

pub fn a_claim_without_names_is_refused(store: &impl Store) {
    let mut db = store.connect();
    let nameless = Claim { names: Vec::new(), ..writer("a", 1) };
    assert!(matches!(db.write(nameless, 1), Err(Error::Invalid(_))));
    assert_eq!(db.value(), 0);
}

pub fn of_two_racing_first_entries_the_higher_token_prevails(store: &impl Store) {
    let step = Barrier::new(2);
    // Judged after the race, because a racer that panicked would leave the other at the barrier.
    let outcomes = race(store, 2, |racer, db| {
        let token = racer as i64 + 1;
        let round = |round: i64| {
            let claim = writer(&format!("coupon:{round}"), token);
            step.wait();
            let first = db.write(claim.clone(), token);
            step.wait();
            (first, db.read(claim))
        };
        (0..50).map(round).collect::<Vec<_>>()
    });
    let [lower, higher] = outcomes.try_into().unwrap();
    for (first, later) in lower {
        unless_stale(first);
        assert_eq!(refusal(later).2, 2);
    }
    for (first, later) in higher {
        first.unwrap();
        assert_eq!(later.unwrap(), 2);
    }
}

pub fn a_failed_transaction_changes_no_data_and_lowers_no_mark<S: Store>(store: &S) {
    let mut db = store.connect();
    db.write(writer("a", 5), 1).unwrap();
    assert!(matches!(db.fail(writer("a", 7)), Err(Error::Store(_))));
    assert_eq!(db.value(), 1);
    assert_eq!(refusal(db.enter(writer("a", 4))).2, if S::ROLLS_BACK { 5 } else { 7 });
    db.write(writer("a", 7), 2).unwrap();
    assert_eq!(refusal(db.enter(writer("a", 5))).2, 7);
}

/// No lock at all: every holder takes the next token at once, as if its forerunner had paused.
pub fn holders_that_overtake_each_other_lose_no_update(store: &impl Store) {
    let tokens = AtomicI64::new(1);
    let accepted = race(store, 4, |_, db| {
        let increment = |_| {
            let claim = writer("a", tokens.fetch_add(1, SeqCst));
            let value = unless_stale(db.read(claim.clone()))?;
            unless_stale(db.write(claim, value + 1))
        };
        (0..100).filter_map(increment).count() as i64
    });
    let accepted: i64 = accepted.iter().sum();
    assert!(accepted > 0, "the last token at least must pass");
    assert_eq!(store.connect().value(), accepted);
}

pub fn pruning_forgets_names_and_still_refuses_stale_tokens(store: &impl Store) {
    let mut db = store.connect();
    let coupons: Vec<_> = (0..1000).map(|n| format!("coupon:{n}")).collect();
    db.enter(claim(&coupons, 10, Access::Exclusive)).unwrap();
    db.enter(reader("read", 20)).unwrap();
    assert_eq!(db.prune(Duration::ZERO).unwrap(), 1001);
    assert_eq!(db.prune(Duration::ZERO).unwrap(), 0);

    assert_eq!(refusal(db.write(writer("coupon:1", 9), 1)).2, 20);
    assert_eq!(refusal(db.read(reader("coupon:1", 9))).2, 20);
    assert_eq!(refusal(db.write(writer("read", 19), 1)).2, 20);
    assert_eq!((db.names(), db.value()), (0, 0));

    // A reader that brings a name back must not let in those from before its last writer.
    db.enter(reader("coupon:1", 22)).unwrap();
    db.enter(reader("coupon:1", 21)).unwrap();
    assert_eq!(refusal(db.read(reader("coupon:1", 9))).2, 20);
    db.write(writer("coupon:2", 20), 1).unwrap();
}

pub fn pruning_spares_recent_entries_and_marks_from_the_future(store: &impl Store) {
    let mut db = store.connect();
    db.enter(writer("a leader since long ago", 5)).unwrap();
    db.enter(writer("a mistake", Token::MAX.get())).unwrap();
    assert_eq!(db.prune(Duration::from_secs(3600)).unwrap(), 0);
    assert_eq!(db.prune(Duration::MAX).unwrap(), 0);
    assert_eq!(db.prune(Duration::ZERO).unwrap(), 1);
    db.enter(writer("new", 6)).unwrap();
}

pub fn no_stale_entry_slips_past_a_prune(store: &impl Store) {
    let done = AtomicBool::new(false);
    let slipped = race(store, 3, |racer, db| {
        if racer > 0 {
            for _ in (0..2000).take_while(|_| !done.load(SeqCst)) {
                db.prune(Duration::ZERO).unwrap();
            }
            return 0;
        }
        let stale_passes = |token: &i64| {
            db.enter(writer("a", *token)).unwrap();
            unless_stale(db.enter(writer("a", token - 1))).is_some()
        };
        let slipped = (1..200).filter(stale_passes).count();
        done.store(true, SeqCst);
        slipped
    });
    assert_eq!(slipped[0], 0);
}

pub fn installing_again_keeps_marks_and_floor(store: &impl Store) {
    let mut db = store.connect();
    db.enter(writer("pruned", 5)).unwrap();
    db.prune(Duration::ZERO).unwrap();
    db.enter(writer("kept", 9)).unwrap();
    db.install().unwrap();
    assert_eq!(refusal(db.enter(writer("pruned", 4))).2, 5);
    assert_eq!(refusal(db.enter(writer("kept", 8))).2, 9);
}

pub fn racing_installs_all_succeed(store: &impl Store) {
    store.connect().remove_fence();
    race(store, 4, |racer, db| {
        db.install().unwrap();
        db.enter(writer(&racer.to_string(), 1)).unwrap();
    });
    assert_eq!(store.connect().names(), 4);
}

pub fn a_missing_fence_refuses_everybody(store: &impl Store) {
    let mut db = store.connect();
    db.write(writer("a", 1), 1).unwrap();
    store.connect().remove_fence();
    let error = db.write(writer("a", 1), 2).unwrap_err();
    assert!(matches!(&error, Error::Config(why) if why.contains("install")), "{error:?}");
    assert_eq!(db.value(), 1);
}

pub fn a_newer_format_is_refused(store: &impl Store) {
    let mut db = store.connect();
    db.set_format(2);
    let error = db.install().unwrap_err();
    assert!(matches!(&error, Error::Config(why) if why.contains("format 2")), "{error:?}");
}
