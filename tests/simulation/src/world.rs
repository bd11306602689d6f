//! The virtual clock, and everything that runs on it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use pacer_core::fleet::{Config, Event, JobEvent, Summary};
use pacer_core::{Span, Time};

use crate::model::{Cluster, GitHub, Process, Set};
use crate::operator::{Call, Operator};
use crate::referee::{Ledger, Referee};
use crate::{Fault, Policy, Scenario, Violation, Weather};

/// A Monday morning in 2026.
const START: Time = Time(1_774_861_200_000);

pub struct World {
    pub(crate) now: Time,
    pub(crate) rng: fastrand::Rng,
    pub(crate) config: Config,
    pub(crate) budget: u32,
    pub(crate) weather: Weather,
    pub(crate) policy: Policy,
    pub(crate) set: Set,
    pub(crate) cluster: Cluster,
    /// By the UID of their pod, which they can outlive.
    pub(crate) processes: BTreeMap<String, Process>,
    pub(crate) github: GitHub,
    pub(crate) operator: Option<Operator>,
    pub(crate) referee: Referee,
    agenda: BTreeMap<(Time, u64), Happening>,
    serial: u64,
    trace: Option<Vec<String>>,
}

/// Something that is due at a later moment. Pods are named by UID.
#[derive(Debug)]
pub(crate) enum Happening {
    Fault(Fault),
    Boot,
    Land(Box<Call>),
    /// For the operator process with this number, if it still runs.
    Deliver(u64, Box<Event>),
    Poll(u64),
    StoreSet(u64),
    Sample(u64),
    Collect,
    Kubelet(String),
    Connect(String),
    Exit(String, i32),
    TaintEviction(String),
    Dispatch,
    Announce(Box<JobEvent>),
    Reassign(usize),
    FinishJob(usize),
    AbandonJob(usize),
    Unregister(i64),
}

impl World {
    pub fn new(scenario: &Scenario) -> Self {
        let mut config = Config { update_strategy: scenario.update_strategy, ..Config::default() };
        (config.limits.max_held, config.limits.longest_hold) = (2, Span::minutes(90));
        let mut world = Self {
            now: START,
            rng: fastrand::Rng::with_seed(scenario.seed),
            config,
            budget: scenario.budget,
            weather: Weather::default(),
            policy: Policy::Stock,
            set: Set::new(scenario.spec.clone()),
            cluster: Cluster::default(),
            processes: BTreeMap::new(),
            github: GitHub::new(),
            operator: None,
            referee: Referee::default(),
            agenda: BTreeMap::new(),
            serial: 0,
            trace: None,
        };
        world.at(START, Happening::Boot);
        for (after, fault) in &scenario.faults {
            world.at(START + *after, Happening::Fault(fault.clone()));
        }
        world
    }

    /// Keeps a line for everything that happens from now on.
    pub fn traced(mut self) -> Self {
        self.trace = Some(Vec::new());
        self
    }

    pub fn trace(&self) -> &[String] {
        self.trace.as_deref().unwrap_or_default()
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn ledger(&self) -> &Ledger {
        &self.referee.ledger
    }

    /// What the fleet says of itself, while an operator runs.
    pub fn summary(&self) -> Option<Summary> {
        self.operator.as_ref().map(|operator| operator.fleet.summary())
    }

    /// Lets time pass, unless a guardrail breaks first.
    pub fn run(&mut self, time: Span) -> Result<(), Violation> {
        let end = self.now + time;
        while self.referee.violation.is_none() {
            let due = self.agenda.first_key_value().map_or(Time(u64::MAX), |((at, _), _)| *at);
            let wake = self.operator.as_ref().map_or(Time(u64::MAX), |operator| operator.wake);
            self.now = self.now.max(due.min(wake).min(end));
            if due.min(wake) > end {
                return Ok(());
            } else if wake < due {
                self.step();
            } else if let Some((_, happening)) = self.agenda.pop_first() {
                self.happen(happening);
            }
        }
        self.referee.violation.clone().map_or(Ok(()), Err)
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Fault(fault) => self.inject(fault),
            Happening::Boot => self.boot(),
            Happening::Land(call) => self.land(*call),
            Happening::Deliver(process, event) if self.runs(process) => self.deliver(*event),
            Happening::Poll(process) if self.runs(process) => self.poll(),
            Happening::StoreSet(process) if self.runs(process) => self.store_set(),
            Happening::Sample(process) if self.runs(process) => self.sample(),
            Happening::Deliver(..) | Happening::Poll(_) | Happening::StoreSet(_) | Happening::Sample(_) => {}
            Happening::Collect => self.collect_garbage(),
            Happening::Kubelet(pod) => self.kubelet(&pod),
            Happening::Connect(pod) => self.connect(&pod),
            Happening::Exit(pod, code) => self.exit(&pod, code),
            Happening::TaintEviction(pod) => self.evict_from_lost_node(&pod),
            Happening::Dispatch => self.dispatch(),
            Happening::Announce(item) => self.enqueue(vec![*item]),
            Happening::Reassign(job) => self.reassign(job),
            Happening::FinishJob(job) => self.finish_job(job),
            Happening::AbandonJob(job) => self.close_job(job, "failed"),
            Happening::Unregister(id) => self.unregister(id),
        }
    }

    pub(crate) fn at(&mut self, at: Time, happening: Happening) {
        let serial = self.serial();
        self.agenda.insert((at, serial), happening);
    }

    pub(crate) fn after(&mut self, millis: Range<u64>, happening: Happening) {
        let at = self.now + Span(self.rng.u64(millis));
        self.at(at, happening);
    }

    /// A number that is higher than any before.
    pub(crate) fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(crate) fn chance(&mut self, percent: u8) -> bool {
        percent > 0 && self.rng.u8(..100) < percent
    }

    /// Kubernetes and GitHub give whole seconds.
    pub(crate) fn timestamp(&self) -> Time {
        Time(self.now.0 / 1000 * 1000)
    }

    pub(crate) fn note(&mut self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:9.3} {line}", self.now.since(START).0 as f64 / 1000.0));
        }
    }
}
