//! A client process, from the outside. Its stdout is the history, and its stdin a socket.

use std::{io, os::fd::OwnedFd, os::unix::net};

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    process::{Child, Command},
};

use super::{CLIENTS, Result, World, client::Orders, recorder::Recorder};
use crate::chaos::history::Event;

pub(super) struct Process {
    pub client: u32,
    child: Child,
    control: UnixStream,
    recorder: Recorder,
}

impl Process {
    pub async fn start(world: &World, client: u32) -> Result<Self> {
        let recorder = world.recorder.clone();
        let (ours, theirs) = net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        // In a group of its own, a paused client is woken and hung up on if this process dies.
        let child = Command::from((world.plan.client)())
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(recorder.pipe()?)
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| format!("cannot start a client: {error}"))?;
        recorder.record(Event::Started { client });

        let orders = Orders {
            client,
            seed: world.plan.seed,
            origin: recorder.origin,
            route: world.networks[client as usize % CLIENTS].route(),
            bank: world.store.url(0),
            sample_every: world.sample_every(),
        };
        let mut control = UnixStream::from_std(ours)?;
        control.write_all((serde_json::to_string(&orders)? + "\n").as_bytes()).await?;
        Ok(Self { client, child, control, recorder })
    }

    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        let pid = self.child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok(pid.map_or(Ok(()), |pid| kill_process(pid, signal))?)
    }

    pub async fn kill(mut self) -> Result {
        if let Some(status) = self.child.try_wait()? {
            self.recorder.fail(format_args!("client {} ended by itself: {status}", self.client));
        }
        Ok(self.child.kill().await?)
    }

    /// Has each task get one more lock, and waits until all are done.
    pub async fn finish(&mut self) -> Result {
        let done = async {
            self.control.write_all(b"\n").await?;
            self.control.read_u8().await
        };
        done.await.map(drop).map_err(|_| format!("client {} has ended", self.client).into())
    }

    pub async fn shut_down(mut self) -> Result {
        self.control.shutdown().await?;
        match self.child.wait().await? {
            status if status.success() => Ok(()),
            status => Err(format!("client {} ended with {status}", self.client).into()),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.recorder.record(Event::Exited { client: self.client });
    }
}
