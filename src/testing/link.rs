//! A TCP proxy to one node. It runs on threads, as tokio's timers are too coarse for a 1 ms delay.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Condvar, Mutex, PoisonError, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use super::lock;

const CHUNK_BYTES: usize = 64 * 1024;
/// With this many chunks on their way, the proxy stops reading, like a full TCP window.
const WINDOW_CHUNKS: usize = 1024;
const REQUESTS: usize = 0;
const REPLIES: usize = 1;

/// Which traffic a fault strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the client to the node.
    Requests,
    /// From the node to the client.
    Replies,
    /// Both ways.
    Both,
}

#[derive(Default)]
pub(super) struct Faults {
    pub cut_off: bool,
    pub next_reply: Option<Damage>,
    lanes: [Lane; 2],
}

/// The faults in one direction.
#[derive(Default)]
pub(super) struct Lane {
    pub flow: Flow,
    pub delay: Duration,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Flow {
    #[default]
    Open,
    Stalled,
    BlackHole,
}

pub(super) enum Damage {
    Lose,
    Halve,
}

pub(super) struct Link {
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    faults: Faults,
    connections: Vec<Weak<Connection>>,
    stopped: bool,
}

impl Link {
    pub fn open(node_port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let link = Self { port: listener.local_addr()?.port(), shared: Arc::default() };
        let shared = Arc::clone(&link.shared);
        thread::Builder::new().spawn(move || {
            for client in listener.incoming() {
                if lock(&shared.state).stopped {
                    break;
                }
                // On failure the client's socket closes, which is all that it can be told.
                let _ = client.and_then(|client| Connection::open(client, node_port, &shared));
            }
        })?;
        Ok(link)
    }

    pub fn change(&self, change: impl FnOnce(&mut Faults)) {
        let mut state = lock(&self.shared.state);
        change(&mut state.faults);
        for connection in state.connections.iter().filter_map(Weak::upgrade) {
            connection.close_if_torn(&state.faults);
        }
        self.shared.changed.notify_all();
    }

    pub fn change_lanes(&self, direction: Direction, change: impl Fn(&mut Lane)) {
        let lanes = match direction {
            Direction::Requests => REQUESTS..=REQUESTS,
            Direction::Replies => REPLIES..=REPLIES,
            Direction::Both => REQUESTS..=REPLIES,
        };
        self.change(|faults| faults.lanes[lanes].iter_mut().for_each(change));
    }

    pub fn has_lost_bytes(&self) -> bool {
        let state = lock(&self.shared.state);
        let mut connections = state.connections.iter().filter_map(Weak::upgrade);
        connections.any(|connection| connection.gaps.iter().any(|gap| gap.load(SeqCst)))
    }

    pub fn drop_connections(&self) {
        let mut state = lock(&self.shared.state);
        state.connections.drain(..).filter_map(|weak| weak.upgrade()).for_each(|c| c.close());
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        lock(&self.shared.state).stopped = true;
        self.drop_connections();
        // Wakes the thread that waits in `accept`.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

/// Bytes on their way. An empty chunk is the end of the stream.
struct Chunk {
    due: Instant,
    bytes: Vec<u8>,
}

struct Connection {
    /// The socket that each lane reads from: the client's, then the node's.
    sources: [TcpStream; 2],
    /// Whether each lane has lost bytes to a black hole.
    gaps: [AtomicBool; 2],
    closed: AtomicBool,
    shared: Arc<Shared>,
}

impl Connection {
    fn open(client: TcpStream, node_port: u16, shared: &Arc<Shared>) -> io::Result<()> {
        let sources = [client, TcpStream::connect((Ipv4Addr::LOCALHOST, node_port))?];
        sources.iter().try_for_each(|socket| socket.set_nodelay(true))?;
        let (gaps, closed) = Default::default();
        let connection = Arc::new(Self { sources, gaps, closed, shared: Arc::clone(shared) });

        let mut state = lock(&shared.state);
        if state.faults.cut_off || state.stopped {
            return Ok(());
        }
        state.connections.retain(|earlier| earlier.strong_count() > 0);
        state.connections.push(Arc::downgrade(&connection));
        for lane in [REQUESTS, REPLIES] {
            let (sender, receiver) = mpsc::sync_channel(WINDOW_CHUNKS);
            let (reader, writer) = (Arc::clone(&connection), Arc::clone(&connection));
            thread::Builder::new().spawn(move || reader.read(lane, sender))?;
            thread::Builder::new().spawn(move || writer.deliver(lane, receiver))?;
        }
        Ok(())
    }

    fn read(&self, lane: usize, wire: SyncSender<Chunk>) {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let length = match (&self.sources[lane]).read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.unwrap_or(0),
            };
            let due = Instant::now() + lock(&self.shared.state).faults.lanes[lane].delay;
            if wire.send(Chunk { due, bytes: buffer[..length].to_vec() }).is_err() || length == 0 {
                return;
            }
        }
    }

    fn deliver(&self, lane: usize, wire: Receiver<Chunk>) {
        let mut target = &self.sources[1 - lane];
        for chunk in wire {
            // A failed write ends nothing: the other lane may still have bytes to deliver.
            let _ = match self.await_turn(lane, &chunk) {
                Err(Closed) => return,
                Ok(None) if chunk.bytes.is_empty() => target.shutdown(Shutdown::Write),
                Ok(None) => target.write_all(&chunk.bytes),
                Ok(Some(damage)) => {
                    if let Damage::Halve = damage {
                        let _ = target.write_all(&chunk.bytes[..chunk.bytes.len() / 2]);
                    }
                    let _state = lock(&self.shared.state);
                    return self.close();
                }
            };
        }
    }

    /// Waits until the chunk is due and its lane is open, and says what is to befall it.
    fn await_turn(&self, lane: usize, chunk: &Chunk) -> Result<Option<Damage>, Closed> {
        let changed = &self.shared.changed;
        let mut state = lock(&self.shared.state);
        while !self.closed.load(SeqCst) {
            let flow = state.faults.lanes[lane].flow;
            let early = chunk.due.saturating_duration_since(Instant::now());
            self.gaps[lane].fetch_or(flow == Flow::BlackHole, SeqCst);
            state = if flow != Flow::Open {
                changed.wait(state).unwrap_or_else(PoisonError::into_inner)
            } else if !early.is_zero() {
                changed.wait_timeout(state, early).unwrap_or_else(PoisonError::into_inner).0
            } else {
                let is_reply = lane == REPLIES && !chunk.bytes.is_empty();
                return Ok(state.faults.next_reply.take_if(|_| is_reply));
            };
        }
        Err(Closed)
    }

    /// Closes the connection if a lane that has lost bytes is open again.
    fn close_if_torn(&self, faults: &Faults) {
        let mut lanes = self.gaps.iter().zip(&faults.lanes);
        if lanes.any(|(gap, lane)| gap.load(SeqCst) && lane.flow == Flow::Open) {
            self.close();
        }
    }

    /// The caller holds the state's lock, so that no thread misses the wake-up.
    fn close(&self) {
        self.closed.store(true, SeqCst);
        for socket in &self.sources {
            let _ = socket.shutdown(Shutdown::Both);
        }
        self.shared.changed.notify_all();
    }
}

struct Closed;
