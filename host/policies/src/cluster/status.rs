//! What the leader stores about a RunnerPolicy: its status, and the copy of its module.

use std::sync::{Arc, Weak};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use pacer_api::policy::ActiveVersion;
use pacer_api::{Condition, RunnerPolicy, RunnerPolicySpec, RunnerPolicyStatus};
use serde_json::json;
use tokio::sync::watch;

use super::fetch::Fetched;
use super::keeper::{Order, Resource};
use super::{Cluster, cause, copies};
use crate::catalog::{Tally, Version};
use crate::problem::{NAMESPACE_NOT_ALLOWED, Problem};

/// How often counts are brought up to date, and a failed write is tried again.
const TICK: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(30);

/// The version in force.
#[derive(Clone)]
pub struct Good {
    pub generation: i64,
    pub fetched: Fetched,
    pub version: Arc<Version>,
}

/// What came of the latest attempt to load a spec.
#[derive(Clone)]
pub struct Report {
    pub generation: i64,
    pub good: Option<Good>,
    pub problem: Option<Problem>,
}

struct Reporter {
    cluster: Arc<Cluster>,
    /// The newer of what was seen and what was written.
    stored: Resource,
    /// The version whose module is known to be copied.
    copied: Weak<Version>,
    /// How much of a version's tally the stored counts include.
    counted: (Weak<Version>, Tally),
}

/// Writes only while leading, and only what differs from what is stored.
pub async fn report(
    cluster: Arc<Cluster>,
    orders: watch::Receiver<Order>,
    mut reports: watch::Receiver<Option<Report>>,
) {
    let Some(stored) = orders.borrow().resource.clone() else { return };
    let mut leading = cluster.leading.clone();
    let mut reporter = Reporter { cluster, stored, copied: Weak::new(), counted: Default::default() };
    let mut last_error = None;
    loop {
        tokio::select! {
            Ok(()) = reports.changed() => {}
            Ok(()) = leading.changed() => reporter.copied = Weak::new(),
            () = tokio::time::sleep(TICK) => {}
        }
        let seen = orders.borrow().resource.clone();
        if let Some(seen) = seen.filter(|seen| seen.resource_version > reporter.stored.resource_version) {
            reporter.stored = seen;
        }
        let Some(mut report) = reports.borrow().clone().filter(|_| *leading.borrow()) else { continue };
        // A new leader may have missed a version, and must not overwrite it before its keeper has restored it.
        let stored = reporter.stored.status.active.as_ref().filter(|_| report.problem.is_some());
        report.good.take_if(|good| stored.is_some_and(|stored| stored.generation > good.generation));
        let error = match tokio::time::timeout(TIMEOUT, reporter.store(&report)).await {
            Ok(Err(kube::Error::Api(status))) if status.is_not_found() => None,
            Ok(stored) => stored.err().map(|error| cause(&error)),
            Err(_) => Some("the API server does not answer".into()),
        };
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            let Resource { namespace, name, .. } = &reporter.stored;
            tracing::warn!(policy = %format!("{namespace}/{name}"), "cannot store the last good version: {error}");
        }
        last_error = error;
    }
}

impl Reporter {
    /// The copy is written first, so that a status names no module that could have been kept and was not.
    async fn store(&mut self, report: &Report) -> kube::Result<()> {
        let copied = match &report.good {
            Some(good) => self.copy(good).await,
            None => Ok(()),
        };
        let tally = report.good.as_ref().map(|good| (Arc::downgrade(&good.version), good.version.tally.lock().clone()));
        let status = self.status(report, tally.as_ref());
        if status != self.stored.status && *self.cluster.leading.borrow() {
            let Resource { namespace, name, uid, .. } = &self.stored;
            // A merge patch would keep the parts of an earlier selector or source.
            let patch = json!([
                { "op": "test", "path": "/metadata/uid", "value": uid },
                { "op": "add", "path": "/status", "value": status },
            ]);
            let patch =
                Patch::<()>::Json(serde_json::from_value::<json_patch::Patch>(patch).map_err(kube::Error::SerdeError)?);
            let kind = kube::api::ApiResource::erase::<RunnerPolicy>(&());
            let api = Api::<kube::api::DynamicObject>::namespaced_with(self.cluster.client.clone(), namespace, &kind);
            let written = api.patch_status(name, &PatchParams::default(), &patch).await?;
            let resource_version = written.resource_version().and_then(|version| version.parse().ok());
            (self.stored.status, self.stored.resource_version) = (status, resource_version.unwrap_or_default());
            self.counted = tally.unwrap_or_default();
        }
        copied
    }

