//! Changing the roster under live traffic. Each call only gets the change agreed. Installing,
//! copying and retiring are the healer's work, in this client or in any other.

use std::time::Duration;

use tokio::time::sleep;

use super::{
    Admin, Next,
    founding::{check_max_lease, check_usable},
};
use crate::{
    Error, Result,
    config::Endpoint,
    limits,
    protocol::{
        plan,
        quorum::majority,
        record::Standing,
        roster::{Recruit, Roster},
    },
    topology::{HEARTBEAT, View},
};

/// An idle client learns of a new roster at its next heartbeat. Until then the old node must stay
/// on, or a quick script could switch off every node that such a client knows.
const NOTICE: Duration = HEARTBEAT.saturating_add(Duration::from_millis(200));

impl Admin {
    /// Gives the node at `url` a new seat, and returns when it is ready. Whatever it has stored in
    /// this namespace is erased.
    pub async fn add_node(&self, url: &str) -> Result<()> {
        let new = &self.watcher.config.endpoint(url)?;
        let _tracked = self.watcher.track(new.clone());
        self.drive(|view| async move {
            if let Some(next) = joined(&view, new)? {
                return Ok(next);
            }
            let Some(roster) = steady(&view)? else { return Ok(Next::LATER) };
            let seats = roster.seats.len();
            if seats == limits::SEATS {
                return Err(Error::Refused(format!(
                    "the cluster has {seats} seats, which is the limit"
                )));
            }
            // One node cannot be a majority of two. That pause lasts only as long as the copy.
            keeps_quorum(view.ready().count(), majority(seats + 1).min(seats))?;
            if roster.leaving.is_some() {
                return removal_goes_on(&view, roster);
            }
            self.seat(&view, new, |recruit| roster.add(recruit)).await
        })
        .await
    }

    /// Takes the node at `url` out of the cluster, with its seat. Switch it off afterwards.
    pub async fn remove_node(&self, url: &str) -> Result<()> {
        let old = &self.watcher.config.endpoint(url)?;
        let _tracked = self.watcher.track(old.clone());
        let was_seated = self.look().await?.place_at(old.address()).is_some();
        self.drive(|view| async move {
            let Some(roster) = steady(&view)? else { return Ok(Next::LATER) };
            let Some(place) = view.place_at(old.address()) else {
                return retired(&view, old, was_seated);
            };
            if roster.leaving.is_some() {
                return removal_goes_on(&view, roster);
            }
            if roster.seats.len() == 1 {
                return Err(Error::Refused("the last seat cannot be removed".into()));
            }
            keeps_quorum(ready_besides(&view, place), majority(roster.seats.len() - 1))?;
            Ok(Next::After(self.watcher.agree(&view, roster.drain(place)).await))
        })
        .await?;
        sleep(NOTICE).await;
        Ok(())
    }

    /// Gives the seat of the node at `old_url`, which may be dead, to the one at `new_url`, and
    /// returns when that is ready. Switch the old one off afterwards.
    pub async fn replace_node(&self, old_url: &str, new_url: &str) -> Result<()> {
        let config = &self.watcher.config;
        let (old, new) = (&config.endpoint(old_url)?, &config.endpoint(new_url)?);
        if old.address() == new.address() {
            let advice = "the addresses are the same: a node that restarts is readmitted by itself";
            return Err(Error::Invalid(advice.into()));
        }
        let _tracked = [old, new].map(|endpoint| self.watcher.track(endpoint.clone()));

        self.drive(|view| async move {
            let Some(roster) = steady(&view)? else { return Ok(Next::LATER) };
            match (view.place_at(old.address()), joined(&view, new)?) {
                (None, Some(Next::Done(()))) => retired(&view, old, true),
                (None, Some(next)) => Ok(next),
                (None, None) => Err(no_seat(old)),
                (Some(place), Some(_)) if roster.leaver() == Some(place) => {
                    removal_goes_on(&view, roster)
                }
                (Some(place), Some(_)) if roster.predecessor() == Some(place) => {
                    keeps_quorum(ready_besides(&view, place), roster.seats.len() - 1)?;
                    Ok(Next::LATER)
                }
                (Some(_), Some(_)) => {
                    Err(Error::Refused(format!("{} has a seat already", new.address())))
                }
                (Some(_), None) if roster.seats.len() <= 2 && roster.leaving.is_some() => {
                    removal_goes_on(&view, roster)
                }
                (Some(_), None) if roster.seats.len() <= 2 && roster.outgoing.is_some() => {
                    Ok(Next::LATER)
                }
                // So few seats have no quorum without the old node. They grow first.
                (Some(place), None) if roster.seats.len() <= 2 => {
                    self.seat(&view, new, |recruit| roster.succeed(place, recruit)).await
                }
                (Some(place), None) => {
                    keeps_quorum(ready_besides(&view, place), roster.majority())?;
                    self.seat(&view, new, |recruit| roster.admit([(place, recruit)])).await
                }
            }
        })
        .await?;
        sleep(NOTICE).await;
        Ok(())
    }

