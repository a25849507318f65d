//! The faults. They overlap freely, short of breaking what the promises assume.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{
    cluster::{Cluster, User},
    network::{Direction, Effect, Scope},
    nodes::address,
    process::{self, ProcessId},
    setting::Clocks,
    world::{self, World, any, millis, one_in, pick, up_to},
};
use crate::{Admin, Result, chaos::history::Event, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    RestartEmpty,
    RestartStale,
    Flush,
    /// Several nodes, often all, restart or are flushed at once.
    LoseMajority,
    Freeze,
    /// One client loses one node, both ways or one way.
    Partition,
    /// One client loses every node.
    Isolate,
    Delay,
    /// Requests on a client's present connections are held up, while new connections work.
    StallConnection,
    ResetConnection,
    LoseHints,
    StepClock,
    PauseClient,
    KillClient,
    ShutDownClient,
    AddNode,
    RemoveNode,
    ReplaceNode,
    /// A node is gone for good.
    DestroyNode,
    SetMaxLease,
    BreakLock,
}

impl Fault {
    pub(super) const ALL: [Self; 21] = {
        use Fault::*;
        [
            RestartEmpty,
            RestartStale,
            Flush,
            LoseMajority,
            Freeze,
            Partition,
            Isolate,
            Delay,
            StallConnection,
            ResetConnection,
            LoseHints,
            StepClock,
            PauseClient,
            KillClient,
            ShutDownClient,
            AddNode,
            RemoveNode,
            ReplaceNode,
            DestroyNode,
            SetMaxLease,
            BreakLock,
        ]
    };
}

impl Cluster {
    /// Brings on faults until the calm, by when all have ended.
    pub(super) async fn storm(&mut self) {
        loop {
            sleep(up_to(self.setting.lease / pick([2, 2, 20]))).await;
            let since = world::now();
            let Some(left) = self.calm.checked_sub(since) else { return };
            let Some(fault) = any(&self.setting.faults) else { return };
            if let Some(node) = any(&self.nodes).filter(|_| one_in(2)) {
                world::with(|world| world.nodes[node].save());
            }
            let span = up_to(self.setting.lease * 2 / pick([1, 2, 10])).min(left);
            if let Some(target) = self.inflict(fault, span) {
                let name = format!("{fault:?}");
                world::record(Event::Fault { name, target, since: since.into() });
            }
        }
    }

    /// Returns what was hit, unless the fault is not possible now.
    fn inflict(&mut self, fault: Fault, span: Duration) -> Option<String> {
        let (node, user) = (any(&self.nodes)?, any(&self.users)?);
        let direction = pick([None, Some(Direction::Requests), Some(Direction::Replies)]);
        let link = Scope { client: Some(user.id), node: Some(node), direction, before: None };
        let hinder = |scope, effect| {
            world::with(|world| world.hinder(scope, effect, span));
            Some(format!("{scope:?} for {span:?}"))
        };
        match fault {
            Fault::RestartEmpty | Fault::RestartStale | Fault::Flush => {
                self.wipe(node, fault, span)
            }
            Fault::LoseMajority => {
                let ways = [Fault::RestartEmpty, Fault::RestartStale, Fault::Flush];
                let hit = self.nodes.iter().filter(|_| !one_in(5));
                let hit: Vec<_> =
                    hit.filter_map(|&n| self.wipe(n, pick(ways), up_to(span))).collect();
                (!hit.is_empty()).then(|| hit.join(", "))
            }
            Fault::Freeze => hinder(Scope { node: Some(node), ..Scope::default() }, Effect::Stall),
            Fault::Partition => hinder(link, Effect::Stall),
            Fault::Isolate => hinder(Scope { node: None, ..link }, Effect::Stall),
            Fault::Delay => {
                let scope =
                    pick([link, Scope { node: None, ..link }, Scope { client: None, ..link }]);
                hinder(scope, Effect::Delay(up_to(self.setting.timeout).as_millis() as u64))
            }
            Fault::StallConnection => {
                let before = Some(world::with(|world| world.network.dialled()));
                let (node, direction) = (pick([link.node, None]), Some(Direction::Requests));
                hinder(Scope { node, direction, before, ..link }, Effect::Stall)
            }
            Fault::ResetConnection => {
                let scope = Scope { node: pick([link.node, None]), direction: None, ..link };
                world::with(|world| world.reset(scope));
                Some(format!("{scope:?}"))
            }
            Fault::LoseHints => hinder(Scope::default(), Effect::LoseHints),
            Fault::StepClock => self.step_clocks(),
            Fault::PauseClient => pause(user.id, span),
            Fault::KillClient | Fault::ShutDownClient => {
                if fault == Fault::KillClient {
                    self.kill(&user, one_in(2));
                } else {
                    self.dismiss(&user);
                    user.run(|client| async move { client.shutdown().await });
                }
                self.start_user();
                Some(format!("client {}", user.id.0))
            }
            Fault::AddNode | Fault::RemoveNode | Fault::ReplaceNode | Fault::DestroyNode => {
                self.change_members(fault, node, &user)
            }
            Fault::SetMaxLease => {
                let lease = pick([self.setting.lease, self.setting.longest_lease()]);
                self.operate(&user, move |admin| async move { admin.set_max_lease(lease).await });
                Some(format!("{lease:?}"))
            }
            Fault::BreakLock => {
                let name = pick(["a", "a", "b", "pool"]);
                self.operate(
                    &user,
                    move |admin| async move { admin.break_lock(name, false).await },
                );
                Some(name.into())
            }
        }
    }

