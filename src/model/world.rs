//! One state of the whole system, and what can happen next.

use std::time::Duration;

use super::{
    client::Client,
    healer::{Healer, Move, Task, Transfer},
    node::{self, Content, Node, Write},
    scenario::{Manner, Scenario},
    shared::Shared,
    survey::{Look, Survey},
};
use crate::{
    Token,
    protocol::{
        plan,
        roster::{Generation, Roster},
    },
};

const TICK: Duration = Duration::from_secs(1);

/// More moves than one healer needs for any scenario. One that makes this many is going in circles.
const PATIENCE: usize = 200;

#[derive(Clone, Debug, PartialEq, Hash)]
pub(super) struct World {
    pub(super) now: Duration,
    pub(super) nodes: Vec<Node>,
    pub(super) clients: [Client; 2],
    pub(super) healers: Vec<Healer>,
    /// Which of the scenario's losses have happened, as bits.
    losses: u8,
    /// Every roster that was chosen, by stamp. The rest of the fields, too, are only history.
    pub(super) chosen: Vec<Shared<Roster>>,
    /// Every token that was granted, in rising order.
    pub(super) tokens: Vec<Token>,
    pub(super) token_fell: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Tick,
    Sweep {
        node: usize,
    },
    /// The scenario's loss with this number.
    Lose(usize),
    /// A client sends an ask or a renewal, stamped with the chosen roster that has this number.
    Send {
        client: usize,
        roster: usize,
    },
    /// Its request reaches a seat, and the vote comes back.
    Deliver {
        client: usize,
        place: usize,
    },
    Release {
        client: usize,
    },
    /// A healer looks at all nodes but one at once, and makes up its mind.
    Survey {
        healer: usize,
        without: Option<usize>,
        operates: bool,
    },
    Look {
        healer: usize,
        node: usize,
    },
    /// It makes up its mind on the looks that it has taken one by one.
    Conclude {
        healer: usize,
        operates: bool,
    },
    Move {
        healer: usize,
        next: Move,
    },
    Restart {
        healer: usize,
    },
}

impl World {
    /// A cluster that has just been founded. The nodes that are to join it are candidates.
    pub(super) fn new(scenario: &Scenario) -> Self {
        let mut nodes = vec![Node::default(); scenario.nodes()];
        nodes.iter_mut().enumerate().for_each(|(n, node)| node.enlist(n, None, Duration::ZERO));
        let founders: Vec<_> = nodes.iter().filter_map(|node| node.record.clone()).collect();
        let recruits = (0..scenario.seats).map(|n| plan::recruit(&n.to_string(), &founders[n]));
        let generation = Generation { floor: Token::default(), id: 0 };
        let roster = Shared::from(Roster::found(1, generation, scenario.lease, recruits));
        for (node, seat) in roster.seats.iter().enumerate() {
            let new = Content::revised(founders[node].install(&roster, seat));
            nodes[node].write(&Write { node, run: 0, old: None, new }, Duration::ZERO);
        }
        Self {
            now: Duration::ZERO,
            nodes,
            clients: [0, 1].map(|c| Client::new(scenario, c)),
            healers: vec![Healer { known: roster.clone(), task: Task::Idle }; scenario.healers],
            losses: 0,
            chosen: vec![roster],
            tokens: Vec::new(),
            token_fell: false,
        }
    }

    /// The clients that have a valid guard.
    pub(super) fn holders(&self) -> impl Iterator<Item = usize> {
        (0..self.clients.len()).filter(|&client| self.clients[client].guard.is_some())
    }

    pub(super) fn newest(&self) -> &Roster {
        &self.chosen[self.chosen.len() - 1]
    }

    /// Whether every seat of the newest roster is ready, and none is leaving.
    pub(super) fn is_whole(&self, scenario: &Scenario) -> bool {
        let roster = self.newest();
        let votes = |seat| self.nodes[node::number(seat)].votes(scenario, roster.stamp, seat);
        roster.leaving.is_none() && roster.seats.iter().all(votes)
    }

