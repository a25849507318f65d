//! The limits on what callers may ask for. Anything past one is refused at once.

use std::time::Duration;

/// The longest lock name, in bytes of UTF-8.
pub const NAME_BYTES: usize = 4096;
/// The most names in one multi-lock.
pub const MULTI_NAMES: usize = 256;
/// The most permits of one semaphore.
pub const PERMITS: usize = 1024;
/// The most stripes of one striped lock.
pub const STRIPES: usize = 65_535;
/// The most holders and waiting clients of one name. The tasks of one client wait as one.
pub const ENTRIES: usize = 2048;
/// The longest value of a candidate in an election, in bytes of UTF-8.
pub const VALUE_BYTES: usize = 255;
/// The most seats in a cluster.
pub const SEATS: usize = 9;
/// The shortest lease.
pub const MIN_LEASE: Duration = Duration::from_millis(10);
/// The longest `max_lease`.
pub const MAX_LEASE: Duration = Duration::from_secs(7 * 24 * 3600);