    async fn copy(&mut self, good: &Good) -> kube::Result<()> {
        let version = Arc::downgrade(&good.version);
        if self.copied.ptr_eq(&version) && good.fetched.spec.module == self.stored_module().cloned() {
            return Ok(());
        }
        match good.fetched.bytes.as_ref().filter(|bytes| bytes.len() <= copies::MAX_BYTES) {
            Some(bytes) => copies::write(&self.cluster, &self.stored, bytes).await?,
            None if self.stored_module().is_some_and(|module| module.bundled.is_none()) => {
                copies::remove(&self.cluster, &self.stored).await?;
            }
            None => {}
        }
        self.copied = version;
        Ok(())
    }

    fn stored_module(&self) -> Option<&pacer_api::policy::ModuleSource> {
        self.stored.status.active.as_ref()?.module.as_ref()
    }

    fn status(&self, report: &Report, tally: Option<&(Weak<Version>, Tally)>) -> RunnerPolicyStatus {
        let stored = &self.stored.status;
        let mut status = match (&report.good, &report.problem) {
            (Some(good), _) => describe(good),
            (None, Some(Problem { reason: NAMESPACE_NOT_ALLOWED, .. })) => RunnerPolicyStatus::default(),
            // The stored version may load on a later try.
            (None, _) => stored.clone(),
        };
        if let Some((version, tally)) = tally {
            let zero = Tally::default();
            let counted = if self.counted.0.ptr_eq(version) { &self.counted.1 } else { &zero };
            // Counts go on across restarts, and start anew with each version.
            if (&status.active, &status.digest) == (&stored.active, &stored.digest) {
                (status.failures, status.disagreements) = (stored.failures, stored.disagreements);
            }
            status.failures = status.failures.saturating_add(tally.failures - counted.failures);
            status.disagreements = status.disagreements.saturating_add(tally.disagreements - counted.disagreements);
            status.last_error.clone_from(&tally.last_failure);
        }
        if let Some(problem) = &report.problem {
            status.last_error.clone_from(&problem.message);
        }
        status.observed_generation = Some(report.generation);
        status.conditions = vec![ready(report, stored.conditions.first())];
        status
    }
}

fn describe(Good { generation, fetched, version }: &Good) -> RunnerPolicyStatus {
    let RunnerPolicySpec { module, selector, mode, priority, .. } = fetched.spec.clone();
    let settings = version.link.settings.to_string();
    let decisions = version.link.module.iter().flat_map(|module| module.decisions());
    RunnerPolicyStatus {
        digest: version.digest().unwrap_or_default().into(),
        decisions: decisions.map(ToString::to_string).collect(),
        active: Some(ActiveVersion { generation: *generation, module, selector, mode, priority, settings }),
        ..RunnerPolicyStatus::default()
    }
}

fn ready(report: &Report, before: Option<&Condition>) -> Condition {
    let (status, reason, message) = match (&report.problem, &report.good) {
        (None, _) => ("True", "Loaded", "the spec is in force".into()),
        (Some(problem), None) => ("False", problem.reason, problem.message.clone()),
        (Some(Problem { reason, message }), Some(_)) => {
            ("False", *reason, format!("{message}. The last good version stays in force"))
        }
    };
    let since = before.filter(|before| before.status == status).map(|before| before.last_transition_time.clone());
    let now = || Time(jiff::Timestamp::from_second(jiff::Timestamp::now().as_second()).unwrap_or_default());
    Condition {
        type_: "Ready".into(),
        status: status.into(),
        reason: reason.into(),
        message,
        observed_generation: Some(report.generation),
        last_transition_time: since.unwrap_or_else(now),
    }
}
