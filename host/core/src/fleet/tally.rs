//! The runners of a set, counted.

use super::runner::{Class, Runner};
use crate::decision::scale::RunnerCounts;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Tally {
    pub counts: RunnerCounts,
    /// Runners that count against the maximum.
    pub live: u32,
    /// Those among them that have a pod, or are about to.
    pub occupying: u32,
    pub launching: u32,
    pub queued: u32,
    /// Exits that wait for a verdict, and whose place is kept for a moment.
    pub undecided: u32,
    /// Runners on the wanted template that have yet to prove themselves.
    pub unproved: u32,
    /// Marked for replacement, those that are leaving included.
    pub stale: u32,
    pub stale_idle: u32,
    pub stale_busy: u32,
    pub troubled: u32,
    pub failed_removals: u32,
}

/// What is counted of one runner.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Standing {
    class: Class,
    occupies: bool,
    unschedulable: bool,
    queued: bool,
    proved: bool,
    stale: bool,
    troubled: bool,
    failed_removal: bool,
}

impl Standing {
    pub fn of(runner: &Runner) -> Self {
        let Runner { class, occupies, unschedulable, proved, stale, .. } = *runner;
        let (queued, troubled) = (runner.queued.is_some(), runner.trouble.is_some());
        let failed_removal = runner.removal_error().is_some();
        Self { class, occupies, unschedulable, queued, proved, stale, troubled, failed_removal }
    }
}

impl Tally {
    pub fn add(&mut self, runner: Standing) {
        self.change(runner, |count| *count += 1);
    }

    pub fn remove(&mut self, runner: Standing) {
        self.change(runner, |count| *count -= 1);
    }

    fn change(&mut self, runner: Standing, change: impl Fn(&mut u32)) {
        let Standing { class, stale, .. } = runner;
        let counts = &mut self.counts;
        change(match class {
            Class::Launching | Class::Starting => &mut counts.starting,
            Class::Idle => &mut counts.idle,
            Class::Busy => &mut counts.busy,
            Class::BackingOff => &mut counts.backing_off,
            Class::Undecided | Class::Leaving => &mut counts.leaving,
            Class::Held => &mut counts.held,
        });
        let further = [
            (&mut counts.unschedulable, runner.unschedulable),
            (&mut self.live, class.is_supply() || runner.occupies),
            (&mut self.occupying, runner.occupies),
            (&mut self.launching, class == Class::Launching && !runner.queued),
            (&mut self.queued, runner.queued),
            (&mut self.undecided, class == Class::Undecided),
            (&mut self.unproved, class.is_supply() && !stale && !runner.proved),
            (&mut self.stale, stale),
            (&mut self.stale_idle, stale && class.is_supply() && class != Class::Busy),
            (&mut self.stale_busy, stale && class == Class::Busy),
            (&mut self.troubled, runner.troubled),
            (&mut self.failed_removals, runner.failed_removal),
        ];
        further.into_iter().filter(|(_, applies)| *applies).for_each(|(count, _)| change(count));
    }
}
