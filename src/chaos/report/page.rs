//! The page. The template escapes every value, as a saved history may hold any text.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    Report,
    chart::Axis,
    timeline::{COLOURS, colour, memory},
};
use crate::chaos::history::Time;

const LISTED_VIOLATIONS: usize = 100;
const CLOSE_UPS: usize = 5;

pub(super) fn render(report: &Report) -> Markup {
    let summary = &report.summary;
    let marks = summary.findings.iter().take(LISTED_VIOLATIONS).map(|found| found.at).collect();
    let axis = Axis { from: Time::default(), to: report.history.end(), marks };
    let (throughput, latency) = report.speed(&axis);
    let clients = summary.client_memory.iter();
    let clients: Vec<_> =
        clients.map(|(&n, samples)| memory(format!("client {n}"), colour(n), samples)).collect();
    let nodes = summary.node_memory.iter();
    let nodes: Vec<_> =
        nodes.map(|(n, samples)| memory(format!("node {n}"), "fault".into(), samples)).collect();
    let states = ["ready", "joining", "lost", "down", "leaving", "unseated"];
    let by_client =
        || legend((0..COLOURS).map(|n| (colour(n), format!("clients {n}, {}, …", n + COLOURS))));
    let figures = [
        (summary.grants, "grants"),
        (summary.faults, "faults"),
        (summary.transfers, "fenced transfers"),
        (summary.losses, "losses reported"),
        (summary.fenced, "stale holders refused"),
    ];

    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { "redfence chaos" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 {
                    "redfence chaos "
                    small {
                        @if let Some(seed) = summary.seed { "seed " (seed) ", " }
                        (format!("{:.1}s", summary.seconds))
                    }
                }
                ul.figures {
                    li.good[summary.violations == 0].bad[summary.violations > 0] {
                        b { (summary.violations) } "violations"
                    }
                    @for (figure, label) in figures { li { b { (figure) } (label) } }
                }
                @for note in &summary.notes { p { "Note: " (note) } }
                (violations(report))
                h2 { "Faults" }
                (axis.rows(&report.faults()))
                h2 { "Nodes" (legend(states.map(|state| (format!("is-{state}"), state.into())))) }
                (axis.rows(&report.node_states()))
                h2 { "Holders of the busiest names" (by_client()) }
                (axis.rows(&report.holders(&axis)))
                h2 { "Throughput" }
                (axis.lines("grants/s", &throughput))
                h2 {
                    "Time to a grant, with the wait for other holders"
                    (legend(latency.iter().map(|line| (line.class.clone(), line.title.clone()))))
                }
                (axis.lines("ms", &latency))
                h2 { "Resident memory of each client" (by_client()) }
                (axis.lines("MB", &clients))
                h2 { "Allocated memory of each node" }
                (axis.lines("MB", &nodes))
            }
        }
    }
}

fn violations(report: &Report) -> Markup {
    let findings = &report.summary.findings;
    html! {
        @if !findings.is_empty() {
            h2 {
                "Violations"
                @if findings.len() > LISTED_VIOLATIONS { small { "the first " (LISTED_VIOLATIONS) } }
            }
            ol.violations {
                @for (place, found) in findings.iter().take(LISTED_VIOLATIONS).enumerate() {
                    li {
                        (found)
                        @if let Some(name) = found.name.as_ref().filter(|_| place < CLOSE_UPS) {
                            @let (axis, rows) = report.close_up(name, found.at);
                            (axis.rows(&rows))
                        }
                    }
                }
            }
        }
    }
}

fn legend(entries: impl IntoIterator<Item = (String, String)>) -> Markup {
    html! { @for (class, label) in entries { small { i class=(class) {} (label) } } }
}
