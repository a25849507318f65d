//! Drawing in SVG over an axis of time. A chart's size does not grow with the number of grants.

use maud::{Markup, html};

use crate::chaos::history::Time;

/// The room for labels, left of the plot.
const MARGIN: f64 = 150.0;
pub(super) const WIDTH: usize = 1000;
const ROW: f64 = 14.0;
const PLOT_HEIGHT: f64 = 90.0;

/// A stretch of time, and the moments in it to point out.
pub(super) struct Axis {
    pub from: Time,
    pub to: Time,
    pub marks: Vec<Time>,
}

pub(super) struct Bar {
    pub from: Time,
    pub to: Time,
    pub class: String,
    pub title: Option<String>,
}

pub(super) struct Line {
    pub class: String,
    pub title: String,
    /// Seconds, and values.
    pub points: Vec<(f64, f64)>,
}

impl Axis {
    fn seconds(&self) -> f64 {
        self.to.since(self.from).as_secs_f64().max(1e-6)
    }

    fn x(&self, seconds: f64) -> f64 {
        let share = ((seconds - self.from.seconds()) / self.seconds()).clamp(0.0, 1.0);
        tenths(MARGIN + share * WIDTH as f64)
    }

    /// Which of `parts` equal parts `time` is in.
    pub fn part(&self, time: Time, parts: usize) -> usize {
        let share = time.since(self.from).as_secs_f64() / self.seconds();
        ((share * parts as f64) as usize).min(parts - 1)
    }

    /// When that part begins.
    pub fn start_of(&self, part: usize, parts: usize) -> Time {
        let offset = self.seconds() * 1e6 * part as f64 / parts as f64;
        Time(self.from.0.saturating_add(offset as u64))
    }

    pub fn rows(&self, rows: &[(String, Vec<Bar>)]) -> Markup {
        let body = html! {
            @for (row, (label, bars)) in rows.iter().enumerate() {
                @let y = row as f64 * ROW;
                text.label x=(MARGIN - 8.0) y=(y + 10.0) { (format!("{label:.28}")) }
                @for bar in bars {
                    @let (from, to) = (self.x(bar.from.seconds()), self.x(bar.to.seconds()));
                    @let least = if bar.title.is_some() { 2.0 } else { 1.0 };
                    rect class=(bar.class) x=(from) y=(y + 1.0)
                        width=(tenths(to - from).max(least)) height=(ROW - 3.0) {
                        @if let Some(title) = &bar.title { title { (title) } }
                    }
                }
            }
        };
        self.frame(rows.len() as f64 * ROW, body)
    }

    pub fn lines(&self, unit: &str, lines: &[Line]) -> Markup {
        let values = lines.iter().flat_map(|line| &line.points).map(|point| point.1);
        let top = round_up(values.fold(1.0, f64::max));
        let y = |value: f64| tenths(PLOT_HEIGHT - value / top * (PLOT_HEIGHT - 6.0));
        let body = html! {
            @for value in [0.0, top / 2.0, top] {
                line.grid x1=(MARGIN) x2=(MARGIN + WIDTH as f64) y1=(y(value)) y2=(y(value)) {}
                text.label x=(MARGIN - 8.0) y=(y(value) + 3.0) { (value) " " (unit) }
            }
            @for line in lines {
                @let points = line.points.iter().map(|&(at, v)| format!("{},{} ", self.x(at), y(v)));
                polyline class=(line.class) points=(points.collect::<String>()) {
                    title { (line.title) }
                }
            }
        };
        self.frame(PLOT_HEIGHT, body)
    }

    fn frame(&self, height: f64, body: Markup) -> Markup {
        let step = round_up(self.seconds() / 12.0);
        let first = (self.from.seconds() / step).ceil();
        let ticks = (0..=12).map(|tick| (first + f64::from(tick)) * step);
        html! {
            svg viewBox=(format!("0 0 {} {}", MARGIN + WIDTH as f64 + 20.0, height + 16.0)) {
                @for tick in ticks.filter(|&tick| tick <= self.to.seconds()) {
                    line.grid x1=(self.x(tick)) x2=(self.x(tick)) y1="0" y2=(height) {}
                    text.tick x=(self.x(tick)) y=(height + 12.0) { ((tick * 1e6).round() / 1e6) "s" }
                }
                (body)
                @for x in self.marks.iter().map(|mark| self.x(mark.seconds())) {
                    line.violation x1=(x) x2=(x) y1="0" y2=(height) {}
                }
            }
        }
    }
}

fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

/// The next of 1, 2, 5, 10, 20 and so on.
fn round_up(value: f64) -> f64 {
    let decade = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0].map(|n| n * decade).into_iter().find(|&n| n >= value).unwrap_or(10.0 * decade)
}
