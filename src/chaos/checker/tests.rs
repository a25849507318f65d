//! Each rule passes a good history, and catches the smallest change that spoils it.

use std::time::Duration;

use super::{Rule, check};
use crate::{
    Access::{self, Exclusive, Shared},
    Claim,
    chaos::history::{Event, GuardId, History, Kind, Record, Time},
};

const GRACE: Duration = Duration::from_micros(5);

/// In these histories each client has one guard.
fn id(client: u32) -> GuardId {
    GuardId { client, serial: 0 }
}

fn at(at: u64, event: Event) -> Record {
    Record { at: Time(at), event }
}

#[derive(Clone, Copy)]
struct Grant {
    kind: Kind,
    names: &'static [&'static str],
    access: Access,
    asked: u64,
}

const WRITER: Grant = Grant { kind: Kind::Mutex, names: &["a"], access: Exclusive, asked: 0 };
const READER: Grant = Grant { kind: Kind::Read, access: Shared, ..WRITER };

impl Grant {
    fn to(self, client: u32, token: i64, from: u64, until: u64) -> Record {
        let names = self.names.iter().map(ToString::to_string).collect();
        let claim = Claim { names, token: token.try_into().unwrap(), access: self.access };
        let (asked, until) = (Time(self.asked), Time(until));
        at(from, Event::Granted { guard: id(client), kind: self.kind, claim, asked, until })
    }
}

fn released(client: u32, time: u64) -> Record {
    at(time, Event::Released { guard: id(client) })
}

fn lost(client: u32, time: u64) -> Record {
    at(time, Event::Lost { guard: id(client) })
}

fn renewed(client: u32, time: u64, until: u64) -> Record {
    at(time, Event::Renewed { guard: id(client), until: Time(until) })
}

fn exited(client: u32, time: u64) -> Record {
    at(time, Event::Exited { client })
}

fn wrote(client: u32, account: &str, version: u64) -> Record {
    at(1, Event::Wrote { guard: id(client), account: account.into(), version })
}

fn audited(account: &str, version: u64, balance: i64) -> Record {
    at(2, Event::Audited { account: account.into(), version, balance })
}

#[track_caller]
fn breaks<const N: usize>(rules: &[Rule], records: [Record; N]) {
    let violations = check(&records.into_iter().collect(), GRACE);
    let broken: Vec<_> = violations.iter().map(|violation| violation.rule).collect();
    assert_eq!(broken, rules, "{violations:#?}");
}

#[test]
fn a_name_may_be_granted_at_the_moment_of_its_release_and_no_sooner() {
    let second_at = |time| [WRITER.to(1, 1, 0, 99), released(1, 20), WRITER.to(2, 2, time, 99)];
    breaks(&[], second_at(20));
    breaks(&[Rule::Exclusion], second_at(19));
}

#[test]
fn the_guard_of_a_killed_client_counts_until_its_last_renewal_lapses() {
    let second_at =
        |time| [WRITER.to(1, 1, 0, 10), renewed(1, 5, 30), exited(1, 6), WRITER.to(2, 2, time, 99)];
    breaks(&[], second_at(30));
    breaks(&[Rule::Exclusion], second_at(29));
}

#[test]
fn a_short_guard_does_not_hide_a_long_one() {
    let (long, short) = (WRITER.to(1, 1, 0, 99), WRITER.to(2, 2, 10, 99));
    breaks(&[Rule::Exclusion; 2], [long, short, released(2, 11), WRITER.to(3, 3, 20, 99)]);
}

#[test]
fn readers_conflict_with_writers_only() {
    breaks(&[], [READER.to(1, 2, 0, 99), READER.to(2, 1, 10, 99)]);
    breaks(&[Rule::Exclusion], [READER.to(1, 1, 0, 99), WRITER.to(2, 2, 10, 99)]);
    breaks(&[Rule::Exclusion], [WRITER.to(1, 1, 0, 99), READER.to(2, 2, 10, 99)]);
}

#[test]
fn a_downgraded_guard_lets_in_readers_and_no_writer() {
    let then = |next| [WRITER.to(1, 1, 0, 99), at(10, Event::Downgraded { guard: id(1) }), next];
    breaks(&[], then(READER.to(2, 1, 10, 99)));
    breaks(&[Rule::Exclusion], then(READER.to(2, 2, 9, 99)));
    breaks(&[Rule::Exclusion], then(WRITER.to(2, 2, 10, 99)));
}

#[test]
fn a_multi_lock_conflicts_on_each_of_its_names() {
    let beside = |names| [WRITER.to(1, 1, 0, 99), Grant { names, ..WRITER }.to(2, 2, 10, 99)];
    breaks(&[], beside(&["b", "c"]));
    breaks(&[Rule::Exclusion], beside(&["b", "a"]));
}

#[test]
fn a_semaphore_has_only_so_many_permits() {
    let two_holders = |permits| {
        let permit = |names| Grant { kind: Kind::Semaphore { permits }, names, ..WRITER };
        [permit(&["s#permit:0"]).to(1, 1, 0, 99), permit(&["s#permit:1"]).to(2, 1, 0, 99)]
    };
    breaks(&[], two_holders(2));
    breaks(&[Rule::Exclusion], two_holders(1));
}

