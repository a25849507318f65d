//! The nodes and the clients of a run, as its operator knows them.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use tokio::{task::JoinHandle, time::sleep};

use super::{
    network::Scope,
    process::{self, ProcessId},
    setting::Setting,
    traffic::{self, Held, Usage},
    world::{self, one_in},
};
use crate::{Admin, Client, Error, Init, Result, chaos::history::Event};

/// For a process that was killed.
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);

pub(super) struct Cluster {
    pub(super) setting: Setting,
    /// The clients that are alive.
    pub(super) users: Vec<User>,
    /// The nodes that were ever meant to have a seat, and are not destroyed.
    pub(super) nodes: Vec<usize>,
    /// Those that may have been retired, and so must keep their tombstones.
    pub(super) retiring: Vec<usize>,
    pub(super) destroyed: Vec<usize>,
    /// There are at least this many seats.
    pub(super) fewest_seats: usize,
    /// Changes to the roster that an operator has asked for.
    pub(super) changes: Vec<JoinHandle<()>>,
    /// When faults and traffic end.
    pub(super) calm: Duration,
}

/// A process with one client.
#[derive(Clone)]
pub(super) struct User {
    pub(super) id: ProcessId,
    client: Arc<OnceLock<Client>>,
}

impl Cluster {
    pub(super) async fn found(setting: Setting) -> Self {
        world::with(|world| world.network.latency = setting.latency);
        let nodes: Vec<_> = (0..setting.seats).map(|_| setting.new_node()).collect();
        let admin = Admin::connect(setting.config(nodes.clone())).await.unwrap();
        admin.init(Init { new: true, max_lease: Some(setting.max_lease) }).await.unwrap();
        Self {
            users: Vec::new(),
            nodes,
            retiring: Vec::new(),
            destroyed: Vec::new(),
            fewest_seats: setting.seats,
            changes: Vec::new(),
            calm: world::now() + setting.storm,
            setting,
        }
    }

    /// Starts a client, which works until the calm. Its list of nodes may be out of date.
    pub(super) fn start_user(&mut self) -> User {
        let is_outdated = one_in(2) && self.destroyed.is_empty();
        let nodes =
            if is_outdated { (0..self.setting.seats).collect() } else { self.nodes.clone() };
        let (config, calm) = (self.setting.config(nodes), self.calm);
        let Setting { usages, lease, .. } = self.setting.clone();
        let user = User { id: self.setting.new_process(), client: Arc::default() };
        world::record(Event::Started { client: user.id.0 });
        self.users.push(user.clone());

        let slot = user.client.clone();
        process::spawn(user.id, async move {
            let client = loop {
                match Client::connect(config.clone()).await {
                    Ok(client) => break slot.get_or_init(|| client),
                    Err(Error::NotInitialised) => sleep(lease).await,
                    Err(error) => panic!("cannot connect: {error}"),
                }
            };
            for _ in 0..world::pick([1, 1, 2]) {
                let work = traffic::work(client.clone(), usages.clone(), lease, calm);
                process::spawn(process::running(), work);
            }
        });
        user
    }

    /// Takes a client off the list of those that are alive.
    pub(super) fn dismiss(&mut self, user: &User) {
        self.users.retain(|other| other.id != user.id);
        world::record(Event::Exited { client: user.id.0 });
    }

    /// Kills a client. If its whole machine dies, the nodes are not told.
    pub(super) fn kill(&mut self, user: &User, silently: bool) {
        self.dismiss(user);
        world::with(|world| {
            world.process(user.id).paused_until = FOR_EVER;
            if !silently {
                world.reset(Scope { client: Some(user.id), ..Scope::default() });
            }
        });
    }
}

impl User {
    pub(super) fn knows_a_roster(&self) -> bool {
        self.client.get().is_some_and(|client| client.handle.watcher.view().roster.is_some())
    }

    /// Starts `work` in this process, once it has connected.
    pub(super) fn run<F>(
        &self,
        work: impl FnOnce(Client) -> F + Send + 'static,
    ) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send,
    {
        let slot = self.client.clone();
        process::spawn(self.id, async move {
            loop {
                match slot.get() {
                    Some(client) => return work(client.clone()).await,
                    None => sleep(Duration::from_millis(10)).await,
                }
            }
        })
    }

    /// Waits up to `wait` for a lock, and returns when it has it. It is then kept for `hold`.
    pub(super) async fn hold(&self, usage: Usage, wait: Duration, hold: Duration) -> Result<()> {
        let taken = self.run(move |client| async move {
            let held = usage.take(&client, wait, false).await?;
            let keep = async move { drop(held.keep(hold).await.map(Held::into_guard)) };
            process::spawn(process::running(), keep);
            Ok(())
        });
        taken.await.expect("the client does not panic")
    }
}
