//! What every kind of set has in its status, and how often that is written.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time as ApiTime;
use pacer_api::Condition;
use pacer_core::decision::scale::RunnerCounts;
use pacer_core::fleet::SetRecord;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use super::Report;
use crate::cluster::Raw;
use crate::problem::Problem;

/// `status.pacer` of a set. A stored format: it only ever gains fields that have a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Stored {
    pub fleet: SetRecord,
    /// The GitHub scope that the scale set's id and the session belong to.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub scope: String,
    /// So that a successor can close it at once.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub session_id: String,
    pub scaling: Scaling,
}

/// For `pacer status`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Scaling {
    pub runners: RunnerCounts,
    pub wanted: u32,
    pub capacity: u32,
    /// The reason of the `scale` verdict when these figures last changed.
    pub reason: String,
    /// The policy that gives the set less than the stock module would. The reason is then its own.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub limited_by: String,
    pub stale: u32,
    pub pending_deregistrations: u32,
}

impl Stored {
    pub fn of(object: &Raw) -> Self {
        #[derive(Default, Deserialize)]
        struct Status {
            pacer: Stored,
        }
        object.read_status::<Status>().pacer
    }

    pub fn update(&mut self, report: &Report) {
        let summary = &report.summary;
        self.fleet.clone_from(&report.record);
        let scaling = Scaling {
            runners: summary.counts,
            wanted: summary.wanted,
            capacity: summary.capacity,
            reason: self.scaling.reason.clone(),
            limited_by: report.limiter.as_ref().map(|it| it.policy.clone()).unwrap_or_default(),
            stale: summary.stale,
            pending_deregistrations: summary.pending_removals,
        };
        // A reason may name the time, and an idle set must not be written to for that.
        if scaling != self.scaling || scaling.reason.is_empty() {
            let reason = report.limiter.as_ref().map_or(&summary.reason, |it| &it.reason).clone();
            self.scaling = Scaling { reason, ..scaling };
        }
    }

    pub fn to_value(&self) -> Option<Value> {
        serde_json::to_value(self).ok()
    }
}

/// What is wrong with a set, by condition.
pub struct Conditions {
    /// With the resource itself.
    pub spec: Option<Problem>,
    pub github: Option<Problem>,
    pub runners: Option<Problem>,
    pub policies: Option<Problem>,
    pub busy_labels: Option<Problem>,
    pub deregistered: Option<Problem>,
}

impl Conditions {
    pub fn new(spec: Option<Problem>, github: Option<Problem>, report: &Report) -> Self {
        let summary = &report.summary;
        let labels_off = "the operator may not patch pods here, so busy labels are off and no disruption budget \
                          protects jobs; grant `patch` on pods, as Pacer's charts do";
        Self {
            spec,
            github,
            runners: summary.trouble.as_ref().map(|it| Problem::new(it.reason, &it.message)),
            policies: report.policies.as_ref().map(|it| Problem::new(it.reason, &it.message)),
            busy_labels: summary.marks_refused.then(|| Problem::new("PodPatchForbidden", labels_off)),
            deregistered: summary.removal_error.as_ref().map(|error| Problem::new("DeregistrationPending", error)),
        }
    }

    /// Why jobs may not be served.
    pub fn unready(&self) -> Option<&Problem> {
        self.spec.as_ref().or(self.github.as_ref()).or(self.runners.as_ref())
    }

    /// The conditions that follow `present`.
    pub fn render(&self, present: &[Condition], generation: Option<i64>) -> Vec<Condition> {
        let all = [
            ("Ready", self.unready(), "Serving"),
            ("GitHubConnected", self.github.as_ref(), "Connected"),
            ("RunnersHealthy", self.runners.as_ref(), "NoFailures"),
            ("PoliciesLoaded", self.policies.as_ref(), "Loaded"),
            ("BusyLabels", self.busy_labels.as_ref(), "On"),
            ("Deregistered", self.deregistered.as_ref(), "NothingPending"),
        ];
        all.map(|(kind, problem, good)| Self::one(kind, problem, good, present, generation)).into()
    }

    pub fn one(
        kind: &str,
        problem: Option<&Problem>,
        good: &str,
        present: &[Condition],
        generation: Option<i64>,
    ) -> Condition {
        let status = if problem.is_some() { "False" } else { "True" };
        let since =
            present.iter().find(|it| it.type_ == kind && it.status == status).map(|it| &it.last_transition_time);
        let now = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second()).unwrap_or_default();
        Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: problem.map_or(good, |it| it.reason).to_owned(),
            message: problem.map(|it| it.message.clone()).unwrap_or_default(),
            observed_generation: generation,
            last_transition_time: since.cloned().unwrap_or(ApiTime(now)),
        }
    }

    /// Whether people should see the difference at once.
    pub fn differ(present: &[Condition], wanted: &[Condition]) -> bool {
        let essence = |it: &Condition| (it.reason.clone(), it.observed_generation);
        !present.iter().map(essence).eq(wanted.iter().map(essence))
    }
}

/// Spaces the writes of counts, which change with every job.
pub struct Pacing {
    gap: Duration,
    last_write: Option<Instant>,
    differs_since: Option<Instant>,
}

impl Pacing {
    /// Lets what changes together be written together.
    const GATHER: Duration = Duration::from_millis(500);

    pub fn new(gap: Duration) -> Self {
        Self { gap, last_write: None, differs_since: None }
    }

    /// Whether to write now. If there is something to write later, `next` is brought forward to then.
    pub fn due(&mut self, differs: bool, urgent: bool, next: &mut super::Next) -> bool {
        if !differs {
            self.differs_since = None;
            return false;
        }
        let now = Instant::now();
        let gathered = *self.differs_since.get_or_insert(now) + Self::GATHER;
        let at = self.last_write.map_or(gathered, |last| gathered.max(last + self.gap));
        if urgent || at <= now {
            (self.last_write, self.differs_since) = (Some(now), None);
            return true;
        }
        super::look_by(at, next);
        false
    }
}