    /// Changes the longest lease that clients may ask for. Holders with a longer one keep their
    /// locks, and renew them for the new length.
    pub async fn set_max_lease(&self, max_lease: Duration) -> Result<()> {
        check_max_lease(max_lease)?;
        self.drive(|view| async move {
            let Some(roster) = steady(&view)? else { return Ok(Next::LATER) };
            if roster.max_lease == max_lease {
                return Ok(Next::Done(()));
            }
            Ok(Next::After(self.watcher.agree(&view, roster.with_max_lease(max_lease)).await))
        })
        .await
    }

    /// The next step towards a roster in which `new` has a seat.
    async fn seat(
        &self,
        view: &View,
        new: &Endpoint,
        with: impl FnOnce(Recruit) -> Roster,
    ) -> Result<Next<()>> {
        let Some(node) = view.node_at(new.address()) else { return Ok(Next::LATER) };
        check_usable(view, node)?;
        let twin = view.members().into_iter().flatten().find(|other| other.is_same_server(node));
        if let Some(twin) = twin {
            let (new, twin) = (new.address(), twin.endpoint.address());
            return Err(Error::Config(format!("{new} and {twin} are the same server")));
        }
        let record = node.seen().and_then(|seen| seen.record.as_ref());
        Ok(Next::After(match (view.standing(node), record) {
            (Some(Standing::Candidate), Some(record)) => {
                self.watcher.agree(view, with(plan::recruit(new.address(), record))).await
            }
            (Some(standing), _) if plan::needs_enlisting(standing) => {
                self.watcher.enlist(node, view.roster.as_deref()).await
            }
            _ => return Ok(Next::LATER),
        }))
    }
}

/// The roster, unless nodes are still being brought into its epoch.
fn steady(view: &View) -> Result<Option<&Roster>> {
    if view.is_in_flux() { Ok(None) } else { Ok(Some(view.living()?)) }
}

/// Whether the node at `endpoint` is ready, if it has a seat.
fn joined(view: &View, endpoint: &Endpoint) -> Result<Option<Next<()>>> {
    let node = view.node_at(endpoint.address());
    let seat = view.place_at(endpoint.address()).and_then(|place| view.seated(place));
    let Some((node, seat)) = node.zip(seat) else { return Ok(None) };
    if !node.configured && node.endpoint.address() != seat.endpoint.address() {
        // Another address of a member. `seat` says so.
        return Ok(None);
    }
    check_usable(view, seat)?;
    if view.standing(seat) == Some(Standing::Ready) {
        return Ok(Some(Next::Done(())));
    }
    if view.can_copy() || view.is_in_flux() { Ok(Some(Next::LATER)) } else { Err(view.no_quorum()) }
}

/// Waits for the tombstone of a node that has no seat.
fn retired(view: &View, old: &Endpoint, was_seated: bool) -> Result<Next<()>> {
    match view.node_at(old.address()).and_then(|node| view.standing(node)) {
        Some(Standing::Dropped) => Ok(Next::LATER),
        Some(Standing::Retired) => Ok(Next::Done(())),
        _ if was_seated => Ok(Next::Done(())),
        _ => Err(no_seat(old)),
    }
}

/// Waits for the removal that is under way, as long as it can make progress.
fn removal_goes_on(view: &View, roster: &Roster) -> Result<Next<()>> {
    let stayers = roster.leaver().map_or(0, |leaver| ready_besides(view, leaver));
    if stayers >= majority(roster.seats.len() - 1) {
        Ok(Next::LATER)
    } else {
        Err(view.no_quorum())
    }
}

fn ready_besides(view: &View, place: usize) -> usize {
    view.ready().filter(|&(other, _)| other != place).count()
}

fn keeps_quorum(ready: usize, needed: usize) -> Result<()> {
    if ready >= needed {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "this would leave {ready} ready nodes where a quorum is {needed}: \
         first bring back, replace or remove the nodes that are down"
    )))
}

fn no_seat(endpoint: &Endpoint) -> Error {
    Error::Refused(format!("{} has no seat: `redfence status` lists the seats", endpoint.address()))
}
