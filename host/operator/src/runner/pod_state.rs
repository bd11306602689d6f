//! Reads a pod as a fleet needs it. Only the `runner` container decides how a runner is doing.

use pacer_core::decision::placement::{PodPlacement, Toleration};
use pacer_core::fleet::{PodState, PodView, Stop, UNSCHEDULABLE};
use pacer_core::{Pairs, Time};
use serde::Deserialize;

use super::RUNNER_ID_ANNOTATION;
use super::pod_template::RUNNER;
use crate::cluster::Object;

pub type Pod = Object<Spec, Status>;

macro_rules! partial {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {$(
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($field: $type),* }
    )*};
}

partial! {
    Spec {
        containers: Vec<Container>, init_containers: Vec<Container>, restart_policy: String, node_selector: Pairs,
        tolerations: Vec<PodToleration>, priority_class_name: Option<String>
    }
    Container { name: String, restart_policy: Option<String>, resources: Resources }
    Resources { requests: Pairs, limits: Pairs }
    PodToleration { key: String, operator: String, value: String, effect: String, toleration_seconds: Option<i64> }
    Status {
        phase: String, reason: Option<String>, conditions: Vec<Condition>, container_statuses: Vec<ContainerStatus>,
        init_container_statuses: Vec<ContainerStatus>
    }
    Condition { r#type: String, status: String, reason: Option<String>, message: String, last_transition_time: Option<Time> }
    ContainerStatus { name: String, state: States }
    States { waiting: Option<State>, running: Option<State>, terminated: Option<State> }
    State { reason: Option<String>, message: String, exit_code: i32, started_at: Option<Time>, finished_at: Option<Time> }
}

impl Status {
    fn condition(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.conditions.iter().find(|it| it.r#type == kind && it.status == status)
    }
}

pub fn pod_view(mut pod: Pod) -> PodView {
    let (spec, status) = (pod.spec.take().unwrap_or_default(), pod.status.take().unwrap_or_default());
    let unready = status.condition("Ready", "False").or_else(|| status.condition("Ready", "Unknown"));
    PodView {
        name: pod.name().to_owned(),
        uid: pod.uid().to_owned(),
        version: pod.version(),
        owner_uid: pod.controller().map(|owner| owner.uid.clone()).unwrap_or_default(),
        runner_id: pod.annotations().get(RUNNER_ID_ANNOTATION).and_then(|id| id.parse().ok()),
        created: pod.created(),
        scheduled: status.condition("PodScheduled", "True").and_then(|it| it.last_transition_time),
        deletion: pod.deletion(),
        state: state(&pod, &spec, &status),
        not_ready_since: unready.map(|it| it.last_transition_time.unwrap_or(pod.created())),
        labels: pod.metadata.labels.unwrap_or_default(),
        annotations: pod.metadata.annotations.unwrap_or_default(),
        placement: placement(spec),
    }
}

fn state(pod: &Pod, spec: &Spec, status: &Status) -> PodState {
    let runner = status.container_statuses.iter().find(|it| it.name == RUNNER).map(|it| &it.state);
    let is_sidecar = |name: &str| spec.init_containers.iter().any(|it| it.name == name && it.restart_policy.is_some());
    let failed_init = status
        .init_container_statuses
        .iter()
        .find(|it| it.state.terminated.as_ref().is_some_and(|end| end.exit_code != 0) && !is_sidecar(&it.name));
    let end = runner.and_then(|it| it.terminated.as_ref());
    // In a pod that ARC made the kubelet may start a container again.
    let is_final = |code: i32| spec.restart_policy == "Never" || (spec.restart_policy == "OnFailure" && code == 0);
    let over = ["Succeeded", "Failed"].contains(&status.phase.as_str());
    if over || end.is_some_and(|end| is_final(end.exit_code)) || (failed_init.is_some() && is_final(1)) {
        let target = status.condition("DisruptionTarget", "True").and_then(|it| it.reason.clone());
        let (started, finished) = end.map_or((None, None), |end| (end.started_at, end.finished_at));
        let known = |at: &Time| *at != Time::default();
        return PodState::Stopped(Stop {
            at: finished.filter(known),
            run_time: started.filter(known).zip(finished).map(|(from, to)| to.since(from)).unwrap_or_default(),
            exit_code: end.map(|end| end.exit_code),
            reason: end.and_then(|end| end.reason.clone()),
            pod_reason: status.reason.clone(),
            disruption: target.or_else(|| pod.deletion().map(|_| "Deleted".into())),
            failed_init_container: failed_init.map(|it| it.name.clone()),
        });
    }
    if let Some(running) = runner.and_then(|it| it.running.as_ref()) {
        return PodState::Running { since: running.started_at.unwrap_or(pod.created()) };
    }
    if let Some(unscheduled) = status.condition("PodScheduled", "False") {
        let reason = unscheduled.reason.clone().unwrap_or_else(|| UNSCHEDULABLE.into());
        return PodState::Waiting { reason: Some(reason), message: unscheduled.message.clone() };
    }
    let init = status.init_container_statuses.iter().map(|it| &it.state);
    let mut waiting = init.chain(runner).filter_map(|it| it.waiting.as_ref());
    match waiting.find(|it| it.reason.as_deref() != Some("PodInitializing")) {
        Some(waiting) => PodState::Waiting { reason: waiting.reason.clone(), message: waiting.message.clone() },
        None if status.init_container_statuses.is_empty() => PodState::default(),
        None => PodState::Waiting { reason: Some("Initializing".into()), message: String::new() },
    }
}

fn placement(spec: Spec) -> PodPlacement {
    let resources = spec.containers.into_iter().find(|it| it.name == RUNNER).unwrap_or_default().resources;
    let toleration = |PodToleration { key, operator, value, effect, toleration_seconds }| Toleration {
        key,
        operator,
        value,
        effect,
        seconds: toleration_seconds,
    };
    PodPlacement {
        node_selector: spec.node_selector,
        tolerations: spec.tolerations.into_iter().map(toleration).collect(),
        priority_class: spec.priority_class_name,
        requests: resources.requests,
        limits: resources.limits,
    }
}
