//! When a runner's record is written: an intent before it is acted on, and the rest when it has waited for company.
//!
//! The rest also gives way to launches, and is written a few at a time, so that the queue to the API server stays
//! short for pods and busy labels. What waits here merges with later changes; what waits there holds its runner up.

use super::Runner;
use crate::fleet::turn::Turn;
use crate::fleet::{Failure, Op, Outcome, RunnerRecord};
use crate::{Span, Time};

/// How long a change that nothing depends on waits for others to share its write.
const LAZY: Span = Span::seconds(2);
/// How long such a change gives way to other work.
const LONGEST_YIELD: Span = Span::seconds(30);
/// A runner goes within seconds of its job's end, so that news is seldom worth a write of its own.
const LAZY_COMPLETION: Span = Span::seconds(30);
/// The API server drops a request after a minute. Until then one that timed out may overwrite a later one.
const LAST_LANDING: Span = Span::seconds(90);

/// What a set is asking of the API server.
#[derive(Default)]
pub(in crate::fleet) struct Traffic {
    pub launches: u32,
    lazy_writes: u32,
}

impl Traffic {
    pub fn is_light(&self) -> bool {
        self.launches <= 4 && self.lazy_writes < 2
    }
}

#[derive(Default)]
pub(super) struct Status {
    /// What the resource holds, unless the outcome of the last write is unknown.
    stored: Option<RunnerRecord>,
    due: Option<Time>,
    /// When to write once more, whether or not anything has changed.
    repeat: Option<Time>,
    /// Whether a write is due, and waits for light traffic.
    pub gives_way: bool,
    /// Whether the write that is under way counts in [`Traffic`].
    counted: bool,
}

impl Status {
    pub fn of(stored: RunnerRecord) -> Self {
        Self { stored: Some(stored), ..Self::default() }
    }

    pub fn holds(&self, wanted: impl FnOnce(&RunnerRecord) -> bool) -> bool {
        self.stored.as_ref().is_some_and(wanted)
    }

    pub fn postpone(&mut self) {
        self.due = None;
    }

    pub fn written(
        &mut self,
        record: RunnerRecord,
        result: Result<Outcome, Failure>,
        now: Time,
    ) -> Result<(), Failure> {
        match result {
            Ok(_) => (self.stored, self.due) = (Some(record), None),
            Err(_) => (self.stored, self.repeat) = (None, Some(now + LAST_LANDING)),
        }
        result.map(drop)
    }
}

/// Whether nothing differs that has to be stored before the next step.
fn same_intent(a: &RunnerRecord, b: &RunnerRecord) -> bool {
    a.attempt == b.attempt
        && a.backoff == b.backoff
        && a.held_until == b.held_until
        && a.leaving == b.leaving
        && a.removals == b.removals
        && a.job.is_some() == b.job.is_some()
}

fn same_but_for_completion(a: &RunnerRecord, b: &RunnerRecord) -> bool {
    *a == RunnerRecord { job: a.job.clone(), job_completed: a.job_completed, ..b.clone() }
}

impl Runner {
    pub fn job_is_stored(&self) -> bool {
        self.record.job.is_none() || self.status.holds(|stored| stored.job.is_some()) || self.deleting
    }

    /// The deletion of the resource stands for every intent.
    pub(super) fn store_intent(&self) -> Option<Op> {
        let stored = self.deleting || self.status.holds(|stored| same_intent(stored, &self.record));
        (!stored).then(|| Op::Store(Box::new(self.record.clone())))
    }

    pub(super) fn store_rest(&mut self, turn: &mut Turn<'_>) -> Option<Op> {
        let (now, traffic) = (turn.now, &mut turn.shared.traffic);
        if self.status.repeat.is_some_and(|at| self.reached(at, now)) {
            (self.status.repeat, self.status.due) = (None, Some(now));
        } else if self.status.holds(|stored| *stored == self.record) {
            self.status.due = None;
            return None;
        }
        let minor = self.status.holds(|stored| same_but_for_completion(stored, &self.record));
        let latest = now + if minor { LAZY_COMPLETION } else { LAZY };
        let due = *self.status.due.insert(self.status.due.map_or(latest, |due| due.min(latest)));
        if !self.reached(due, now) {
            return None;
        }
        self.status.gives_way = !traffic.is_light() && !self.reached(due + LONGEST_YIELD, now);
        if self.status.gives_way {
            return None;
        }
        (self.status.counted, traffic.lazy_writes) = (true, traffic.lazy_writes + 1);
        Some(Op::Store(Box::new(self.record.clone())))
    }

    pub fn gives_way(&self) -> bool {
        self.status.gives_way
    }

    /// Its write has ended, or it is gone.
    pub fn end_write(&mut self, traffic: &mut Traffic) {
        traffic.lazy_writes -= u32::from(std::mem::take(&mut self.status.counted));
    }
}
