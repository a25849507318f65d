//! The watcher that runs inside every client: it keeps a connection to each node, follows the
//! roster, and heals the cluster.
//!
//! One `monitor` task per node feeds a shared [`View`]. The `healer` task carries out whatever
//! `protocol::plan` makes of that view.

mod copy;
mod diagnosis;
mod healer;
mod monitor;
mod node;
mod seating;
mod steps;
mod view;

use std::{
    ops::Deref,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures::future::join_all;
use tokio::{sync::watch, task::JoinSet, time::timeout};

pub(crate) use self::{
    monitor::HEARTBEAT,
    node::{Contact, Node},
    steps::Setback,
    view::View,
};
use crate::{
    Config, Error, Failure, Result, clock,
    config::Endpoint,
    entropy,
    node::Subscription,
    protocol::{roster::Roster, time::Moment, validity::Drift},
};

/// The longest that a client which is about to exit goes on healing.
const HELP: Duration = Duration::from_secs(2);

/// How long after its start a client that is about to exit waits for a first answer from a node.
/// Otherwise short-lived clients would never heal a node that is further away than their quorum.
const FAR_NODES: Duration = Duration::from_millis(250);

/// How long a start waits for the last nodes, once a quorum has answered.
const STRAGGLERS: Duration = Duration::from_millis(20);

/// Owns the watcher's tasks, which end when it is dropped.
pub(crate) struct Watcher(Arc<Topology>);

impl Watcher {
    /// Starts to connect.
    pub(crate) fn start(config: Config, subscription: Option<Subscription>) -> Result<Self> {
        Self::start_as(client_name(), config, subscription)
    }

    /// Starts to connect for a client that takes locks. `deliver` gets the messages to it.
    pub(crate) fn with_messages(
        config: Config,
        deliver: impl Fn(&[u8]) + Send + Sync + 'static,
    ) -> Result<Self> {
        let client = client_name();
        let channel =
            Subscription { channel: format!("redfence:{client}"), deliver: Arc::new(deliver) };
        Self::start_as(client, config, Some(channel))
    }

    fn start_as(
        client: String,
        config: Config,
        subscription: Option<Subscription>,
    ) -> Result<Self> {
        config.validate()?;
        let topology = Arc::new(Topology {
            view: watch::Sender::new(Arc::new(View::new(&config))),
            tasks: Mutex::new(Some(JoinSet::new())),
            subscription,
            started: clock::now(),
            config,
            client,
        });
        topology.update(|_| ());
        topology.spawn(healer::run(topology.clone()));
        Ok(Self(topology))
    }
}

impl Deref for Watcher {
    type Target = Arc<Topology>;

    fn deref(&self) -> &Arc<Topology> {
        &self.0
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A random id, then the process and the host for whoever lists the locks.
fn client_name() -> String {
    let host = gethostname::gethostname();
    format!("{:016x} {} {:.48}", entropy::id(), std::process::id(), host.to_string_lossy())
}

pub(crate) struct Topology {
    pub(crate) config: Config,
    /// This client's name on the nodes.
    pub(crate) client: String,
    subscription: Option<Subscription>,
    started: Moment,
    view: watch::Sender<Arc<View>>,
    tasks: Mutex<Option<JoinSet<()>>>,
}

impl Topology {
    pub(crate) fn drift(&self) -> Drift {
        Drift(self.config.drift_factor)
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    pub(crate) fn views(&self) -> watch::Receiver<Arc<View>> {
        self.view.subscribe()
    }

    /// The first view, from the present one on, that `wanted` accepts.
    pub(crate) async fn until(&self, wanted: impl Fn(&View) -> bool) -> Result<Arc<View>> {
        let mut views = self.views();
        let view = views.wait_for(|view| view.stopped || wanted(view)).await;
        view.ok().filter(|view| !view.stopped).map(|view| view.clone()).ok_or(Error::Shutdown)
    }

    /// Waits until locking can begin, or is known to be impossible for now.
    pub(crate) async fn settle(&self) -> Result<Arc<View>> {
        self.until(|view| view.has_quorum() || view.is_settled() || view.fault().is_some()).await?;
        let settled = timeout(STRAGGLERS, self.until(View::is_settled)).await;
        settled.unwrap_or_else(|_| Ok(self.view()))
    }

    /// As `settle`, but first gives the healer a bounded time to restore the quorum. Otherwise a
    /// short-lived client would fail, and mend the cluster only as it exits.
    pub(crate) async fn settle_and_mend(&self) -> Result<Arc<View>> {
        self.settle().await?;
        let mended = self.until(|view| view.has_quorum() || !healer::has_work(view, self.drift()));
        timeout(HELP, mended).await.unwrap_or_else(|_| Ok(self.view()))
    }

    /// Takes a fresh look at every node that is connected.
    pub(crate) async fn survey(self: &Arc<Self>) -> Arc<View> {
        let view = self.view();
        let contacts = view.nodes.iter().filter_map(|node| Some((node.id, node.contact()?)));
        join_all(contacts.map(|(id, contact)| monitor::look(self, id, &contact.connection))).await;
        self.view()
    }

    /// Keeps a connection to a node outside the roster, for as long as the result is kept.
    pub(crate) fn track(self: &Arc<Self>, endpoint: Endpoint) -> Arc<()> {
        let mut pin = Arc::new(());
        self.update(|view| view.pin(endpoint, &mut pin));
        pin
    }

    /// Takes up a roster that is known to be chosen.
    pub(crate) fn adopt(self: &Arc<Self>, roster: Roster) {
        self.update(|view| view.adopt(roster));
    }

    /// Changes the view, works out what follows, and tells everybody.
    fn update(self: &Arc<Self>, change: impl FnOnce(&mut View)) {
        let mut unwatched = Vec::new();
        self.view.send_modify(|view| {
            if !view.stopped {
                let view = Arc::make_mut(view);
                change(view);
                unwatched = view.reconcile(&self.config);
            }
        });
        for node in unwatched {
            self.spawn(monitor::run(self.clone(), node));
        }
    }

    /// Runs `task` until the watcher stops.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(tasks) = &mut *self.tasks.lock().unwrap_or_else(PoisonError::into_inner) {
            while tasks.try_join_next().is_some() {}
            tasks.spawn(crate::task::own(task));
        }
    }

    /// Gives the healer and the sweeps a bounded time to finish, so that a cluster which only
    /// short-lived commands use heals too.
    pub(crate) async fn help(&self) {
        let began = clock::now();
        let patience = STRAGGLERS.max((self.started + FAR_NODES) - began);
        let _ = timeout(patience, self.until(View::is_settled)).await;
        let done = self.until(|view| !healer::has_work(view, self.drift()) && view.is_swept());
        let _ = timeout((began + HELP) - clock::now(), done).await;
    }

    /// Ends every task and closes every connection.
    pub(crate) fn stop(&self) {
        self.view.send_modify(|view| {
            let view = Arc::make_mut(view);
            view.stopped = true;
            view.nodes.iter_mut().for_each(|node| node.health = Err(Failure::Connecting));
        });
        drop(self.tasks.lock().unwrap_or_else(PoisonError::into_inner).take());
    }
}