    /// Whether a new healer, with all nodes in sight and the others gone, makes the cluster whole.
    /// A healer that is at work can stop, so it is enough to ask while all are idle.
    pub(super) fn heals(&self, scenario: &Scenario) -> bool {
        if self.healers.iter().any(|healer| healer.task != Task::Idle) {
            return true;
        }
        let mut world = self.clone();
        world.apply(scenario, Action::Restart { healer: 0 });
        world.heal_until(scenario, |world| world.is_whole(scenario))
    }

    /// Has the first healer work alone. Returns whether it got as far as `done`.
    pub(super) fn heal_until(&mut self, scenario: &Scenario, done: impl Fn(&Self) -> bool) -> bool {
        for _ in 0..PATIENCE {
            if done(self) {
                return true;
            }
            if let Some(&next) = self.healers[0].moves(&self.nodes).first() {
                self.apply(scenario, Action::Move { healer: 0, next });
                continue;
            }
            self.apply(scenario, Action::Survey { healer: 0, without: None, operates: false });
            if self.healers[0].task == Task::Idle {
                self.apply(scenario, Action::Tick);
            }
        }
        false
    }

    pub(super) fn actions(&self, scenario: &Scenario, actions: &mut Vec<Action>) {
        if self.now < TICK * scenario.ticks.into() {
            actions.push(Action::Tick);
        }
        let littered = (0..self.nodes.len()).filter(|&node| self.nodes[node].has_expired(self.now));
        actions.extend(littered.map(|node| Action::Sweep { node }));
        let losses = (0..scenario.losses.len()).filter(|loss| self.losses & 1 << loss == 0);
        actions.extend(losses.map(Action::Lose));
        (0..self.clients.len()).for_each(|client| self.client_actions(scenario, client, actions));
        (0..self.healers.len()).for_each(|healer| self.healer_actions(scenario, healer, actions));
    }

    /// A request that a node turns away at the gate is as good as lost, and is left out.
    fn client_actions(&self, scenario: &Scenario, client: usize, actions: &mut Vec<Action>) {
        let me @ Client { guard, request, .. } = &self.clients[client];
        if me.may_send() {
            let is_served = |&roster: &usize| {
                let stamp = self.chosen[roster].stamp;
                self.nodes.iter().any(|node| node.ready_in().is_some_and(|own| own.stamp == stamp))
            };
            let rosters = (0..self.chosen.len()).filter(is_served);
            actions.extend(rosters.map(|roster| Action::Send { client, roster }));
        }
        if let Some(request) = request {
            for (place, seat) in request.roster.seats.iter().enumerate() {
                let node = &self.nodes[node::number(seat)];
                if request.votes[place].is_none()
                    && node.votes(scenario, request.roster.stamp, seat)
                {
                    actions.push(Action::Deliver { client, place });
                }
            }
        }
        let has_entries = || self.nodes.iter().any(|node| node.entries[client].is_some());
        if scenario.releases && (guard.is_some() || has_entries()) {
            actions.push(Action::Release { client });
        }
    }

    fn healer_actions(&self, scenario: &Scenario, healer: usize, actions: &mut Vec<Action>) {
        let (me, manner, nodes) = (&self.healers[healer], scenario.manner, 0..self.nodes.len());
        let roles = [false, true].into_iter();
        let roles = roles.filter(|operates| !operates || healer < scenario.changes.len());
        match &me.task {
            Task::Idle if manner == Manner::Torn => {
                actions.extend(nodes.map(|node| Action::Look { healer, node }));
            }
            Task::Idle => {
                let hidden = nodes.filter(|_| manner > Manner::Orderly).map(Some);
                for without in hidden.chain([None]) {
                    let survey = |operates| Action::Survey { healer, without, operates };
                    actions.extend(roles.clone().map(survey));
                }
            }
            Task::Looking(looks) => {
                let unseen = nodes.filter(|&node| looks[node].is_none());
                actions.extend(unseen.map(|node| Action::Look { healer, node }));
                actions.extend(roles.map(|operates| Action::Conclude { healer, operates }));
            }
            _ => {
                let choices = if manner == Manner::Orderly { 1 } else { usize::MAX };
                let moves = me.moves(&self.nodes).into_iter().take(choices);
                actions.extend(moves.map(|next| Action::Move { healer, next }));
            }
        }
        if manner >= Manner::Fickle {
            actions.push(Action::Restart { healer });
        }
    }

