//! A run on real servers and real client processes: faults first, then healing, then an audit.

mod bank;
mod client;
mod faults;
mod holder;
mod observer;
mod process;
mod recorder;
mod schedule;
mod traffic;

use std::{
    error::Error,
    fs::File,
    io::{self, Write},
    process::Command,
    time::Duration,
};

use futures::future::try_join_all;
use tokio::{
    sync::Mutex,
    task::spawn_blocking,
    time::{Instant, timeout},
};

pub use self::client::serve;
use self::{bank::Bank, process::Process, recorder::Recorder};
use super::history::Event;
use crate::{
    Admin,
    testing::{LocalCluster, Proxies},
};

/// How long a client that runs may take to notice a loss. Give it to the checker.
pub const GRACE: Duration = Duration::from_millis(250);

const SEATS: usize = 5;
/// The node that has a seat only during a change of membership.
const SPARE: usize = SEATS;
const CLIENTS: usize = 4;
/// Short, so that a run sees many leases end and several refoundings.
const MAX_LEASE: Duration = Duration::from_secs(1);
const NODE_TIMEOUT: Duration = Duration::from_millis(400);
/// How long to wait for what must happen, on a machine that may be overloaded.
const PATIENCE: Duration = Duration::from_secs(45);

/// Why a run could not be carried out. What the locks do wrong goes into the history instead.
pub type Breakdown = Box<dyn Error + Send + Sync>;
type Result<T = ()> = std::result::Result<T, Breakdown>;

/// What to run.
pub struct Plan {
    /// Decides the faults and the traffic. Their timing still varies from run to run.
    pub seed: u64,
    /// How long new faults begin.
    pub duration: Duration,
    /// Makes the command for a client: a program that calls [`serve`].
    pub client: Box<dyn Fn() -> Command + Send + Sync>,
}

/// Carries out `plan`, and writes its history to a file.
///
/// # Cancel safety
///
/// Cancelling ends every process that was started.
pub async fn run(plan: Plan, mut history: File) -> Result {
    // Everybody writes to one pipe, in which short writes are never torn or mixed.
    let (mut records, pipe) = io::pipe()?;
    let saving = spawn_blocking(move || io::copy(&mut records, &mut history).and(history.flush()));
    let ran = async { World::start(plan, Recorder::starting_now(pipe)).await?.run().await };
    let (ran, saved) = tokio::join!(ran, saving);
    saved?.map_err(|error| format!("cannot write the history: {error}"))?;
    ran
}

/// Everything that faults can strike, and the operator who looks on.
struct World {
    plan: Plan,
    recorder: Recorder,
    clients: Vec<Mutex<Option<Process>>>,
    /// One for each place in `clients`.
    networks: Vec<Proxies>,
    admin: Admin,
    cluster: LocalCluster,
    /// A fault keeps the nodes that it works on locked.
    nodes: [Mutex<()>; SEATS],
    /// The server of the bank, which no fault strikes.
    store: LocalCluster,
}

impl World {
    async fn start(plan: Plan, recorder: Recorder) -> Result<Self> {
        let (mut builder, mut notes) = (LocalCluster::builder(), Vec::new());
        if LocalCluster::can_step_clocks() {
            builder = builder.steppable_clocks();
        } else {
            notes.push("no clocks were stepped, because libfaketime is not installed".into());
        }
        recorder.record(Event::Began { seed: plan.seed, notes });
        let cluster = builder.nodes(SEATS).max_lease(MAX_LEASE).start().await?;
        cluster.add_node().await;
        let store = LocalCluster::builder().nodes(1).uninitialised().start().await?;
        Bank::open(&store.url(0)).await?;
        Ok(Self {
            plan,
            recorder,
            clients: (0..CLIENTS).map(|_| Mutex::default()).collect(),
            networks: (0..CLIENTS).map(|_| cluster.proxied()).collect(),
            admin: Admin::connect(cluster.config().timeout(NODE_TIMEOUT)).await?,
            cluster,
            nodes: Default::default(),
            store,
        })
    }

    async fn run(self) -> Result {
        for (client, place) in (0..).zip(&self.clients) {
            *place.lock().await = Some(Process::start(&self, client).await?);
        }
        let phases = async {
            let end = Instant::now() + self.plan.duration;
            let lanes = schedule::lanes(self.plan.seed, LocalCluster::can_step_clocks());
            try_join_all(lanes.into_iter().map(|lane| self.inflict_all(lane, end))).await?;
            self.recover().await
        };
        tokio::select! {
            ended = phases => ended?,
            never = self.observe() => match never {},
        }
        let accounts = Bank::open(&self.store.url(0)).await?.audit().await?;
        accounts.into_iter().for_each(|account| self.recorder.record(account));
        Ok(())
    }

    /// Every fault has undone itself by now. Nobody helps the cluster but its own clients.
    async fn recover(&self) -> Result {
        self.require("every seat to be ready", self.admin.ready()).await;
        self.recorder.record(Event::Healed);
        let mut clients = Vec::new();
        for place in &self.clients {
            clients.extend(place.lock().await.take());
        }
        let idle = try_join_all(clients.iter_mut().map(Process::finish));
        self.require("every task to get one more lock", idle).await;
        // The clients still run, so a lease that one of them has forgotten to end shows here.
        self.count_leftovers().await?;
        let exits = try_join_all(clients.into_iter().map(Process::shut_down));
        self.require("the clients to shut down", exits).await;
        Ok(())
    }

    /// Records a failure unless `work` succeeds in time.
    async fn require<T, E: ToString>(
        &self,
        what: &str,
        work: impl Future<Output = std::result::Result<T, E>>,
    ) {
        let why = match timeout(PATIENCE, work).await {
            Ok(Ok(_)) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("gave up after {PATIENCE:?}"),
        };
        self.recorder.fail(format_args!("waited in vain for {what}: {why}"));
    }
}
