//! The promise: once faults stop, pods, resources and registrations agree within a bounded time, and writes cease.

use pacer_core::Span;
use pacer_core::fleet::{Presence, RunnerView};
use pacer_core::guard::BUSY_LABEL;

use super::Ledger;
use crate::model::JobState;
use crate::{Fault, Violation, World};

/// From the last fault to the last write. It includes the jobs that are left, and the ten minutes for which GitHub
/// keeps the job of a dead runner open.
pub const BOUND: Span = Span::minutes(30);
/// Longer than the stock module's longest wait.
const QUIET: Span = Span::minutes(6);
const GLANCE: Span = Span::seconds(10);

impl World {
    /// Stops every fault and runs until all has been at rest for a while. Returns how long it took to come to rest.
    pub fn settle(&mut self) -> Result<Span, Violation> {
        self.inject(Fault::Calm);
        let calm = self.now;
        let mut restless = calm;
        while self.now.since(restless) < QUIET {
            self.run(GLANCE)?;
            let changes =
                [&Ledger::WRITES[..], &["StoreSet", "Register", "Deregister", "Sweep", "ReadPod", "LookUp"]].concat();
            let wrote = self.ledger().calls(&changes).last().is_some_and(|at| self.now.since(*at) <= GLANCE);
            if let Some(why) = self.disagreement().or(wrote.then(|| "the calls go on".into())) {
                restless = self.now;
                self.require(restless.since(calm) <= BOUND, "the promise", format_args!("after {BOUND}, {why}"));
            }
        }
        Ok(restless.since(calm))
    }

    /// What is not as it should be in a set at rest.
    pub fn disagreement(&self) -> Option<String> {
        let present = self.set.presence == Presence::Present;
        let mut open = self.github.jobs.iter().map(|job| job.state).filter(|state| *state != JobState::Done);
        if let Some(state) = open.find(|state| present || matches!(state, JobState::Running(_))) {
            return Some(format!("a job is {state:?}"));
        }
        let runners = &self.cluster.runners;
        if let Some(why) = runners.values().find_map(|it| Some(format!("{} {}", it.name, self.fault_in(it)?))) {
            return Some(why);
        }
        let wanted = if present { self.set.spec.minimum as usize } else { 0 };
        let ours = |name: &str| !self.is_abandoned(name);
        let counts = [
            ("runners", runners.len()),
            ("Secrets", self.cluster.secrets.len()),
            ("pods", self.cluster.pods.values().filter(|pod| !pod.is_a_users() && !self.is_stranded(pod)).count()),
            ("registrations", self.github.runners.values().filter(|it| !it.is_a_strangers() && ours(&it.name)).count()),
        ];
        if let Some((what, count)) = counts.into_iter().find(|(_, count)| *count != wanted) {
            return Some(format!("there are {count} {what}, not {wanted}"));
        }
        match self.summary() {
            None => Some("no operator runs".into()),
            Some(summary) if summary.counts.supply() as usize != wanted || summary.counts.leaving > 0 => {
                Some(format!("the fleet counts {:?}", summary.counts))
            }
            Some(_) => None,
        }
    }

    /// On a dead node, with its runner gone: only whoever removes the node can remove it.
    fn is_stranded(&self, pod: &crate::model::Pod) -> bool {
        let name = &pod.view.name;
        let ownerless = pod.late || self.referee.ripped_out.contains(name) || self.is_abandoned(name);
        ownerless && self.processes[&pod.view.uid].cut_off
    }

    fn fault_in(&self, runner: &RunnerView) -> Option<&'static str> {
        let Some(pod) = self.cluster.pods.get(&runner.name).map(|pod| &pod.view) else { return Some("has no pod") };
        let online = self.github.runners.iter().find(|(_, it)| it.process.as_ref() == Some(&pod.uid) && !it.spent);
        let Some((id, _)) = online else { return Some("cannot take a job") };
        let faults = [
            (runner.deleting || pod.deletion.is_some(), "is being deleted"),
            (runner.template != self.set.template, "has an old template"),
            (runner.record.registration.as_ref().and_then(|it| it.id) != Some(*id), "does not show its registration"),
            (pod.labels.contains_key(BUSY_LABEL), "is labelled as busy"),
            (pod.labels.contains_key("cost"), "has the label of a policy that is gone"),
        ];
        faults.into_iter().find_map(|(found, what)| found.then_some(what))
    }
}
