//! A client process, from the inside.

use std::{
    convert::Infallible,
    io::{self, PipeWriter},
    os::{fd::AsFd, unix::net},
    panic,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    sync::watch,
    time::sleep,
};

use super::{NODE_TIMEOUT, Result, bank::Bank, recorder::Recorder, traffic::Traffic};
use crate::{Client, Error, chaos::history::Event, testing::Route};

const PULSE: Duration = Duration::from_millis(20);
/// A pulse that takes longer shows that the process did not run.
const STALL: Duration = Duration::from_millis(60);
const RECONNECT: Duration = Duration::from_millis(100);

/// The first line on the control socket. A second asks the client to finish its traffic, which it
/// answers with a line. The end of the stream asks it to exit.
#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub client: u32,
    pub seed: u64,
    pub origin: Duration,
    pub route: Route,
    pub bank: String,
    pub sample_every: Duration,
}

/// Is one client of a run, in a process that [`run`](super::run) has started. It takes over the
/// standard input and output, and the panic hook.
pub async fn serve() -> Result {
    let control = net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    control.local_addr().map_err(|_| "only a chaos run can start a chaos client")?;
    control.set_nonblocking(true)?;
    let (control, mut answers) = UnixStream::from_std(control)?.into_split();
    let mut control = BufReader::new(control).lines();
    let orders: Orders = serde_json::from_str(&control.next_line().await?.unwrap_or_default())?;

    let history = PipeWriter::from(io::stdout().as_fd().try_clone_to_owned()?);
    let recorder = Recorder::new(orders.origin, history);
    record_panics(recorder.clone(), orders.client);

    let (finish, finishing) = watch::channel(false);
    let obey = async {
        while control.next_line().await?.is_some() {
            finish.send_replace(true);
        }
        Result::Ok(())
    };
    let mut connected = None;
    let work = async {
        let client = connected.insert(connect(&orders.route).await?).clone();
        let bank = Bank::open(&orders.bank).await?;
        Traffic::new(orders.client, client, recorder.clone(), finishing)
            .run(orders.seed, bank)
            .await?;
        answers.write_all(b"\n").await?;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = take_pulse(&recorder, &orders) => match never {},
        ended = obey => ended?,
        failed = work => return failed,
    }
    if let Some(client) = connected {
        client.shutdown().await;
    }
    Ok(())
}

/// To a client that starts just after every node was wiped, the cluster is not initialised.
async fn connect(route: &Route) -> crate::Result<Client> {
    loop {
        match Client::connect(route.config()?.timeout(NODE_TIMEOUT)).await {
            Err(Error::NotInitialised) => sleep(RECONNECT).await,
            connected => return connected,
        }
    }
}

/// A panic in one of the library's tasks would not end the process.
fn record_panics(recorder: Recorder, client: u32) {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        recorder.fail(format_args!("client {client} {panic}"));
        print(panic);
    }));
}

/// Records when the process did not run, and its memory.
async fn take_pulse(recorder: &Recorder, orders: &Orders) -> Infallible {
    let client = orders.client;
    let (mut since, mut sampled) = (recorder.now(), recorder.now());
    loop {
        sleep(PULSE).await;
        let now = recorder.now();
        if now.since(since) > STALL {
            recorder.record_at(now, Event::Stalled { client, since });
        }
        since = now;
        if now.since(sampled) >= orders.sample_every
            && let Some(memory) = memory_stats::memory_stats()
        {
            recorder.record(Event::ClientMemory { client, bytes: memory.physical_mem as u64 });
            sampled = now;
        }
    }
}
