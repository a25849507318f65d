use std::{env, ops::Range, time::Instant};

use super::{run::run, summary::Summary, world::Options};

/// Runs these seeds, and fails if any has a violation.
fn require_no_violation(seeds: impl IntoIterator<Item = u64>) -> Summary {
    let (mut summary, mut failed) = (Summary::default(), 0);
    for seed in seeds {
        let outcome = run(seed, Options::default());
        summary.add(&outcome);
        for violation in &outcome.violations {
            println!("seed {seed}: {:?} {violation}", violation.rule);
        }
        failed += usize::from(!outcome.violations.is_empty());
    }
    print!("{summary}");
    assert!(
        failed == 0,
        "{failed} seeds failed: `scripts/simulate SEED 1` shows the history of one"
    );
    summary
}

#[test]
fn the_first_seeds_keep_the_promises() {
    let summary = require_no_violation(0..40);
    for what in ["passes within a client", "offers", "losses", "roster changes", "refoundings"] {
        assert!(summary.of(what) > 0, "the runs had no {what}");
    }
}

/// A seat is destroyed while another is leaving, so the ready seats are a majority but the voters
/// are not.
#[test]
fn a_cluster_that_cannot_finish_a_removal_can_be_recovered() {
    require_no_violation([10_539, 12_908]);
}

#[test]
fn a_seed_replays_exactly() {
    let digests = || Vec::from_iter((40..50).map(|seed| run(seed, Options::default()).digest()));
    let mut first = digests();
    // Another thread has another interpreter, and other keys for tokio's generator and hash maps.
    assert_eq!(first, std::thread::spawn(digests).join().unwrap());
    first.dedup();
    assert_eq!(first.len(), 10, "different seeds give different runs");
}

/// The seeds that `scripts/simulate` was given.
pub(super) fn chosen_seeds() -> Range<u64> {
    let number = |name| env::var(name).ok().and_then(|text| text.parse::<u64>().ok()).expect(name);
    number("SIMULATE_FROM")..number("SIMULATE_FROM") + number("SIMULATE_COUNT")
}

#[test]
#[ignore = "scripts/simulate runs it"]
fn the_chosen_seeds_keep_the_promises() {
    let seeds = chosen_seeds();
    if seeds.end == seeds.start + 1 {
        let history = run(seeds.start, Options { detailed: true, flaw: None }).history;
        history.records().iter().for_each(|record| println!("{} {:?}", record.at, record.event));
    }
    let began = Instant::now();
    require_no_violation(seeds);
    println!("No violation, in {:.1?}", began.elapsed());
}
