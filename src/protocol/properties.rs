//! The decisions, checked on seeded random inputs against plain restatements of their promises.
//! `PROPTEST_RNG_SEED` and `PROPTEST_CASES` try other and more inputs.

use std::time::Duration;

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{
    issuer::{Issuer, Range},
    quorum::{Quorum, Seats, cover, majority},
    time::{Bounds, Moment, Reading, Timestamp},
    token::Token,
    validity::Drift,
    vote::{Answer, Proposal, Prospect, Tally, Turnout, Verdict},
};
use crate::limits::SEATS;

pub(crate) fn seeded() -> Config {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    config.cases = config.cases.max(2000);
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

fn quorum_of(seats: usize) -> Quorum {
    Quorum { voters: (0..seats).collect(), needed: majority(seats) }
}

fn subset(bits: u16) -> Seats {
    (0..SEATS).filter(|seat| bits >> seat & 1 == 1).collect()
}

fn moment(micros: i64) -> Moment {
    Moment::ORIGIN + Duration::from_micros(micros as u64)
}

#[test]
fn quorums_meet_each_other_and_every_cover() {
    for seats in 1..=SEATS {
        let is_quorum = |bits: &u16| quorum_of(seats).is_met_by(subset(*bits));
        let quorums: Vec<_> = (0..1 << seats).filter(is_quorum).collect();
        for bits in 0..1_u16 << seats {
            let size = bits.count_ones() as usize;
            assert_eq!(is_quorum(&bits), 2 * size > seats);
            let meets_all = quorums.iter().all(|quorum| quorum & bits != 0);
            assert_eq!(meets_all, size >= cover(seats), "{bits:b} of {seats}");
            assert!(meets_all || !is_quorum(&bits));
            let strangers = !0 << seats;
            assert_eq!(is_quorum(&(bits | strangers)), is_quorum(&bits), "only seats count");
        }
    }
}

/// How one seat replies to a request for one or more names.
#[derive(Clone, Debug)]
enum Reply {
    Down,
    Changing,
    Voted { answers: Vec<Answer>, floor: i64 },
}

impl Reply {
    fn answers(&self) -> &[Answer] {
        if let Self::Voted { answers, .. } = self { answers } else { &[] }
    }

    fn grants(&self, wanted: u16) -> bool {
        let grants = |a: &Answer| matches!(a, Answer::Granted { permit, .. } if *permit == wanted);
        !self.answers().is_empty() && self.answers().iter().all(grants)
    }

    fn has(&self, is: impl Fn(&Answer) -> bool) -> bool {
        self.answers().iter().any(is)
    }

    fn is_gone(&self) -> bool {
        matches!(self, Self::Down) || self.has(|answer| *answer == Answer::Failed)
    }
}

const PERMITS: u16 = 3;
const PROPOSED: i64 = 5;

/// Each seat's reply, in the order of arrival. Only a single name has permits.
fn replies() -> impl Strategy<Value = Vec<(usize, Reply)>> {
    let shapes = prop_oneof![Just((1, 1)), Just((1, PERMITS)), Just((2, 1))];
    (1..=SEATS, shapes).prop_flat_map(|(seats, (names, permits))| {
        let prospect = Prospect { place: 0, frees_in: Duration::ZERO };
        let answer = prop_oneof![
            30 => (0..permits, any::<bool>()).prop_map(|(permit, kept)| Answer::Granted { permit, kept }),
            8 => Just(Answer::Held(prospect)),
            4 => Just(Answer::Contested(prospect)),
            2 => Just(Answer::Mismatch(7)),
            2 => Just(Answer::Full),
            2 => Just(Answer::Failed),
            1 => Just(Answer::Revoked),
        ];
        let voted = (vec(answer, names), 0..PROPOSED + 3)
            .prop_map(|(answers, floor)| Reply::Voted { answers, floor });
        let reply = prop_oneof![8 => voted, 1 => Just(Reply::Down), 1 => Just(Reply::Changing)];
        vec(reply, seats).prop_map(|all| all.into_iter().enumerate().collect()).prop_shuffle()
    })
}

fn verdict(seats: usize, heard: &[(usize, Reply)], proposal: Option<Proposal>) -> Option<Verdict> {
    let (mut turnout, mut tally) = (Turnout::new(quorum_of(seats)), Tally::default());
    for &(seat, ref reply) in heard {
        match reply {
            Reply::Voted { answers, floor } => {
                turnout.voted.insert(seat);
                turnout.floors[seat] = Token::saturating(*floor);
                answers.iter().for_each(|&answer| tally.add(seat, answer));
            }
            Reply::Down | Reply::Changing => turnout.failed.insert(seat),
        }
        if matches!(reply, Reply::Changing) {
            turnout.changing.insert(seat);
        }
    }
    tally.verdict(&turnout, proposal)
}

fn count(heard: &[(usize, Reply)], is: impl Fn(&Reply) -> bool) -> usize {
    heard.iter().filter(|(_, reply)| is(reply)).count()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_vote_is_won_at_the_first_reply_that_makes_a_majority(replies in replies()) {
        let seats = replies.len();
        for heard in (0..=seats).map(|length| &replies[..length]) {
            let backed = (0..PERMITS).find(|&permit| 2 * count(heard, |r| r.grants(permit)) > seats);
            let verdict = verdict(seats, heard, None);
            if count(heard, |r| r.has(|answer| *answer == Answer::Revoked)) > 0 {
                prop_assert_eq!(verdict, Some(Verdict::Revoked));
            } else if let Some(permit) = backed {
                prop_assert_eq!(verdict, Some(Verdict::Won { permit }));
            } else {
                let is_lost = !matches!(verdict, Some(Verdict::Won { .. } | Verdict::Revoked));
                prop_assert!(is_lost, "{:?}", verdict);
            }
        }
    }

    #[test]
    fn a_vote_is_lost_once_no_replies_could_win_it_and_the_reason_is_true(replies in replies()) {
        let seats = replies.len();
        let is_majority = |count: usize| 2 * count > seats;
        for heard in (0..=seats).map(|length| &replies[..length]) {
            let pending = seats - heard.len();
            let can_win = (0..PERMITS).any(|p| is_majority(count(heard, |r| r.grants(p)) + pending));
            let answered = count(heard, |r| !r.answers().is_empty() && !r.is_gone());
            let stands_without = |is: fn(&Answer) -> bool| {
                is_majority(seats - count(heard, |r| r.is_gone() || r.has(is)))
            };
            let is_true = match verdict(seats, heard, None) {
                Some(Verdict::Won { .. } | Verdict::Revoked) => true,
                // It may also wait to learn whether the lock is busy or there is no quorum.
                None => pending > 0 && (can_win || !is_majority(answered)),
                Some(_) if can_win => false,
                Some(Verdict::NoQuorum { firm }) => {
                    !is_majority(answered + pending) && firm != stands_without(|_| false)
                }
                Some(Verdict::Busy { firm, .. }) => {
                    is_majority(answered) && firm != stands_without(|a| matches!(a, Answer::Held(_)))
                }
                Some(Verdict::Mismatch(_) | Verdict::Full) => {
                    !stands_without(|a| matches!(a, Answer::Mismatch(_) | Answer::Full))
                }
                Some(Verdict::Split { .. }) => {
                    is_majority(count(heard, |r| (0..PERMITS).any(|p| r.grants(p))))
                }
                Some(Verdict::Confirm { .. }) => false,
            };
            prop_assert!(is_true, "{:?} from {:?}", verdict(seats, heard, None), heard);
        }
    }

    #[test]
    fn a_token_stands_just_if_a_majority_shows_it_above_their_floors(
        replies in replies(),
        confirms in any::<u16>().prop_map(subset),
    ) {
        let seats = replies.len();
        let Some(Verdict::Won { permit }) = verdict(seats, &replies, None) else { return Ok(()) };
        let granters = || replies.iter().filter(|(_, reply)| reply.grants(permit));
        let witnesses = granters().filter(|(seat, reply)| {
            let is_fresh = reply.has(|answer| matches!(answer, Answer::Granted { kept: false, .. }));
            matches!(reply, Reply::Voted { floor, .. } if *floor < PROPOSED)
                || confirms.contains(*seat) && !is_fresh
        });
        let expected = if 2 * witnesses.count() > seats {
            Verdict::Won { permit }
        } else {
            Verdict::Confirm { permit, granted: granters().map(|(seat, _)| *seat).collect() }
        };
        let proposal = Proposal { token: Token::saturating(PROPOSED), confirms };
        prop_assert_eq!(verdict(seats, &replies, Some(proposal)), Some(expected));
    }

    /// Three clients with any clocks take turns, each time on any set of seats.
    #[test]
    fn tokens_rise_across_any_quorums_whatever_the_clocks_say(
        seats in 1..=SEATS,
        turns in vec((0..3_usize, any::<u16>(), 0..50_i64, 0..8_usize), 1..30),
    ) {
        let (mut issuers, mut floors) = (vec![Issuer::default(); 3], vec![0; seats]);
        let mut last_held = None;
        for (client, reached, now, passes) in turns {
            let (issuer, reached, now) = (&mut issuers[client], subset(reached), Timestamp(now));
            let (mut confirms, mut stored) = (Seats::default(), Token::default());
            for kept in [false, true] {
                let token = issuer.propose(now);
                stored = issuer.reserve(token, passes, now).last;
                let reply = |seat| if reached.contains(seat) {
                    issuer.observe(Token::saturating(floors[seat]));
                    let answers = vec![Answer::Granted { permit: 0, kept }];
                    (seat, Reply::Voted { answers, floor: floors[seat] })
                } else {
                    (seat, Reply::Down)
                };
                let replies: Vec<_> = (0..seats).map(reply).collect();
                match verdict(seats, &replies, Some(Proposal { token, confirms })) {
                    Some(Verdict::Won { .. }) => {
                        prop_assert!(Some(token) > last_held, "{} after {:?}", token, last_held);
                        last_held = Some(stored);
                        break;
                    }
                    Some(Verdict::Confirm { granted, .. }) if !kept => confirms = granted,
                    other => {
                        prop_assert_eq!(other, Some(Verdict::NoQuorum { firm: true }));
                        break;
                    }
                }
            }
            for seat in reached.iter().filter(|&seat| seat < seats) {
                floors[seat] = floors[seat].max(stored.get());
            }
        }
    }

    #[test]
    fn ranges_never_overlap_and_never_run_far_ahead_of_the_clock(
        steps in vec((0..10_000_i64, 0..10_000_i64, 0..300_usize), 1..30),
    ) {
        let (mut issuer, mut highest) = (Issuer::default(), 0);
        for (seen, now, passes) in steps {
            issuer.observe(Token::saturating(seen));
            let first = issuer.propose(Timestamp(now));
            prop_assert!(first.get() > highest.max(seen) && first.get() >= now);
            let range = issuer.reserve(first, passes, Timestamp(now));
            highest = range.last.get();
            prop_assert!(highest <= first.get().max(now + 2000));
            let each = std::iter::successors(Some(range), |range| Range::rest(*range));
            let tokens: Vec<_> = each.map(|range| range.first.get()).collect();
            prop_assert!(tokens.len() <= passes + 1 && tokens.into_iter().eq(first.get()..=highest));
        }
    }

    #[test]
    fn validity_ends_before_any_clock_within_the_drift_ends_the_lease(
        sent in 0..1_000_000_000_000_i64,
        lease in prop_oneof![0..20_000_u64, 0..604_800_000_000_u64].prop_map(Duration::from_micros),
        factor in 0.0..0.5_f64,
        share in 0.0..=1.0_f64,
    ) {
        let (drift, sent, error) = (Drift(factor), moment(sent), factor * share);
        let validity = drift.valid_until(sent, lease) - sent;
        prop_assert!(validity.mul_f64(1.0 + error) <= lease);
        prop_assert!(drift.outlast(lease) > lease.mul_f64(1.0 + error));
        let promised = (lease.as_secs_f64() * (1.0 - factor) - 0.002).max(0.0);
        prop_assert!((validity.as_secs_f64() - promised).abs() < 1e-6);
    }

    /// The node's clock runs up to 500 ppm fast or slow.
    #[test]
    fn a_reading_keeps_the_true_time_between_its_bounds(
        ppm in -499..=499_i64,
        trips in vec((0..2_000_000_i64, 0..50_000_i64, 0..50_000_i64), 1..8),
        later in 0..100_000_000_i64,
    ) {
        let clock = |at: i64| 1_700_000_000_000_000 + at + at * ppm / 1_000_000;
        let (mut now, mut known) = (0, None::<Reading>);
        for (pause, there, back) in trips {
            let sent = now + pause;
            now = sent + there + back;
            let new = Reading::new(Timestamp(clock(sent + there)), moment(sent), moment(now));
            known = Some(known.map_or(new, |known| known.refine(new)));
        }
        let Bounds { lower, upper } = known.unwrap().at(moment(now + later));
        // Wander within a round trip is not allowed for. Validity's slack covers it.
        let slack = 50_000 / 2000 + 8;
        prop_assert!((lower.0 - slack..=upper.0 + slack).contains(&clock(now + later)));
    }

    #[test]
    fn a_reading_follows_a_clock_that_steps(step in 1000..1_000_000_000_i64, back in any::<bool>()) {
        let before = Reading::new(Timestamp(2_000_000_000), moment(0), moment(100));
        let stepped = Timestamp(2_000_001_000 + if back { -step } else { step });
        let after = Reading::new(stepped, moment(1000), moment(1100));
        prop_assert_eq!(before.refine(after), after);
    }

    #[test]
    fn cluster_time_brackets_the_median_whichever_nodes_are_silent(
        clocks in vec((-1_000_000..1_000_000_i64, prop::bool::weighted(0.7)), 1..=SEATS),
    ) {
        let (seats, now) = (clocks.len(), moment(0));
        let heard = || clocks.iter().filter(|(_, answers)| *answers).map(|(time, _)| *time);
        let readings = heard().map(|time| Reading::new(Timestamp(time), now, now));
        let Some(bounds) = Reading::cluster(readings, majority(seats), now).map(|r| r.at(now)) else {
            prop_assert!(2 * heard().count() <= seats);
            return Ok(());
        };
        // So no minority of wrong clocks can move a bound past all the right ones.
        prop_assert!(2 * heard().filter(|&time| time >= bounds.lower.0).count() > seats);
        prop_assert!(2 * heard().filter(|&time| time <= bounds.upper.0).count() > seats);

        let mut all: Vec<_> = clocks.iter().map(|(time, _)| *time).collect();
        all.sort_unstable();
        let (low, high) = (all[(seats - 1) / 2], all[seats / 2]);
        prop_assert!(bounds.lower.0 <= low && high <= bounds.upper.0);
        if heard().count() == seats {
            prop_assert!(bounds.lower.0 == low && bounds.upper.0 <= high + 1);
        }
        let estimate = bounds.estimate();
        prop_assert!(bounds.lower <= estimate && estimate <= bounds.upper && estimate.0 <= low + 1000);
    }
}
