//! The status and the gauges of an AutoscalingRunnerSet.

use std::sync::Arc;
use std::time::Duration;

use pacer_api::AutoscalingRunnerSetStatus;
use pacer_core::decision::scale::RunnerCounts;
use serde::Deserialize;
use serde_json::json;

use super::keeper::{Pass, ScaleSetKeeper};
use super::runner_set;
use crate::cluster::{ApiError, kinds};
use crate::metrics::{SetFigures, SetMetrics};
use crate::problem::Problem;
use crate::set::{Conditions, Pacing, Set, Stored};

const COUNTS_EVERY: Duration = Duration::from_secs(5);

pub(super) struct State {
    pub metrics: Arc<SetMetrics>,
    pacing: Pacing,
    /// The last problem that made an Event.
    warned: Option<&'static str>,
}

impl State {
    pub fn new(set: &Set) -> Self {
        Self { metrics: set.term.metrics.for_set(&set.key), pacing: Pacing::new(COUNTS_EVERY), warned: None }
    }
}

/// Pending, running and failed, as ARC counts.
pub(super) fn arc_counts(counts: &RunnerCounts) -> [i32; 3] {
    [counts.starting + counts.backing_off, counts.idle + counts.busy, counts.held].map(|count| count as i32)
}

impl ScaleSetKeeper {
    pub(super) async fn write_status(&mut self, pass: &mut Pass) -> Result<(), ApiError> {
        let Some(report) = self.set.report.borrow().clone() else { return Ok(()) };
        let (object, link, summary) = (&pass.object, &pass.link, &report.summary);
        let problem = pass.access.clone().err().or_else(|| link.problem.clone());
        let reason = pass.problem.as_ref().or(problem.as_ref());
        if let Some(problem) = reason.filter(|it| Some(it.reason) != self.status.warned) {
            self.set.warn(problem.reason, problem.message.clone());
        }
        self.status.warned = reason.map(|it| it.reason);
        let connecting = link.session_id.is_none().then(|| Problem::new("Connecting", "opening a session at GitHub"));
        let deleting =
            pass.deleting().then(|| Problem::new("Deleting", "waiting for its runners to finish their jobs"));
        let conditions = Conditions::new(deleting.or(pass.problem.clone()), problem.or(connecting), &report);
        let parent = runner_set::current(pass);
        self.status.metrics.update(SetFigures {
            url: pass.access.as_ref().ok().map(|access| access.url.clone()),
            runner_set: parent.map(|it| it.name().to_owned()).unwrap_or_default(),
            config: pass.spec.listener_metrics.clone(),
            info: crate::runner::set_info(&self.set.key, None, pass.spec.min_runners, pass.spec.max_runners),
            summary: summary.clone(),
            ready: conditions.unready().is_none(),
            listening: conditions.github.is_none(),
            ..SetFigures::default()
        });

        let present: AutoscalingRunnerSetStatus = object.read_status();
        let before = present.pacer.as_ref().and_then(|it| Stored::deserialize(it).ok()).unwrap_or_default();
        let mut stored = before.clone();
        stored.update(&report);
        if link.settled {
            (stored.scope, stored.session_id) = (link.scope.clone(), link.session_id.clone().unwrap_or_default());
        }
        let [pending, running, failed] = arc_counts(&summary.counts);
        let status = AutoscalingRunnerSetStatus {
            // Never ARC's `Outdated`, on which ARC would delete the scale set after a rollback.
            phase: if parent.is_some() { "Running" } else { "Pending" }.into(),
            state: present.state.clone(),
            current_runners: pending + running + failed,
            pending_ephemeral_runners: pending,
            running_ephemeral_runners: running,
            failed_ephemeral_runners: failed,
            desired_runners: summary.wanted as i32,
            assigned_jobs: summary.statistics.as_ref().map_or(0, |it| it.assigned.min(i32::MAX as u32) as i32),
            busy_runners: summary.counts.busy as i32,
            conditions: conditions.render(&present.conditions, object.metadata.generation),
            observed_generation: object.metadata.generation,
            pacer: stored.to_value(),
        };
        let urgent = stored.session_id != before.session_id
            || stored.fleet.backoff != before.fleet.backoff
            || status.phase != present.phase
            || Conditions::differ(&present.conditions, &status.conditions);
        if self.status.pacing.due(status != present, urgent, &mut pass.next) {
            let written = self.set.term.cluster.set_status(&object.reference(&kinds::SCALE_SET), json!(status)).await?;
            self.set.resources.written(written);
        }
        Ok(())
    }
}
