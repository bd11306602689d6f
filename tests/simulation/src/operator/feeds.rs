//! What reaches the operator unasked: watch events, a scale set's messages and an autoscaler's samples.

use std::collections::BTreeMap;
use std::fmt;

use pacer_core::fleet::{Event, Message, Outcome, PodView};
use pacer_core::{Span, Time};

use crate::world::Happening;
use crate::{Demand, World};

#[derive(Default)]
pub(super) struct Feeds {
    /// When the last event of the pod watch and of the runner watch arrives. Each keeps its order.
    pods_until: Time,
    runners_until: Time,
    /// The watches deliver nothing until they list again.
    broken: bool,
    /// The UIDs of the runners in the operator's cache.
    cached: BTreeMap<String, String>,
    /// The last message that the session has had, if there is a session.
    cursor: Option<i64>,
    polling: bool,
}

impl Feeds {
    pub fn delivered(&mut self, event: &Event) {
        match event {
            Event::Runner(runner) => drop(self.cached.insert(runner.name.clone(), runner.uid.clone())),
            Event::RunnerGone { name, .. } => drop(self.cached.remove(name)),
            _ => {}
        }
    }
}

impl World {
    pub(super) fn open_feeds(&mut self, process: u64) {
        let mut events: Vec<_> = self.runner_events().into_iter().chain(self.pod_events()).collect();
        self.rng.shuffle(&mut events);
        self.deliver(Event::Set(self.set_view()));
        events.into_iter().for_each(|event| self.deliver(event));
        self.poll_soon();
        if !matches!(self.set.spec.demand, Demand::ScaleSet | Demand::Replicas) {
            self.after(1000..5000, Happening::Sample(process));
        }
    }

    fn runner_events(&self) -> Vec<Event> {
        self.cluster.runners.values().cloned().map(Event::Runner).collect()
    }

    fn pod_events(&self) -> Vec<Event> {
        self.cluster.pods.values().filter(|pod| !pod.is_a_users()).map(|pod| Event::Pod(pod.view.clone())).collect()
    }

    pub(crate) fn watch(&mut self, event: Event) {
        let (lag, echoed) = (self.rng.u64(5..self.weather.watch_lag.0.max(50)), self.chance(self.weather.echoes));
        let Some(operator) = self.operator.as_mut().filter(|operator| !operator.feeds.broken) else { return };
        let of_runners = matches!(event, Event::Runner(_) | Event::RunnerGone { .. });
        let until = if of_runners { &mut operator.feeds.runners_until } else { &mut operator.feeds.pods_until };
        *until = (*until).max(self.now + Span(lag));
        let (at, process) = (*until, operator.number);
        if echoed && !matches!(event, Event::PodsUnknown | Event::PodsListed) {
            let later = at + Span(self.rng.u64(1..5000));
            self.at(later, Happening::Deliver(process, Box::new(event.clone())));
        }
        self.at(at, Happening::Deliver(process, Box::new(event)));
    }

    pub(crate) fn break_watches(&mut self) {
        if let Some(operator) = &mut self.operator {
            operator.feeds.broken = true;
        }
    }

    pub(crate) fn relist(&mut self) {
        let Some(operator) = self.operator.as_mut().filter(|operator| operator.feeds.broken) else { return };
        operator.feeds.broken = false;
        let gone = operator.feeds.cached.iter().filter(|(name, _)| !self.cluster.runners.contains_key(*name));
        let mut events: Vec<_> =
            gone.map(|(name, uid)| Event::RunnerGone { name: name.clone(), uid: uid.clone() }).collect();
        events.extend(self.runner_events());
        events.push(Event::PodsUnknown);
        events.extend(self.pod_events());
        events.push(Event::PodsListed);
        events.into_iter().for_each(|event| self.watch(event));
    }

    pub(crate) fn sample(&mut self) {
        if !self.weather.github_down {
            self.deliver(Event::Set(self.set_view()));
        }
        if let Some(process) = self.operator.as_ref().map(|operator| operator.number) {
            self.after(60_000..61_000, Happening::Sample(process));
        }
    }

    pub(crate) fn poll_soon(&mut self) {
        let Some(operator) = self.operator.as_mut().filter(|it| !it.feeds.polling && self.set.is_scale_set()) else {
            return;
        };
        operator.feeds.polling = true;
        let poll = Happening::Poll(operator.number);
        self.after(20..self.weather.watch_lag.0.max(300), poll);
    }

    /// A new session begins with the statistics, and then has every message again that was not acknowledged.
    pub(crate) fn poll(&mut self) {
        let session_lost = self.chance(self.weather.echoes);
        let Some(feeds) = self.operator.as_mut().map(|operator| &mut operator.feeds) else { return };
        feeds.polling = false;
        if self.weather.github_down || self.weather.session_taken || self.weather.credentials_revoked {
            feeds.cursor = None;
            return;
        }
        let message = match feeds.cursor.filter(|_| !session_lost) {
            None => Some(Message { statistics: Some(self.github.statistics()), ..Message::default() }),
            Some(cursor) => self.github.queue.range(cursor + 1..).next().map(|(_, message)| message.clone()),
        };
        if let Some(message) = message {
            feeds.cursor = Some(message.id.unwrap_or(0));
            self.deliver(Event::Message(message));
            self.poll_soon();
        }
    }
}

/// An event on one line of a trace.
pub(super) struct Brief<'a>(pub &'a Event);

impl fmt::Display for Brief<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pod =
            |it: &PodView| format!("{} {} v{} {:?} deletion {:?}", it.name, it.uid, it.version, it.state, it.deletion);
        match self.0 {
            Event::Set(set) => write!(f, "Set {:?} {}..{}", set.presence, set.info.minimum, set.info.maximum),
            Event::Runner(runner) => write!(f, "Runner {} deleting: {}", runner.name, runner.deleting),
            Event::Pod(view) => write!(f, "Pod {}", pod(view)),
            Event::PodGone(view) => write!(f, "PodGone {}", pod(view)),
            Event::Finished { runner, op, result } => {
                let op = format!("{op:?}");
                write!(f, "{runner} {} ", op.split(['(', ' ']).next().unwrap_or_default())?;
                match result {
                    Ok(Outcome::Pod(view)) => f.write_str(&pod(view)),
                    other => write!(f, "{other:?}"),
                }
            }
            other => write!(f, "{other:?}"),
        }
    }
}
