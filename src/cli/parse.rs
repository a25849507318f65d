//! Values of arguments.

use std::{path::PathBuf, time::Duration};

/// Long enough for any purpose, and short enough to be added to any clock.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("the limit is 100 years".into()),
        Err(_) => Err("write a number and a unit, as in 500ms, 30s or 2m".into()),
    }
}

/// Refuses a node's URL, which an error about a missing file would repeat with its password.
pub fn file(path: PathBuf) -> Result<PathBuf, &'static str> {
    if path.to_string_lossy().contains("://") {
        return Err("give a file here, or put the URLs in REDFENCE_NODES");
    }
    Ok(path)
}
