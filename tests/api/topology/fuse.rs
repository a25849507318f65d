//! Addresses for the nodes through which one client, the victim, gets only so many writes.
//!
//! The nodes accept any password, so the victim is known by its own. Until they are let in, all
//! other clients lose every compare-and-set of a record, which leaves each step to the victim.

use std::{io, sync::Arc};

use redfence::{Config, testing::LocalCluster};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{AbortHandle, JoinSet},
};

const VICTIM: &str = "victim";
const HEIR: &str = "heir";

struct State {
    writes_left: usize,
    is_blown: bool,
    others_may_heal: bool,
}

pub struct Fuse {
    pub addresses: Vec<String>,
    state: Arc<watch::Sender<State>>,
    switches: Vec<AbortHandle>,
    _listeners: JoinSet<()>,
}

impl Fuse {
    pub async fn new(cluster: &LocalCluster, nodes: usize, writes: usize) -> Self {
        let state = State { writes_left: writes, is_blown: false, others_may_heal: false };
        let state = Arc::new(watch::Sender::new(state));
        let (mut addresses, mut switches, mut listeners) = (Vec::new(), Vec::new(), JoinSet::new());
        for node in 0..nodes {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            addresses.push(listener.local_addr().unwrap().to_string());
            let (target, state) = (cluster.address(node), state.clone());
            switches.push(listeners.spawn(async move {
                let mut relays = JoinSet::new();
                while let Ok((client, _)) = listener.accept().await {
                    relays.spawn(relay(client, target.clone(), state.clone()));
                }
            }));
        }
        Self { addresses, state, switches, _listeners: listeners }
    }

    pub fn victim(config: &Config) -> Config {
        config.clone().password(VICTIM)
    }

    /// A client that nothing is done to.
    pub fn heir(config: &Config) -> Config {
        config.clone().password(HEIR)
    }

    /// Completes when the victim has tried one write too many. Nothing of its gets through again.
    pub async fn blown(&self) {
        self.state.subscribe().wait_for(|state| state.is_blown).await.unwrap();
    }

    pub fn switch_off(&self, node: usize) {
        self.switches[node].abort();
    }

    pub fn let_others_heal(&self) {
        self.state.send_modify(|state| state.others_may_heal = true);
    }
}

async fn relay(
    client: TcpStream,
    target: String,
    state: Arc<watch::Sender<State>>,
) -> io::Result<()> {
    let server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((requests, mut to_client), (mut replies, mut to_server)) =
        (client.into_split(), server.into_split());
    let forward = async {
        let (mut requests, mut hello) = (BufReader::new(requests), None);
        loop {
            let mut words = read_command(&mut requests).await?;
            let hello = hello.get_or_insert_with(|| words.clone());
            let is = |who: &str| hello.iter().any(|word| word == who.as_bytes());
            let is_script = words[0] == b"EVALSHA";
            let is_record = is_script && words.iter().any(|w| w.starts_with(b"{\"incarnation\""));
            // A sweep has fewer arguments than a change of the record or a merge.
            if is(VICTIM) && is_script && words.len() > 6 {
                state.send_modify(|state| match state.writes_left.checked_sub(1) {
                    Some(left) => state.writes_left = left,
                    None => state.is_blown = true,
                });
            }
            if is(VICTIM) && state.borrow().is_blown {
                return std::future::pending().await;
            }
            if is_record && !is(VICTIM) && !is(HEIR) && !state.borrow().others_may_heal {
                words = vec![b"EXISTS".to_vec(), b"nothing".to_vec()];
            }
            to_server.write_all(&redis::Cmd::new().arg(words).get_packed_command()).await?;
        }
    };
    tokio::select! {
        ended = forward => ended,
        ended = tokio::io::copy(&mut replies, &mut to_client) => ended.map(drop),
    }
}

async fn read_command(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    for _ in 0..read_length(from).await? {
        let mut word = vec![0; read_length(from).await?];
        from.read_exact(&mut word).await?;
        from.read_u16().await?;
        words.push(word);
    }
    Ok(words)
}

async fn read_length(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<usize> {
    let mut line = String::new();
    from.read_line(&mut line).await?;
    line.trim_matches(|c: char| !c.is_ascii_digit()).parse().map_err(io::Error::other)
}
