//! Founding a cluster, and founding it again without seats that are gone.

use std::{sync::OnceLock, time::Duration};

use humantime::format_duration;

use super::{Admin, Next};
use crate::{
    Error, Failure, Result, limits,
    protocol::{
        plan::{self, Step},
        record::Standing,
        terms::check_span,
    },
    topology::{Node, View},
};

const DEFAULT_MAX_LEASE: Duration = Duration::from_secs(60);

/// The options of [`Admin::init`].
#[derive(Clone, Debug, Default)]
pub struct Init {
    /// States that these nodes never held a lock, so that there is no lease to wait out. It must
    /// never be set in code that runs at every start.
    pub new: bool,
    /// The longest lease that clients may ask for: 60 s by default. If the nodes lost the state of
    /// a cluster whose value was longer, give that one.
    pub max_lease: Option<Duration>,
}

/// What [`Admin::init`] or [`Admin::recover`] came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Founding {
    /// The cluster has been founded, and is ready.
    Founded,
    /// The cluster was alive, and nothing was changed.
    AlreadyRunning,
}

impl Admin {
    /// Founds the roster on the configured nodes, all of which must answer. Blank nodes may have
    /// lost live leases, so it first waits out `max_lease` unless [`Init::new`] is set.
    pub async fn init(&self, init: Init) -> Result<Founding> {
        let max_lease = init.max_lease.unwrap_or(DEFAULT_MAX_LEASE);
        check_max_lease(max_lease)?;
        let wait = if init.new { Duration::ZERO } else { self.watcher.drift().outlast(max_lease) };
        let first = &OnceLock::new();
        self.drive(|view| async move {
            view.check_distinct()?;
            let outcome = *first.get_or_init(|| match view.has_quorum() {
                true => Founding::AlreadyRunning,
                false => Founding::Founded,
            });
            let is_whole = view.ready().count() == view.members().len();
            if is_whole || view.has_quorum() && outcome == Founding::AlreadyRunning {
                return Ok(Next::Done(outcome));
            }
            if let Some(fault) =
                view.fault().filter(|fault| !matches!(fault, Error::NotInitialised))
            {
                return Err(fault);
            }
            let nodes = view.members();
            if view.roster.is_some() {
                // The healer founds a cluster that is remembered, and knows how long to wait.
                return all_usable(&view, &nodes).map(|()| Next::LATER);
            }
            self.found_on(&view, &nodes, wait, max_lease).await
        })
        .await
    }

    /// Founds the cluster again without the seats at these addresses, when so many are gone for
    /// good that there is no quorum. It first waits out `max_lease`.
    ///
    /// The caller vouches that those nodes are switched off and stay so. If they are only cut off,
    /// and are a majority, there will be two clusters.
    pub async fn recover(&self, gone: &[impl AsRef<str>]) -> Result<Founding> {
        let config = &self.watcher.config;
        let gone: Vec<_> =
            gone.iter().map(|url| config.endpoint(url.as_ref())).collect::<Result<_>>()?;
        let (gone, before) = (&gone, &OnceLock::new());
        self.drive(|view| async move {
            let roster = view.roster.as_ref().ok_or_else(|| view.why_not_living())?;
            let is_refounded =
                *before.get_or_init(|| roster.stamp.generation) != roster.stamp.generation;
            if view.is_in_flux() {
                return Ok(Next::LATER);
            }
            let places: Vec<_> = gone.iter().map(|gone| view.place_at(gone.address())).collect();
            if view.voters() >= roster.majority() {
                return if is_refounded {
                    Ok(Next::Done(Founding::Founded))
                } else if places.iter().all(Option::is_none) {
                    Ok(Next::Done(Founding::AlreadyRunning))
                } else {
                    Err(Error::Refused(
                        "the cluster has a quorum: remove or replace the nodes instead".into(),
                    ))
                };
            }

            let members = view.members();
            for (endpoint, place) in gone.iter().zip(&places).filter(|_| !is_refounded) {
                let address = endpoint.address();
                match place.map(|place| members[place].and_then(|node| view.standing(node))) {
                    Some(None | Some(Standing::Foreign)) => {}
                    Some(Some(_)) => {
                        return Err(Error::Refused(format!("{address} answers: it is not gone")));
                    }
                    None => return Err(Error::Refused(format!("{address} has no seat"))),
                }
            }
            let stay = members.iter().enumerate().filter(|&(at, _)| !places.contains(&Some(at)));
            let stay: Vec<_> = stay.map(|(_, &node)| node).collect();
            if stay.is_empty() {
                return Err(Error::Refused(
                    "no seat would be left: run `redfence init` on new nodes".into(),
                ));
            }
            if is_refounded {
                return all_usable(&view, &stay).map(|()| Next::LATER);
            }
            let wait = self.watcher.drift().outlast(roster.horizon);
            self.found_on(&view, &stay, wait, roster.max_lease).await
        })
        .await
    }

    async fn found_on(
        &self,
        view: &View,
        nodes: &[Option<&Node>],
        wait: Duration,
        max_lease: Duration,
    ) -> Result<Next<Founding>> {
        all_usable(view, nodes)?;
        let seen: Option<Vec<_>> = nodes.iter().map(|&node| node?.seen()).collect();
        let Some(seen) = seen else { return Ok(Next::LATER) };
        let step = plan::refound(view.roster.as_deref(), &seen, wait);
        if let Step::Wait(left) = step {
            tracing::info!(?left, "waiting for earlier leases to run out");
        }
        Ok(Next::After(self.watcher.carry_out(step, view, nodes, max_lease).await))
    }
}

/// Founding needs every node, as any one of them may have voted for a lease.
fn all_usable(view: &View, nodes: &[Option<&Node>]) -> Result<()> {
    let mut down = Vec::new();
    for node in nodes.iter().flatten() {
        match check_usable(view, node) {
            Err(Error::Node(failed)) => down.push(failed),
            other => other?,
        }
    }
    let seats = nodes.len();
    if down.is_empty() {
        Ok(())
    } else {
        Err(Error::NoQuorum { needed: seats, seats, nodes: down })
    }
}

/// Refuses a node that cannot take a seat.
pub(super) fn check_usable(view: &View, node: &Node) -> Result<()> {
    let misfit = |failure| Err(Error::Config(node.blame(failure).to_string()));
    match node.health.as_ref().err().cloned() {
        None if view.standing(node) == Some(Standing::Foreign) => {
            let address = node.endpoint.address();
            Err(Error::Config(format!("{address} belongs to another cluster: check the address")))
        }
        None | Some(Failure::Connecting) => Ok(()),
        Some(failure @ (Failure::NotMaster(_) | Failure::NewerFormat(_))) => misfit(failure),
        Some(failure @ Failure::Denied(_)) => Err(Error::Auth { nodes: vec![node.blame(failure)] }),
        Some(failure) => Err(Error::Node(node.blame(failure))),
    }
}

pub(super) fn check_max_lease(max_lease: Duration) -> Result<()> {
    check_span("max_lease", max_lease)?;
    if max_lease <= limits::MAX_LEASE {
        return Ok(());
    }
    let (asked, limit) = (format_duration(max_lease), format_duration(limits::MAX_LEASE));
    Err(Error::Invalid(format!("a max_lease of {asked} is too long: the limit is {limit}")))
}
