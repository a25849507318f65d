//! The task that owns a client's leases, and gathers their operations into batches.

use std::{collections::BTreeMap, future::poll_fn, pin::pin, sync::Arc, time::Duration};

use foldhash::HashMap;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};

use super::{
    Command,
    fanout::{Decision, Fanout, Item},
    room::Room,
    table::{Lease, LeaseId, Schedule, Sent, Stage},
};
use crate::{
    Error, Loss, clock,
    node::{
        published::{Message, News},
        wire::BATCH_NAMES,
    },
    protocol::{
        issuer::Range,
        roster::Roster,
        terms::Request,
        time::{Moment, Timestamp},
        validity::Drift,
    },
    topology::{View, Watcher},
};

/// At shutdown, how long the nodes beyond the quorum get to take the last releases.
const FAREWELL: Duration = Duration::from_millis(20);

/// The most times that the engine yields to other tasks before it sends a batch.
const GATHERING: usize = 8;

type Inbox = mpsc::UnboundedReceiver<Command>;

pub(super) struct Engine {
    watcher: Arc<Watcher>,
    pub(super) view: Arc<View>,
    pub(super) fault: Option<Error>,
    pub(super) drift: Drift,
    pub(super) timeout: Duration,
    pub(super) fanout: Fanout,
    pub(super) schedule: Schedule,
    pub(super) leases: BTreeMap<LeaseId, Box<Lease>>,
    /// The lease that bids for each line of waiting tasks.
    pub(super) lines: HashMap<Arc<Request>, LeaseId>,
    /// The clock, as read when the engine last woke.
    pub(super) now: Moment,
    /// The ticket of the tasks that arrive in time for the next batch.
    pub(super) ticket: Option<Timestamp>,
    /// The latest lease, if it is a bid that later ones may share an owner with.
    pub(super) cohort: Option<(LeaseId, Arc<Request>)>,
    /// Whether the last batch had the operations of several tasks.
    is_crowded: bool,
    last_id: LeaseId,
    closing: Option<Closing>,
}

struct Closing {
    deadline: Moment,
    callers: Vec<oneshot::Sender<()>>,
}

impl Engine {
    pub(super) fn new(watcher: Arc<Watcher>) -> Self {
        Self {
            view: watcher.view(),
            fault: None,
            drift: watcher.drift(),
            timeout: watcher.config.timeout,
            fanout: Fanout::new(watcher.client.clone(), &watcher.config),
            schedule: Schedule::default(),
            leases: BTreeMap::new(),
            lines: HashMap::default(),
            now: clock::now(),
            ticket: None,
            cohort: None,
            is_crowded: false,
            last_id: LeaseId::default(),
            closing: None,
            watcher,
        }
    }

    pub(super) async fn run(mut self, mut inbox: Inbox) {
        let mut views = self.watcher.views();
        let view = views.borrow_and_update().clone();
        self.follow(view);
        let mut changed = Box::pin(next_view(views));
        let (mut alarm, mut alarm_at) = (pin!(sleep(Duration::ZERO)), Moment::ORIGIN);
        let mut commands = Vec::new();

        while !self.is_done() {
            tokio::select! {
                biased;
                (views, view) = &mut changed => {
                    self.follow(view);
                    changed.set(next_view(views));
                }
                () = poll_fn(|cx| self.fanout.poll_replies(cx)) => {}
                _ = inbox.recv_many(&mut commands, BATCH_NAMES) => {}
                () = &mut alarm => alarm_at = Moment::NEVER,
            }
            self.take_in(&mut commands, &mut inbox);
            // Verdicts wake many tasks at once. On a multi-thread runtime the first of them would
            // wake the engine for a batch of one, so let the others that are ready have their say.
            for _ in 0..GATHERING {
                if !self.is_crowded || !self.schedule.has_due(self.now) || !self.fanout.has_room() {
                    break;
                }
                tokio::task::yield_now().await;
                if self.take_in(&mut commands, &mut inbox) == 0 {
                    break;
                }
            }
            self.advance();

            // An alarm that rings early costs less than moving it for every batch.
            let wanted = self.next_deadline();
            if wanted < alarm_at || alarm_at == Moment::NEVER {
                let nap = clock::nap_before(wanted);
                alarm.as_mut().reset(Instant::now() + nap);
                alarm_at = self.now + nap;
            }
        }

        drop((inbox, self.fanout, self.view, changed));
        self.watcher.help().await;
        self.watcher.stop();
    }

