//! What a caller asks for.

use std::{sync::Arc, time::Duration};

use humantime::format_duration;

use crate::{Error, Result, limits};

const DEFAULT_LEASE: Duration = Duration::from_secs(30);

/// Who else may hold a name at the same time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    /// Nobody.
    #[default]
    Exclusive = 1,
    /// Other readers.
    Shared = 2,
    /// The holders of the other permits.
    Permit = 3,
}

impl Mode {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Exclusive => "exclusive",
            Self::Shared => "shared",
            Self::Permit => "permit",
        }
    }
}

/// Everything about a lock but its names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Terms {
    pub(crate) mode: Mode,
    /// The number of permits or stripes, on which all clients must agree. Zero for other locks.
    pub(crate) count: u16,
    /// Whether the order of arrival binds this client's own tasks too.
    pub(crate) fair: bool,
    /// `None` stands for the default.
    pub(crate) lease: Option<Duration>,
    /// Whether the lease is left to run out.
    pub(crate) fixed: bool,
    pub(crate) longest_hold: Option<Duration>,
    pub(crate) shortest_hold: Duration,
    /// What observers are told about the holder.
    pub(crate) value: Option<Arc<str>>,
}

impl Terms {
    /// The lease to ask for. A lowered `max_lease` shortens the renewals of older holders.
    pub(crate) fn lease_under(&self, max_lease: Duration) -> Duration {
        self.lease.unwrap_or(DEFAULT_LEASE).min(max_lease)
    }

    /// Refuses what only the roster can show to be too long.
    pub(crate) fn check_under(&self, max_lease: Duration) -> Result<()> {
        let asked = self.lease.unwrap_or_default().max(self.shortest_hold);
        if asked > max_lease { Err(Error::LeaseTooLong { asked, max_lease }) } else { Ok(()) }
    }

    /// Whether some span runs from the grant, which then needs a fresh request of its own.
    pub(crate) fn counts_from_the_grant(&self) -> bool {
        self.fixed || self.longest_hold.is_some() || !self.shortest_hold.is_zero()
    }

    /// Whether one task may pass its grant to the next without asking the nodes.
    pub(crate) fn allows_passing(&self) -> bool {
        self.mode != Mode::Shared && !self.fair && !self.counts_from_the_grant()
    }
}

/// A request for a lock. Tasks with equal requests wait in one line.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    /// Sorted and distinct.
    pub(crate) names: Vec<String>,
    pub(crate) terms: Terms,
}

impl Request {
    /// The name by which messages call the lock.
    pub(crate) fn name(&self) -> &str {
        self.names.first().map_or("", String::as_str)
    }

    /// Refuses a request that no cluster could grant.
    pub(crate) fn check(&self) -> Result<()> {
        check_count("names in a multi-lock", self.names.len(), limits::MULTI_NAMES)?;
        self.names.iter().try_for_each(|name| check_name(name))?;
        let Terms { lease, longest_hold, value, .. } = &self.terms;
        lease.map_or(Ok(()), |lease| check_span("lease", lease))?;
        longest_hold.map_or(Ok(()), |hold| check_span("longest hold", hold))?;
        check_size("a candidate's value", value.as_deref().unwrap_or(""), limits::VALUE_BYTES)
    }
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(Error::Invalid("the lock name is empty: give the lock a name".into()));
    }
    check_size("the lock name", name, limits::NAME_BYTES)
}

fn check_size(what: &str, text: &str, limit: usize) -> Result<()> {
    if text.len() <= limit {
        return Ok(());
    }
    let size = text.len();
    Err(Error::Invalid(format!("{what} has {size} bytes, and the limit is {limit}: shorten it")))
}

pub(crate) fn check_count(what: &str, count: usize, limit: usize) -> Result<()> {
    if (1..=limit).contains(&count) {
        return Ok(());
    }
    Err(Error::Invalid(format!("the number of {what} is {count}: give from 1 to {limit}")))
}

pub(crate) fn check_span(what: &str, span: Duration) -> Result<()> {
    if span >= limits::MIN_LEASE {
        return Ok(());
    }
    let (span, least) = (format_duration(span), format_duration(limits::MIN_LEASE));
    Err(Error::Invalid(format!("a {what} of {span} is too short: give at least {least}")))
}