#[test]
fn a_token_is_above_those_of_the_holders_that_it_excludes() {
    let after = |first: Grant, next: Grant, token| {
        [first.to(1, 5, 0, 99), released(1, 1), next.to(2, token, 2, 99)]
    };
    breaks(&[], after(WRITER, WRITER, 6));
    breaks(&[Rule::Tokens], after(WRITER, WRITER, 5));
    breaks(&[Rule::Tokens], after(WRITER, WRITER, 4));
    breaks(&[Rule::Tokens], after(READER, WRITER, 5));
    breaks(&[Rule::Tokens], after(WRITER, READER, 4));
}

#[test]
fn a_guard_that_arrives_lapsed_is_ordered_by_when_it_was_asked_for() {
    let late =
        |asked, token| [WRITER.to(1, 5, 10, 99), Grant { asked, ..WRITER }.to(2, token, 20, 20)];
    breaks(&[], late(9, 4));
    breaks(&[Rule::Tokens], late(11, 4));
    breaks(&[Rule::Tokens], late(9, 5));
}

#[test]
fn a_loss_is_told_within_the_grace() {
    breaks(&[], [WRITER.to(1, 1, 0, 10), lost(1, 15)]);
    for end in [lost(1, 16), released(1, 16), exited(1, 16), exited(2, 16)] {
        breaks(&[Rule::Notice], [WRITER.to(1, 1, 0, 10), end]);
    }
}

#[test]
fn only_the_holders_own_stall_excuses_a_late_notice() {
    let stalled = |client, since, until| {
        let stall = at(until, Event::Stalled { client, since: Time(since) });
        [WRITER.to(1, 1, 0, 10), stall, lost(1, 50)]
    };
    breaks(&[], stalled(1, 2, 45));
    breaks(&[Rule::Notice], stalled(1, 2, 44));
    breaks(&[Rule::Notice], stalled(2, 2, 45));
}

#[test]
fn a_loss_is_permanent() {
    breaks(&[Rule::Notice], [WRITER.to(1, 1, 0, 10), lost(1, 10), renewed(1, 11, 30)]);
}

#[test]
fn a_version_is_written_once() {
    breaks(&[], [wrote(1, "x", 1), wrote(2, "x", 2), wrote(2, "y", 1)]);
    breaks(&[Rule::Updates], [wrote(1, "x", 1), wrote(2, "x", 1)]);
}

#[test]
fn the_audit_finds_every_write_and_all_the_money() {
    breaks(&[], [wrote(1, "x", 2), audited("x", 3, -7), audited("y", 3, 7)]);
    breaks(&[Rule::Updates], [wrote(1, "x", 2), audited("x", 1, 0)]);
    breaks(&[Rule::Updates], [wrote(1, "x", 2), audited("y", 2, 0)]);
    breaks(&[Rule::Updates], [audited("x", 1, -7), audited("y", 1, 8)]);
}

#[test]
fn every_running_client_gets_a_lock_after_healing() {
    let started = |client| at(0, Event::Started { client });
    let with =
        |other| [started(1), started(2), other, at(5, Event::Healed), READER.to(1, 1, 6, 99)];
    breaks(&[], with(exited(2, 1)));
    breaks(&[], with(READER.to(2, 1, 6, 99)));
    breaks(&[Rule::Progress], with(READER.to(2, 1, 4, 99)));
}

#[test]
fn every_kind_of_lock_is_granted_after_healing() {
    let then = |next| [WRITER.to(1, 1, 0, 99), released(1, 1), at(5, Event::Healed), next];
    breaks(&[], then(WRITER.to(2, 2, 6, 99)));
    breaks(&[Rule::Progress], then(READER.to(2, 2, 6, 99)));
}

#[test]
fn leftovers_and_failures_are_violations() {
    breaks(&[], [at(0, Event::Swept { node: 0, names: 0 })]);
    breaks(&[Rule::Cleanup], [at(0, Event::Swept { node: 0, names: 1 })]);
    breaks(&[Rule::Progress], [at(0, Event::Failed { what: "a panic".into() })]);
}

#[test]
fn records_that_fit_no_guard_are_reported() {
    breaks(&[Rule::WellFormed], [released(1, 0)]);
    breaks(&[Rule::WellFormed], [READER.to(1, 1, 0, 99), READER.to(1, 1, 1, 99)]);
}

#[test]
fn a_history_is_read_back_as_written_and_a_damaged_one_is_refused() {
    let records = [at(9, Event::Healed), WRITER.to(1, (1 << 53) - 1, 0, 99), wrote(1, "\n\"", 1)];
    let mut saved = Vec::new();
    records.iter().try_for_each(|record| record.write(&mut saved)).unwrap();
    assert_eq!(History::read(&saved[..]).unwrap(), records.into_iter().collect());
    assert!(History::read(&saved[..saved.len() - 3]).is_err());
}