    pub(super) fn apply(&mut self, scenario: &Scenario, action: Action) {
        let now = self.now;
        match action {
            Action::Tick => {
                self.now += TICK;
                self.clients.iter_mut().for_each(|client| client.watch_clock(self.now));
            }
            Action::Sweep { node } => self.nodes[node].sweep(now),
            Action::Lose(number) => {
                let (node, loss) = scenario.losses[number];
                self.losses |= 1 << number;
                self.nodes[node].lose(scenario, loss, &Self::new(scenario).nodes[node]);
            }
            Action::Send { client, roster } => {
                let after = self.tokens.last().copied().unwrap_or_default();
                self.clients[client].send(client, self.chosen[roster].clone(), now, after);
            }
            Action::Deliver { client, place } => self.deliver(scenario, client, place),
            Action::Release { client } => self.release(client),
            Action::Survey { healer, without, operates } => {
                let look = |n| (Some(n) != without).then(|| self.nodes[n].look(now));
                self.conclude(
                    scenario,
                    healer,
                    (0..self.nodes.len()).map(look).collect(),
                    operates,
                );
            }
            Action::Look { healer, node } => {
                let mut looks = self.take_looks(healer);
                looks[node] = Some(self.nodes[node].look(now));
                self.healers[healer].task = Task::Looking(looks);
            }
            Action::Conclude { healer, operates } => {
                let looks = self.take_looks(healer);
                self.conclude(scenario, healer, looks, operates);
            }
            Action::Move { healer, next } => {
                let chosen = self.healers[healer].make(scenario, next, &mut self.nodes, now);
                if let Some(roster) = chosen.filter(|roster| !self.chosen.contains(roster)) {
                    self.chosen.push(roster);
                    self.chosen.sort_by_key(|roster| roster.stamp);
                }
            }
            Action::Restart { healer } => {
                self.healers[healer] = Healer { known: self.chosen[0].clone(), task: Task::Idle };
            }
        }
        self.healers.iter_mut().for_each(|healer| healer.prune(&self.nodes));
    }

    fn deliver(&mut self, scenario: &Scenario, client: usize, place: usize) {
        let request = self.clients[client].request.as_ref().unwrap();
        let node = &mut self.nodes[node::number(&request.roster.seats[place])];
        let vote = node.vote(scenario, client, request);
        if let Some(won) = self.clients[client].count(scenario, place, vote, self.now) {
            self.token_fell |= won.token <= won.after || self.tokens.contains(&won.token);
            self.tokens.push(won.token);
            self.tokens.sort();
        }
    }

    /// A release takes effect everywhere at once. An entry that outlived it could only refuse
    /// requests, and to lose those is as good.
    fn release(&mut self, client: usize) {
        self.clients[client].release();
        for node in &mut self.nodes {
            node.remove(client);
        }
        for healer in &mut self.healers {
            if let Task::Copying(Transfer { page: Some(page), .. }) = &mut healer.task {
                page.entries[client] = None;
            }
        }
    }

    fn take_looks(&mut self, healer: usize) -> Vec<Option<Look>> {
        match std::mem::replace(&mut self.healers[healer].task, Task::Idle) {
            Task::Looking(looks) => looks,
            _ => vec![None; self.nodes.len()],
        }
    }

    fn conclude(
        &mut self,
        scenario: &Scenario,
        healer: usize,
        looks: Vec<Option<Look>>,
        operates: bool,
    ) {
        let known = self.healers[healer].known.clone();
        let survey = Survey { healer, known, looks, operates, now: self.now };
        self.healers[healer] = survey.conclude(scenario);
    }
}
