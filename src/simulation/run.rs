//! One seed's run: traffic under faults, and then what must work once they are over.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{
    cluster::Cluster,
    nodes,
    setting::{Clocks, Setting},
    traffic::Usage,
    world::{self, Options, Outcome, one_in},
};
use crate::{Admin, Init, NodeState, NodeStatus, Result, Status, chaos::history::Event};

/// For each thing that must happen after the faults. It allows for the longest pause between two
/// calls to an address that had no seat, and for founding the cluster anew.
const PATIENCE: Duration = Duration::from_secs(20);

/// For a waiter's poll, its round trips, and a wrong guess of cluster time.
const TAKE_OVER: Duration = Duration::from_millis(100);

pub(super) fn run(seed: u64, options: Options) -> Outcome {
    world::simulate(seed, options, async move {
        let setting = Setting::random();
        if world::with(|world| world.options.detailed) {
            world::record(Event::Began { seed, notes: vec![format!("{setting:?}")] });
        }
        let mut cluster = Cluster::found(setting).await;
        for _ in 0..cluster.setting.clients {
            cluster.start_user();
        }
        cluster.storm().await;
        if let Err(what) = cluster.recover().await {
            world::fail(what);
        }
    })
}

async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> Result<T, String> {
    timeout(PATIENCE, work).await.map_err(|_| format!("{what} took over {PATIENCE:?}"))
}

impl Cluster {
    async fn recover(&mut self) -> Result<(), String> {
        self.changes.drain(..).for_each(|change| change.abort());
        world::with(|world| {
            world.nodes.iter_mut().for_each(|node| node.server.data.longest_page = None);
        });
        if self.setting.clocks == Clocks::AllStepBack {
            // P5 needs most clocks to agree. Stepping one forward could break P1.
            world::with(|world| {
                let earliest = world.nodes.iter().map(|node| node.offset).min().unwrap_or_default();
                world.nodes.iter_mut().for_each(|node| node.offset = earliest);
            });
        }
        world::record(Event::Healed);
        let status = in_time("making every seat ready", self.repair()).await?;
        in_time("taking every lock", self.take_every_lock()).await??;
        if one_in(8) {
            in_time("taking over", self.outlive_a_holder()).await??;
        }
        self.await_sweep(status).await
    }

    /// Waits until every seat is ready. An operator steps in only for what no client may do.
    async fn repair(&self) -> Status {
        let (destroyed, max_lease) = (self.destroyed.clone(), self.setting.longest_lease());
        let repair = move |admin| repair(admin, destroyed, max_lease);
        match self.users.iter().find(|user| user.knows_a_roster()) {
            Some(user) => user.run(|client| repair(client.admin())).await.unwrap(),
            None => {
                let config = self.setting.config(self.nodes.clone());
                repair(Admin::connect(config).await.unwrap()).await
            }
        }
    }

    /// P4: each client gets a lock, and each lock is got.
    async fn take_every_lock(&self) -> Result<(), String> {
        let (users, usages) = (&self.users, &self.setting.usages);
        let turns = users.iter().cycle().zip(usages.iter().cycle());
        for (user, usage) in turns.take(users.len().max(usages.len())) {
            // Until its next heartbeat has shown it a cluster, a client says that there is none.
            while !user.knows_a_roster() {
                sleep(self.setting.lease / 4).await;
            }
            let taken = user.hold(*usage, PATIENCE / 2, Duration::ZERO).await;
            taken.map_err(|error| format!("client {} got no {usage:?}: {error}", user.id.0))?;
        }
        Ok(())
    }

    /// P4 and P5: a lease is renewed while its holder lives, and frees within one lease after.
    async fn outlive_a_holder(&mut self) -> Result<(), String> {
        let (holder, heir, lease) =
            (self.users[0].clone(), self.users[1].clone(), self.setting.lease);
        let usage = Usage { name: "will", lease: Some(lease), ..Usage::PLAIN };
        holder.hold(usage, PATIENCE, PATIENCE).await.map_err(|error| error.to_string())?;
        if heir.hold(usage, lease, Duration::ZERO).await.is_ok() {
            return Err("a healthy holder lost its lock".into());
        }
        self.kill(&holder, one_in(2));
        let taken = heir.hold(usage, lease + TAKE_OVER, Duration::ZERO).await;
        taken.map_err(|error| format!("a dead holder's lock did not free in time: {error}"))
    }

    /// P5: nothing is left on any seat.
    async fn await_sweep(&self, mut status: Status) -> Result<(), String> {
        let deadline = world::now() + PATIENCE;
        let names = |node: usize| world::with(|world| world.nodes[node].names().count() as u64);
        while let Some(node) = seated(&status).into_iter().find(|&node| names(node) > 0)
            && world::now() < deadline
        {
            sleep(self.setting.lease / 4).await;
            // A removal that was under way may have ended since.
            if self.retiring.contains(&node) {
                status = in_time("keeping every seat ready", self.repair()).await?;
            }
        }
        seated(&status)
            .into_iter()
            .for_each(|node| world::record(Event::Swept { node, names: names(node) }));
        Ok(())
    }
}

fn seated(status: &Status) -> Vec<usize> {
    let seated = status.nodes.iter().filter(|node| node.seat.is_some());
    seated.map(|node| nodes::at(&node.address)).collect()
}

async fn repair(admin: Admin, destroyed: Vec<usize>, max_lease: Duration) -> Status {
    loop {
        let status = admin.status().await.expect("the configuration fits");
        let gone = seated(&status).into_iter().filter(|node| destroyed.contains(node));
        let gone: Vec<_> = gone.map(nodes::address).collect();
        let is_ready = |node: &NodeStatus| node.seat.is_none() || node.state == NodeState::Ready;
        // After an error the operator looks again.
        let _ = match gone.first() {
            _ if !status.initialised => {
                admin.init(Init { new: false, max_lease: Some(max_lease) }).await.map(drop)
            }
            Some(first) if status.has_quorum() => admin.remove_node(first).await,
            Some(_) => admin.recover(&gone).await.map(drop),
            None if status.nodes.iter().all(is_ready) => return status,
            None => admin.ready().await,
        };
        sleep(max_lease / 10).await;
    }
}
