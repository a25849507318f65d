//! Reading small files.

use std::{fs::File, io::Read, path::Path};

use super::Checked;

/// Reads UTF-8, or whatever a byte order mark announces, and stops at `limit` bytes.
pub(super) fn read(path: &Path, limit: u64) -> Checked<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {path:?}: {error}"))?;
    if bytes.len() as u64 > limit {
        return Err(format!("{path:?} is larger than the limit of {} KiB", limit / 1024));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(format!("{path:?} is not text: save it as UTF-8")),
    }
}
