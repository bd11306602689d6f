//! Backoff of a whole set: while it fails, one runner at a time finds out whether it still does.

use super::summary::reason_for;
use super::turn::Turn;
use super::{Backoff, Template};
use crate::decision::backoff::{Cause, Subject};
use crate::{Span, Time};

/// Runners of one set that may be between admission and a pod.
const WIDEST: u32 = 64;
/// A failure is forgotten when no runner was needed for this long after its wait.
const STALE_AFTER: Span = Span::minutes(10);

pub(super) struct Gate {
    /// The runner that was let through while the set is failing.
    pub probe: Option<String>,
    /// How many launches may be under way. It starts again from 1 after a failure, so that a quota with room for
    /// one more pod does not cost a burst of registrations.
    pub window: u32,
}

impl Default for Gate {
    fn default() -> Self {
        Self { probe: None, window: WIDEST }
    }
}

impl Turn<'_> {
    /// Counts a failure of the set, which `runner` met.
    pub fn set_failed(&mut self, runner: &str, cause: Cause, message: String) {
        let gate = &mut self.shared.gate;
        gate.window = 1;
        gate.probe.take_if(|probe| probe == runner);
        let earlier = self.shared.record.backoff.as_ref();
        // Runners that were started together fail together, and that is one failure.
        if earlier.is_some_and(|earlier| earlier.cause == cause && self.now < earlier.until) {
            return;
        }
        let mut backoff = Backoff::after(earlier, cause, message, self.now);
        self.back_off(Subject::Set, &mut backoff);
        self.warn(reason_for(cause), format!("{}; next try in {}", backoff.message, backoff.until.since(self.now)));
        self.shared.record.backoff = Some(backoff);
    }

    pub fn pod_accepted(&mut self) {
        self.shared.gate.window = (self.shared.gate.window + 1).min(WIDEST);
        self.recover(|backoff| !matches!(backoff.cause, Cause::Pod | Cause::Outdated));
    }

    /// A runner that is not being replaced showed at `at` that it works.
    pub fn runner_proved(&mut self, at: Time, template: &Template) {
        if self.shared.set.template.as_deref() == Some(template) {
            self.shared.proved = self.shared.proved.saturating_add(1);
        }
        self.shared.gate.window = (self.shared.gate.window + 1).min(WIDEST);
        if self.recover(|backoff| matches!(backoff.cause, Cause::Pod | Cause::Outdated) && at >= backoff.last) {
            self.shared.gate.window = WIDEST;
        }
    }

    /// One of the set's pods is gone, so a quota may have room.
    pub fn pod_freed(&mut self) {
        if let Some(backoff) = self.shared.record.backoff.as_mut().filter(|it| it.cause == Cause::Quota) {
            backoff.until = backoff.until.min(self.now);
        }
    }

    pub fn judge_set_backoff_again(&mut self) {
        if let Some(mut backoff) = self.shared.record.backoff.clone().filter(|it| it.until > self.now) {
            self.back_off(Subject::Set, &mut backoff);
            self.shared.record.backoff = Some(backoff);
        }
    }

    /// How many more runners may be launched now, while `launching` are under way.
    pub fn gate_room(&mut self, launching: u32) -> u32 {
        let Some(until) = self.shared.record.backoff.as_ref().map(|it| it.until) else {
            return self.shared.gate.window.saturating_sub(launching);
        };
        if self.shared.gate.probe.is_some() {
            return 0;
        }
        if self.reached(until + STALE_AFTER) {
            self.recover(|_| true);
        }
        u32::from(self.reached(until))
    }

    pub fn let_through(&mut self, runner: &str) {
        if self.shared.record.backoff.is_some() {
            self.shared.gate.probe = Some(runner.to_owned());
        }
    }

    fn recover(&mut self, mended: impl Fn(&Backoff) -> bool) -> bool {
        let recovered = self.shared.record.backoff.take_if(|backoff| mended(backoff)).is_some();
        if recovered {
            self.shared.gate.probe = None;
        }
        recovered
    }
}
