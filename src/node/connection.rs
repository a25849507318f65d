//! A connection to one run of one server. It never reconnects: a new one passes the handshake.

use std::{
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use bytes::BufMut;
use futures::{FutureExt, future::BoxFuture};
use redis::{
    AsyncConnectionConfig, FromRedisValue, InfoDict, Msg, Pipeline, PushInfo, PushKind, RedisError,
    RedisResult, aio::MultiplexedConnection, cmd,
};
use tokio::{sync::Notify, task::coop::unconstrained, time::timeout};

use super::{
    dial::dial,
    failure::{classify, unreadable},
    scripts,
    wire::{Packer, Reception, Reply},
};
use crate::{
    Config, Failure, clock,
    config::Endpoint,
    protocol::time::{Moment, Reading, Timestamp},
};

type Deliver = dyn Fn(&[u8]) + Send + Sync;

/// A channel to listen on, and what to do with each message.
#[derive(Clone)]
pub(crate) struct Subscription {
    pub(crate) channel: String,
    pub(crate) deliver: Arc<Deliver>,
}

/// What the users of a connection tell the task that looks after it.
#[derive(Default)]
struct Alarm {
    failure: OnceLock<Failure>,
    bell: Notify,
}

impl Alarm {
    fn fail(&self, failure: Failure) {
        let _ = self.failure.set(failure);
        self.bell.notify_one();
    }
}

#[derive(Clone)]
pub(crate) struct Connection(Arc<Inner>);

struct Inner {
    redis: MultiplexedConnection,
    endpoint: Endpoint,
    key: String,
    timeout: Duration,
    run_id: String,
    listening: bool,
    clock: Mutex<Reading>,
    alarm: Arc<Alarm>,
}

impl Connection {
    /// The most batches that a caller may have in flight. The driver's queue is longer, so that a
    /// request enters it at once, and thereby in order.
    pub(crate) const IN_FLIGHT: usize = 8192;

    pub(crate) async fn open(
        endpoint: &Endpoint,
        config: &Config,
        subscription: Option<Subscription>,
    ) -> Result<Self, Failure> {
        let opening = Self::handshake(endpoint, config, subscription);
        timeout(config.timeout, opening).await.unwrap_or(Err(Failure::Timeout))
    }

    async fn handshake(
        endpoint: &Endpoint,
        config: &Config,
        subscription: Option<Subscription>,
    ) -> Result<Self, Failure> {
        let failed = |error| classify(&error, endpoint);
        let alarm = Arc::<Alarm>::default();
        let options = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_pipeline_buffer_size(2 * Self::IN_FLIGHT)
            .set_push_sender(on_push(alarm.clone(), subscription.clone()));
        let redis = dial(endpoint, options).await.map_err(failed)?;

        let (mut identify, mut prepare) = (cmd("INFO"), redis::pipe());
        for script in [&scripts::LOCKS, &scripts::RECORD, &scripts::SWEEP] {
            prepare.cmd("SCRIPT").arg("LOAD").arg(&script.source).ignore();
        }
        let [mut first, mut second, mut third] = [(); 3].map(|()| redis.clone());
        let sent = clock::now();
        let (info, time, listening) = futures::join!(
            identify.arg("server").query_async::<InfoDict>(&mut first),
            prepare.cmd("TIME").query_async::<(Time,)>(&mut second),
            // A user who may not subscribe waits by polling.
            async { third.subscribe(subscription?.channel).await.ok() },
        );
        let info = info.map_err(failed)?;
        match info.get::<String>("redis_mode").or_else(|| info.get("server_mode")).as_deref() {
            Some("cluster") => return Err(Failure::NotMaster("a Cluster node")),
            Some("sentinel") => return Err(Failure::NotMaster("a Sentinel")),
            _ => {}
        }
        Ok(Self(Arc::new(Inner {
            redis,
            endpoint: endpoint.clone(),
            key: format!("redfence:{}", config.namespace),
            timeout: config.timeout,
            run_id: info.get("run_id").ok_or_else(|| unreadable("run_id"))?,
            listening: listening.is_some(),
            clock: Mutex::new(Reading::new(timestamp(time.map_err(failed)?.0), sent, clock::now())),
            alarm,
        })))
    }

    pub(crate) fn run_id(&self) -> &str {
        &self.0.run_id
    }

    pub(super) fn key(&self) -> &str {
        &self.0.key
    }

    /// Whether the subscription was allowed.
    pub(crate) fn is_listening(&self) -> bool {
        self.0.listening
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// What is known of the node's clock.
    pub(crate) fn clock(&self) -> Reading {
        *self.0.clock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn note_time(&self, time: Timestamp, sent: Moment) {
        let mut known = self.0.clock.lock().unwrap_or_else(PoisonError::into_inner);
        *known = known.refine(Reading::new(time, sent, clock::now()));
    }

    /// Gives the connection up. It closes when its last user lets go of it.
    pub(crate) fn fail(&self, failure: Failure) {
        self.0.alarm.fail(failure);
    }

    pub(crate) fn failure(&self) -> Option<&Failure> {
        self.0.alarm.failure.get()
    }

    /// Completes when the connection has failed, or the node has shown a state that was not
    /// expected. Only one task may wait on this.
    pub(crate) async fn alarmed(&self) {
        self.0.alarm.bell.notified().await;
    }

    /// Sends a batch now, after every batch that was sent before it. The caller times it out, and
    /// must keep the future until it is done: the driver skips a request whose future is gone.
    ///
    /// `resumed` shuts out whatever is stalled on this client's older connections.
    pub(crate) fn send(
        &self,
        gate: &str,
        client: &str,
        batch: &[u8],
        resumed: bool,
    ) -> BoxFuture<'static, Result<Reply, Failure>> {
        let sent = clock::now();
        let (mut envelope, clock) = (Vec::with_capacity(18), self.clock());
        envelope.put_number(clock.at(sent).lower.0);
        envelope.put_number(clock.at(sent + self.0.timeout / 4).upper.0);
        envelope.put_slice(&[self.0.listening.into(), resumed.into()]);
        let mut call = scripts::LOCKS.on(self.key());
        call.arg(gate).arg(envelope).arg(client).arg(batch);

        let this = self.clone();
        let mut reply = Box::pin(async move {
            let bytes = call.query_async::<Vec<u8>>(&mut this.0.redis.clone()).await;
            let mut reply =
                Reply::decode(&this.check(bytes)?).ok_or_else(|| unreadable("reply"))?;
            reply.trouble = reply.trouble.map(|text| this.0.endpoint.scrub(&text));
            this.note_time(reply.time, sent);
            if reply.reception == Reception::Refused {
                this.0.alarm.bell.notify_one();
            }
            Ok(reply)
        });
        match unconstrained(&mut reply).now_or_never() {
            Some(done) => std::future::ready(done).boxed(),
            None => reply,
        }
    }

    /// Runs commands that are in no order with the batches.
    pub(crate) async fn query<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, Failure> {
        let mut redis = self.0.redis.clone();
        self.in_time(async { self.check(commands.query_async(&mut redis).await) }).await
    }

    /// Gives the connection up if `request` takes too long.
    pub(super) async fn in_time<T>(
        &self,
        request: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        if let Some(failure) = self.failure() {
            return Err(failure.clone());
        }
        timeout(self.0.timeout, request).await.unwrap_or_else(|_| {
            self.fail(Failure::Timeout);
            Err(Failure::Timeout)
        })
    }

    fn check<T>(&self, result: RedisResult<T>) -> Result<T, Failure> {
        result.map_err(|error| {
            if needs_handshake(&error) {
                self.fail(Failure::Connecting);
                return Failure::Connecting;
            }
            classify(&error, &self.0.endpoint)
        })
    }
}

/// Whether a new connection may well work where this one no longer does.
fn needs_handshake(error: &RedisError) -> bool {
    let text = error.to_string();
    error.is_io_error() || text.contains("NOSCRIPT") || text.contains("NoScript")
}

fn on_push(
    alarm: Arc<Alarm>,
    subscription: Option<Subscription>,
) -> impl Fn(PushInfo) -> Result<(), ()> + Send + Sync {
    move |push| {
        if push.kind == PushKind::Disconnection {
            alarm.fail(Failure::Connecting);
        } else if let Some((to, message)) = subscription.as_ref().zip(Msg::from_push_info(push)) {
            (to.deliver)(message.get_payload_bytes());
        }
        Ok(())
    }
}

/// The reply to `TIME`: seconds and microseconds.
pub(super) type Time = (u32, u32);

pub(super) fn timestamp((seconds, micros): Time) -> Timestamp {
    Timestamp(i64::from(seconds) * 1_000_000 + i64::from(micros))
}
