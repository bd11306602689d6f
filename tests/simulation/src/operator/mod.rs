//! The process around the production fleet. It can crash at any point, and then only what was stored is left.

mod calls;
mod feeds;

use std::sync::Arc;

use pacer_core::budget::Budget;
use pacer_core::fleet::{Event, Fleet, SetRecord};
use pacer_core::{Span, Time};
use pacer_engine::ChainState;

pub(crate) use calls::Call;

use crate::World;
use crate::policy::Bench;
use crate::world::Happening;

const SET: &str = "ci";

pub(crate) struct Operator {
    /// Differs for each process.
    pub number: u64,
    pub fleet: Fleet,
    pub wake: Time,
    /// The maximum in the last view of the set that the fleet was given.
    pub maximum: u32,
    pub holds_session: bool,
    budget: Budget,
    chain: ChainState,
    inbox: Vec<Event>,
    storing: bool,
    stored: SetRecord,
    feeds: feeds::Feeds,
}

impl World {
    pub(crate) fn boot(&mut self) {
        if self.operator.is_some() {
            return;
        }
        self.note(format_args!("the operator starts with {}", self.set.record.clone()));
        let stored: SetRecord = serde_json::from_str(&self.set.record).expect("a stored record can be read");
        let mut budget = Budget::new(self.budget);
        budget.join(SET, &stored.registrations);
        let number = self.serial();
        self.operator = Some(Operator {
            number,
            fleet: Fleet::new(Arc::new(self.config.clone()), stored.clone(), self.rng.u64(..)),
            wake: self.now,
            maximum: 0,
            holds_session: false,
            budget,
            chain: ChainState::default(),
            inbox: Vec::new(),
            storing: false,
            stored,
            feeds: feeds::Feeds::default(),
        });
        self.open_feeds(number);
    }

    pub(crate) fn crash(&mut self, downtime: Span) {
        if self.operator.take().is_some() {
            self.note(format_args!("the operator crashes"));
            self.referee.crashed(self.now);
            self.at(self.now + downtime, Happening::Boot);
        }
    }

    pub(crate) fn runs(&self, process: u64) -> bool {
        self.operator.as_ref().is_some_and(|operator| operator.number == process)
    }

    /// Events that come close together share a step.
    pub(crate) fn deliver(&mut self, event: Event) {
        self.note(format_args!("  <- {}", feeds::Brief(&event)));
        let Some(operator) = &mut self.operator else { return };
        if let Event::Set(set) = &event {
            (operator.maximum, operator.holds_session) = (set.info.maximum, set.holds_session);
        }
        operator.feeds.delivered(&event);
        operator.inbox.push(event);
        operator.wake = operator.wake.min(self.now + Span(self.rng.u64(..20)));
    }

    pub(crate) fn step(&mut self) {
        let Some(Operator { number, fleet, wake, budget, chain, inbox, storing, stored, .. }) = &mut self.operator
        else {
            return;
        };
        let now = self.now;
        let mut bench = Bench::new(&self.policy, chain, &self.config.limits, &mut self.referee.ledger);
        let mut rations = 0;
        let mut ration = || budget.take(SET, now).inspect(|()| rations += 1);
        let step = fleet.step(now, std::mem::take(inbox), &mut bench, &mut ration);
        let leak = bench.leak;
        *wake = step.next_look;
        let store = (fleet.record() != stored && !std::mem::replace(storing, true)).then_some(*number);
        let capacity = fleet.capacity();

        self.referee.unstored_rations += rations;
        self.judge_step(step.next_look, leak);
        if let Some(number) = store {
            self.after(100..5000, Happening::StoreSet(number));
        }
        if !self.weather.session_taken && std::mem::replace(&mut self.github.capacity, capacity) != capacity {
            self.after(50..1500, Happening::Dispatch);
        }
        let mut effects = step.effects;
        self.rng.shuffle(&mut effects);
        for effect in effects {
            if self.chance(self.weather.crashes) {
                let downtime = Span(self.rng.u64(500..20_000));
                return self.crash(downtime);
            }
            self.judge_effect(&effect);
            self.send(effect);
        }
    }

    pub(crate) fn store_set(&mut self) {
        let Some(operator) = &mut self.operator else { return };
        if self.weather.api_down {
            let again = Happening::StoreSet(operator.number);
            return self.after(1000..5000, again);
        }
        (operator.stored, operator.storing) = (operator.fleet.record().clone(), false);
        let record = operator.stored.clone();
        self.set.record = serde_json::to_string(&record).expect("a record can be written");
        self.note(format_args!("the set's status is written: wanted {:?}, {:?}", record.wanted, record.backoff));
        self.referee.unstored_rations = 0;
        self.referee.ledger.count("StoreSet", self.now);
        self.judge_backoff(record.backoff.as_ref());
    }
}
