//! The range of each setting, whichever source it comes from.

use std::time::Duration;

use super::Checked;

pub(super) const MAX_NODES: usize = 9;
/// Small, because the YAML parser takes quadratic time on deep nesting.
pub(super) const MAX_CONFIG_BYTES: u64 = 16 * 1024;
pub(super) const MAX_PASSWORD_FILE_BYTES: u64 = 16 * 1024;
#[cfg(feature = "tls")]
pub(super) const MAX_PEM_BYTES: u64 = 1024 * 1024;

pub(super) fn namespace(namespace: &str) -> Checked<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-:".contains(c);
    let fits = (1..=64).contains(&namespace.len()) && namespace.chars().all(allowed);
    fits.then(|| namespace.to_owned())
        .ok_or_else(|| "use 1 to 64 ASCII letters, digits, '.', '_', '-' or ':'".into())
}

pub(super) fn timeout(timeout: Duration) -> Checked<Duration> {
    let fits = (Duration::from_millis(1)..=Duration::from_secs(60)).contains(&timeout);
    fits.then_some(timeout).ok_or_else(|| "use a duration from 1ms to 60s".into())
}

pub(super) fn drift_factor(factor: f64) -> Checked<f64> {
    let fits = (0.0..=0.5).contains(&factor);
    fits.then_some(factor).ok_or_else(|| "use a number from 0 to 0.5".into())
}

pub(super) fn parse_timeout(text: &str) -> Checked<Duration> {
    let parsed = humantime::parse_duration(text);
    timeout(parsed.map_err(|_| "use a duration with a unit, such as 500ms or 2s")?)
}

pub(super) fn parse_drift_factor(text: &str) -> Checked<f64> {
    drift_factor(text.parse().unwrap_or(f64::NAN))
}