    /// Obeys `commands`, and those that are waiting. Returns how many there were.
    fn take_in(&mut self, commands: &mut Vec<Command>, inbox: &mut Inbox) -> usize {
        self.now = clock::now();
        commands.extend(std::iter::from_fn(|| inbox.try_recv().ok()).take(BATCH_NAMES));
        let count = commands.len();
        commands.drain(..).for_each(|command| self.obey(command));
        count
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Acquire { reply, .. } if self.closing.is_some() => {
                drop(reply.send(Err(Error::Shutdown)));
            }
            Command::Acquire { request, waiter, patient, reply } => {
                self.join(request, waiter, patient, reply);
            }
            Command::Hurry { request, waiter } => self.hurry(&request, waiter),
            Command::Cancel { request, waiter } => self.cancel(&request, waiter),
            Command::Refresh { lease, mode } => self.refresh(lease, mode),
            Command::Release { lease, reply } => self.release(lease, reply),
            Command::Hear(message) => self.hear(message),
            Command::Close(caller) => self.close(caller),
        }
    }

    /// Acts on every verdict, and sends whatever is ready. It never waits to fill a batch.
    fn advance(&mut self) {
        self.fanout.tick(self.now);
        loop {
            while let Some(decision) = self.fanout.decisions.pop_front() {
                self.decide(decision);
            }
            if !self.schedule.has_due(self.now) {
                self.ticket = None;
                return;
            }
            if !self.fanout.has_room() {
                return;
            }
            self.send_batch();
        }
    }

    fn send_batch(&mut self) {
        self.now = clock::now();
        self.cohort = None;
        let roster = self.view.roster.clone();
        let mut draft = roster.as_deref().zip(self.fanout.time(self.now)).map(|(roster, time)| {
            let token = self.fanout.issuer.propose(time.estimate());
            let (seq, tokens) = (self.fanout.next_seq(), Range::of(token));
            let (stamp, at, span) = (roster.stamp, self.now, Duration::ZERO);
            (roster, Sent { seq, stamp, at, time: time.estimate(), span, tokens })
        });

        let (mut items, mut room, mut left_out) = (Vec::new(), Room::default(), Vec::new());
        while !room.is_full()
            && let Some(id) = self.schedule.pop(self.now)
        {
            let Some(mut lease) = self.leases.remove(&id) else { continue };
            if !lease.is_due(self.now) {
                self.leases.insert(id, lease);
            } else if room.admit(&lease.request.names) {
                self.schedule.take(&mut lease, self.now);
                items.extend(self.take_turn(lease, draft.as_mut()));
            } else {
                left_out.push(lease);
            }
        }
        for lease in left_out {
            self.schedule.put_back(&lease);
            self.leases.insert(lease.id, lease);
        }
        (self.ticket, self.is_crowded) = (None, items.len() > 2);
        if let Some((roster, sent)) = draft.filter(|_| !items.is_empty()) {
            self.fanout.send(roster, sent.seq, sent.at, items);
        }
    }

    /// Makes up the lease's next operation, unless it turns out to need none.
    fn take_turn(
        &mut self,
        mut lease: Box<Lease>,
        draft: Option<&mut (&Roster, Sent)>,
    ) -> Option<Item> {
        let obstacle = match (&lease.stage, &draft) {
            (Stage::Bidding(_), _) if self.fault.is_some() => self.fault.clone(),
            (Stage::Bidding(_), Some((roster, _))) => {
                lease.request.terms.check_under(roster.max_lease).err()
            }
            (_, Some(_)) => None,
            (_, None) => Some(self.view.no_quorum()),
        };
        let (None, Some(&mut (roster, mut sent))) = (&obstacle, draft) else {
            self.obstruct(lease, obstacle?);
            return None;
        };
        let item = match lease.stage {
            Stage::Bidding(_) => self.ask(&mut lease, roster, &mut sent),
            Stage::Holding(_) => self.renew(&mut lease, roster, &mut sent),
            Stage::Releasing(_) => self.let_go(&lease, &sent),
        };
        let born = *lease.born.get_or_insert(sent.seq);
        lease.awaited = item.is_some().then_some(sent);
        let (id, request) = (lease.id, lease.request.clone());
        self.leases.insert(id, lease);
        item.map(|(op, proposal)| Item { lease: id, request, op, proposal, born })
    }

    /// Deals with a lease whose operation cannot be sent.
    fn obstruct(&mut self, mut lease: Box<Lease>, error: Error) {
        lease.awaited = None;
        match (&lease.stage, error) {
            (Stage::Bidding(_), error @ Error::NoQuorum { .. }) => {
                self.bid_without_quorum(lease, error, self.view.is_outage_firm());
            }
            (Stage::Bidding(_), error) => self.fail_line(lease, &error),
            (Stage::Holding(_), _) => self.renewal_failed(lease, Vec::new()),
            (Stage::Releasing(_), error) => self.finish_release(lease, Err(error)),
        }
    }

    fn decide(&mut self, decision: Decision) {
        let Some(mut lease) = self.leases.remove(&decision.lease) else { return };
        match (lease.awaited.take_if(|sent| sent.seq == decision.seq), &lease.stage) {
            (None, _) => drop(self.leases.insert(lease.id, lease)),
            (Some(sent), Stage::Bidding(_)) => self.bid_decided(lease, sent, decision),
            (Some(sent), Stage::Holding(_)) => self.renewal_decided(lease, sent, decision),
            (Some(_), Stage::Releasing(_)) => self.release_decided(lease, decision),
        }
    }

    fn hear(&mut self, Message { news, serial, name }: Message) {
        let owner = LeaseId(serial);
        let cohort = self.leases.range_mut(owner..).map(|(_, lease)| lease);
        let mut cohort = cohort.take_while(|lease| lease.owner == owner);
        let lease = cohort.find(|lease| lease.request.names.binary_search(&name).is_ok());
        match (lease.map(|lease| (lease.id, &lease.stage)), news) {
            (Some((id, Stage::Bidding(_))), News::Offered(vote)) => {
                self.offered(id, &vote.0, &vote.1)
            }
            (Some((id, Stage::Bidding(_))), _) => self.hinted(id),
            (Some((_, Stage::Holding(held))), News::Broken) => held.hold.lose(Loss::Broken),
            (None, News::Yield) => self.release_stray(owner, name),
            _ => {}
        }
    }

    /// The id that the next lease gets.
    pub(super) fn next_id(&self) -> LeaseId {
        LeaseId(self.last_id.0 + 1)
    }

    pub(super) fn new_id(&mut self) -> LeaseId {
        self.last_id = self.next_id();
        self.last_id
    }

    fn follow(&mut self, view: Arc<View>) {
        let generation = |view: &View| view.roster.as_ref().map(|roster| roster.stamp.generation);
        if generation(&view) != generation(&self.view) {
            self.lose_all(&Loss::Refounded);
        }
        self.fanout.follow(&view);
        self.fault = view.fault();
        self.view = view;
    }

    fn lose_all(&self, loss: &Loss) {
        for lease in self.leases.values() {
            if let Stage::Holding(held) = &lease.stage {
                held.hold.lose(loss.clone());
            }
        }
    }

    fn close(&mut self, caller: Option<oneshot::Sender<()>>) {
        let deadline = self.now + self.timeout * 2;
        self.closing
            .get_or_insert(Closing { deadline, callers: Vec::new() })
            .callers
            .extend(caller);
        self.lose_all(&Loss::Shutdown);
        for (_, lease) in std::mem::take(&mut self.leases) {
            match lease.stage {
                Stage::Bidding(_) => self.fail_line(lease, &Error::Shutdown),
                Stage::Holding(_) => self.begin_release(lease, None),
                Stage::Releasing(_) => drop(self.leases.insert(lease.id, lease)),
            }
        }
    }

    fn is_done(&self) -> bool {
        self.closing.as_ref().is_some_and(|closing| {
            self.now >= closing.deadline || self.leases.is_empty() && self.fanout.is_idle()
        })
    }

    fn next_deadline(&mut self) -> Moment {
        let timer = if self.fanout.has_room() { self.schedule.next_timer() } else { Moment::NEVER };
        let mut deadline = timer.min(self.fanout.next_deadline());
        if let Some(closing) = &mut self.closing {
            if self.leases.is_empty() {
                closing.deadline = closing.deadline.min(self.now + FAREWELL);
            }
            deadline = deadline.min(closing.deadline);
        }
        deadline
    }
}

type Views = tokio::sync::watch::Receiver<Arc<View>>;

/// Kept from one wake-up to the next, as registering with the channel each time would be slow.
async fn next_view(mut views: Views) -> (Views, Arc<View>) {
    if views.changed().await.is_err() {
        std::future::pending::<()>().await;
    }
    let view = views.borrow_and_update().clone();
    (views, view)
}