    /// The first nodes, as many as are a minority of the first roster.
    fn minority(&self) -> usize {
        (self.setting.seats - 1) / 2
    }

    /// Makes a node lose its state.
    fn wipe(&self, node: usize, how: Fault, downtime: Duration) -> Option<String> {
        let must_stay_intact =
            self.setting.clocks == Clocks::AllStepBack && node >= self.minority();
        if must_stay_intact || self.retiring.contains(&node) || !is_up(node) {
            return None;
        }
        if how == Fault::Flush {
            world::with(|world| world.nodes[node].flush());
            return Some(format!("node {node}"));
        }
        world::with(|world| world.crash(node));
        after(downtime, move |world| world.restart(node, how == Fault::RestartStale));
        Some(format!("node {node} ({how:?} after {downtime:?})"))
    }

    fn step_clocks(&self) -> Option<String> {
        let step = millis(1..=1000) * pick([1, 1, 10_000]);
        let (nodes, sign) = match self.setting.clocks {
            Clocks::Right => return None,
            Clocks::MinoritySteps => {
                (vec![any(&Vec::from_iter(0..self.minority()))?], pick([-1, 1]))
            }
            Clocks::AllStepBack => {
                (self.nodes.iter().copied().filter(|_| !one_in(4)).collect(), -1)
            }
        };
        let step = sign * step.as_micros() as i64;
        world::with(|world| nodes.iter().for_each(|&node| world.nodes[node].offset += step));
        Some(format!("nodes {nodes:?} by {step} µs"))
    }

    fn change_members(&mut self, fault: Fault, node: usize, user: &User) -> Option<String> {
        let grows = matches!(fault, Fault::AddNode | Fault::ReplaceNode);
        let shrinks = matches!(fault, Fault::RemoveNode | Fault::DestroyNode);
        let needed = match self.setting.clocks {
            Clocks::Right => 1,
            Clocks::MinoritySteps => 2 * self.minority() + 1,
            Clocks::AllStepBack => return None,
        };
        if grows && self.nodes.len() == limits::SEATS
            || shrinks && self.fewest_seats == needed
            || fault == Fault::DestroyNode && (!is_up(node) || self.retiring.contains(&node))
        {
            return None;
        }
        self.fewest_seats -= usize::from(shrinks);
        self.nodes.extend(grows.then(|| self.setting.new_node()));
        let (old, new) = (address(node), address(*self.nodes.last()?));
        let target = format!("{old}, {new}, by client {}", user.id.0);
        if fault == Fault::DestroyNode {
            world::with(|world| world.crash(node));
            self.nodes.retain(|&other| other != node);
            self.destroyed.push(node);
            return Some(old);
        }
        self.retiring.extend((fault != Fault::AddNode).then_some(node));
        self.operate(user, move |admin| async move {
            match fault {
                Fault::AddNode => admin.add_node(&new).await,
                Fault::RemoveNode => admin.remove_node(&old).await,
                _ => admin.replace_node(&old, &new).await,
            }
        });
        Some(target)
    }

    /// Has an operator try a change, and perhaps give up on it half-way. Any error is fair.
    fn operate<T, F>(&mut self, user: &User, change: impl FnOnce(Admin) -> F + Send + 'static)
    where
        F: Future<Output = Result<T>> + Send,
    {
        let patience = up_to(self.setting.lease * pick([1, 10]));
        let change = user.run(move |client| async move {
            let _ = timeout(patience, change(client.admin())).await;
        });
        self.changes.push(change);
    }
}

fn is_up(node: usize) -> bool {
    world::with(|world| world.nodes[node].is_up())
}

fn pause(client: ProcessId, span: Duration) -> Option<String> {
    let since = world::now();
    world::with(|world| {
        let until = &mut world.process(client).paused_until;
        (*until <= since).then(|| *until = since + span)
    })?;
    after(span, move |world| {
        world.record(Event::Stalled { client: client.0, since: since.into() })
    });
    Some(format!("client {} for {span:?}", client.0))
}

fn after(span: Duration, event: impl FnOnce(&mut World) + Send + 'static) {
    process::spawn(ProcessId::WORLD, async move {
        sleep(span).await;
        world::with(event);
    });
}
