//! The connections between clients and nodes. As with TCP, bytes arrive in order or not at all,
//! and what a partition holds up arrives when it ends, even if the sender has given up by then.

use std::{
    collections::BTreeMap,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use rand::RngExt;
use redis::{
    AsyncConnectionConfig, ProtocolVersion, RedisConnectionInfo, RedisResult,
    aio::MultiplexedConnection,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    task::AbortHandle,
    time::{Instant, Sleep, sleep_until},
};

use super::{
    nodes,
    process::{self, ProcessId},
    server::{Reply, take_command},
    world::{self, World},
};
use crate::config::Endpoint;

#[derive(Default)]
pub(super) struct Network {
    /// The most that a packet takes, in milliseconds, when nothing hinders it.
    pub(super) latency: u64,
    hindrances: Vec<(Scope, Effect, Duration)>,
    wires: BTreeMap<usize, Wire>,
    dialled: usize,
}

/// The connections that a fault hits. `None` stands for all.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Scope {
    pub(super) client: Option<ProcessId>,
    pub(super) node: Option<usize>,
    pub(super) direction: Option<Direction>,
    /// Spares the connections from this number on.
    pub(super) before: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Requests,
    Replies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// Nothing arrives before the fault ends.
    Stall,
    /// Each packet takes up to this many milliseconds longer.
    Delay(u64),
    /// Half of the published messages are lost.
    LoseHints,
}

#[derive(Clone, Copy)]
struct Route {
    number: usize,
    client: ProcessId,
    node: usize,
}

/// A connection that its node still has.
struct Wire {
    route: Route,
    replies: UnboundedSender<Packet>,
    server: AbortHandle,
}

/// Bytes, and when they arrive. No bytes are the end of the stream.
type Packet = (Instant, Bytes);

impl Scope {
    fn covers(&self, route: Route, direction: Direction) -> bool {
        self.client.is_none_or(|client| client == route.client)
            && self.node.is_none_or(|node| node == route.node)
            && self.direction.is_none_or(|only| only == direction)
            && self.before.is_none_or(|before| route.number < before)
    }
}

impl Network {
    /// The number that the next connection gets.
    pub(super) fn dialled(&self) -> usize {
        self.dialled
    }
}

impl World {
    pub(super) fn hinder(&mut self, scope: Scope, effect: Effect, span: Duration) {
        self.network.hindrances.push((scope, effect, self.now() + span));
    }

    /// Breaks connections. Requests on their way are lost.
    pub(super) fn reset(&mut self, scope: Scope) {
        let routes = self.network.wires.values().map(|wire| wire.route);
        let hit: Vec<_> =
            routes.filter(|&route| scope.covers(route, Direction::Requests)).collect();
        hit.into_iter().for_each(|route| self.hang_up(route));
    }

    fn hang_up(&mut self, route: Route) {
        self.network.wires.remove(&route.number).inspect(|wire| wire.server.abort());
        self.nodes[route.node].hang_up(route.number);
    }

    /// When a packet that leaves now arrives, unless it is a hint that is lost.
    fn arrival(&mut self, route: Route, direction: Direction, is_hint: bool) -> Option<Instant> {
        let (now, network) = (self.now(), &mut self.network);
        network.hindrances.retain(|&(.., until)| until > now);
        // A round trip takes time, so that a client which retries at once lets the clock move.
        let least = u64::from(direction == Direction::Requests);
        let (mut stall, mut most) = (Duration::ZERO, network.latency.max(least));
        for &(scope, effect, until) in &network.hindrances {
            match effect {
                _ if !scope.covers(route, direction) => {}
                Effect::Stall => stall = stall.max(until - now),
                Effect::Delay(longer) => most += longer,
                Effect::LoseHints if is_hint && self.rng.random() => return None,
                Effect::LoseHints => {}
            }
        }
        Some(Instant::now() + stall + self.millis(least..=most))
    }

    fn packet(&mut self, route: Route, direction: Direction, bytes: Vec<u8>) -> Packet {
        (self.arrival(route, direction, false).expect("only hints are lost"), bytes.into())
    }

    /// Carries out the whole commands in `input`, and sends what they reply and publish.
    fn serve(&mut self, route: Route, input: &mut Vec<u8>) {
        let (mut rest, mut replies) = (input.as_slice(), Vec::new());
        while let Some(command) = take_command(&mut rest) {
            let (reply, published) = self.execute(route.node, route.number, &command);
            published.into_iter().for_each(|(to, message)| self.publish(to, &message));
            reply.encode(&mut replies);
        }
        input.drain(..input.len() - rest.len());
        if !replies.is_empty() {
            let packet = self.packet(route, Direction::Replies, replies);
            let _ = self.network.wires[&route.number].replies.send(packet);
        }
    }

    fn publish(&mut self, to: usize, message: &Reply) {
        let route = self.network.wires[&to].route;
        if let Some(arrival) = self.arrival(route, Direction::Replies, true) {
            let mut bytes = Vec::new();
            message.encode(&mut bytes);
            let _ = self.network.wires[&to].replies.send((arrival, bytes.into()));
        }
    }
}

/// Connects the running process to a simulated node.
pub(crate) async fn dial(
    endpoint: &Endpoint,
    options: AsyncConnectionConfig,
) -> RedisResult<MultiplexedConnection> {
    let (route, (arrival, _)) = world::with(|world| {
        let (number, node) = (world.network.dialled, nodes::at(endpoint.address()));
        let route = Route { number, client: process::running(), node };
        world.network.dialled += 1;
        (route, world.packet(route, Direction::Requests, Vec::new()))
    });
    sleep_until(arrival).await;
    if !world::with(|world| world.nodes[route.node].is_up()) {
        return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
    }

    let ((requests, inbox), (replies, incoming)) = (unbounded_channel(), unbounded_channel());
    let server = process::spawn(ProcessId::WORLD, serve(route, inbox)).abort_handle();
    world::with(|world| world.network.wires.insert(route.number, Wire { route, replies, server }));
    let arrival = Box::pin(sleep_until(arrival));
    let socket = Socket { route, requests, incoming, unread: Bytes::new(), arrival };

    let settings =
        RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name();
    let (connection, driver) =
        MultiplexedConnection::new_with_config(&settings, socket, options).await?;
    process::spawn(route.client, driver);
    Ok(connection)
}

async fn serve(route: Route, mut inbox: UnboundedReceiver<Packet>) {
    let mut input = Vec::new();
    while let Some((arrival, bytes)) = inbox.recv().await {
        sleep_until(arrival).await;
        if bytes.is_empty() {
            break;
        }
        input.extend_from_slice(&bytes);
        world::with(|world| world.serve(route, &mut input));
    }
    world::with(|world| world.hang_up(route));
}

/// The client's end of a connection.
struct Socket {
    route: Route,
    requests: UnboundedSender<Packet>,
    incoming: UnboundedReceiver<Packet>,
    unread: Bytes,
    arrival: Pin<Box<Sleep>>,
}

impl Socket {
    fn send(&self, bytes: &[u8]) -> Option<()> {
        let packet = world::if_any(|w| w.packet(self.route, Direction::Requests, bytes.to_vec()))?;
        self.requests.send(packet).ok()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.send(&[]);
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            let Some((arrival, bytes)) = ready!(self.incoming.poll_recv(cx)) else {
                return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
            };
            self.unread = bytes;
            self.arrival.as_mut().reset(arrival);
        }
        ready!(self.arrival.as_mut().poll(cx));
        let size = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(size));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(self.send(bytes).map(|()| bytes.len()).ok_or(io::ErrorKind::BrokenPipe.into()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
