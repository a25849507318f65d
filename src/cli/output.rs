//! Printing. Whatever a user or a server wrote is made harmless to a terminal on the way out.

use std::{
    fmt::Display,
    io::{self, Write},
    pin::pin,
    time::Duration,
};

use serde::Serialize;
use tokio::time::timeout;

/// A wait that takes this long is worth a word.
pub const A_WHILE: Duration = Duration::from_millis(1500);

/// Prints a line of the result.
pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(text))
}

/// Prints a value as one line of JSON.
pub fn json(value: &impl Serialize) -> io::Result<()> {
    // JSON's own escaping stops at U+001F. The rest can occur only inside strings.
    let text = escape(&serde_json::to_string(value)?, |c| format!("\\u{:04x}", u32::from(c)));
    writeln!(io::stdout(), "{text}")
}

/// Prints rows in columns that are as wide as they need to be.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(printable)).collect();
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths = std::array::from_fn(|column| widest(column).unwrap_or(0));
    rows.iter().try_for_each(|cells| row(cells, widths))
}

/// Prints one row of a table that is too long to be measured first.
pub fn row<const N: usize>(cells: &[impl Display; N], widths: [usize; N]) -> io::Result<()> {
    let padded =
        cells.iter().zip(widths).map(|(cell, width)| format!("{:width$}", printable(cell)));
    line(padded.collect::<Vec<_>>().join("  ").trim_end())
}

/// Tells the user something that is not part of the result.
pub fn note(text: impl Display) {
    to_stderr(format_args!("redfence: {text}"));
}

/// Awaits `work`, and says what it is waiting for if that takes a while.
pub async fn patiently<T>(notice: &str, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    if let Ok(value) = timeout(A_WHILE, &mut work).await {
        return value;
    }
    note(notice);
    work.await
}

pub fn to_stderr(text: impl Display) {
    // One write, so that processes which share a log do not mix their lines. If stderr is closed,
    // there is nobody to tell.
    let _ = io::stderr().write_all((printable(text) + "\n").as_bytes());
}

/// A duration to about three digits.
pub fn duration(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds if seconds < 0.1 => format!("{:.2}ms", seconds * 1e3),
        seconds if seconds < 1.0 => format!("{}ms", duration.as_millis()),
        seconds if seconds < 60.0 => format!("{seconds:.1}s"),
        _ => humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string(),
    }
}

/// The size of a number of milliseconds, as a [`duration`].
pub fn millis(ms: f64) -> String {
    duration(Duration::from_micros((ms.abs() * 1e3) as u64))
}

pub fn signed_millis(ms: f64) -> String {
    format!("{}{}", if ms < 0.0 { '-' } else { '+' }, millis(ms))
}

pub fn printable(text: impl Display) -> String {
    escape(&text.to_string(), |c| c.escape_default().to_string())
}

/// Respells the characters that move the cursor, end the line or turn the text round.
fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders { escaped += &spell(c) } else { escaped.push(c) }
    }
    escaped
}
