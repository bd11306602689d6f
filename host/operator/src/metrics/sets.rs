//! The gauges of each set, under ARC's names and labels.
//!
//! ARC serves each set from a pod of its own, whose labels a scraper adds. Here every series carries them itself.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Instant;

use pacer_api::actions::{ListenerMetrics, MetricConfig};
use pacer_core::decision::RunnerSet;
use pacer_core::decision::scale::JobsMetric;
use pacer_core::fleet::Summary;
use pacer_github::{ConfigUrl, JobEvent};
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use super::jobs::{self, Jobs, Room};
use super::label_text;
use crate::cluster::kinds;
use crate::set::Key;

pub(super) type Labels = Vec<(&'static str, String)>;

/// What a set's keeper knows.
#[derive(Clone, Default)]
pub struct SetFigures {
    pub url: Option<ConfigUrl>,
    /// The name of the EphemeralRunnerSet, which is the `name` of ARC's listener metrics.
    pub runner_set: String,
    pub config: Option<ListenerMetrics>,
    pub info: RunnerSet,
    pub summary: Summary,
    pub ready: bool,
    pub listening: bool,
    /// A runner deployment's `spec.replicas`.
    pub replicas: u32,
    pub autoscaler: Option<AutoscalerFigures>,
}

#[derive(Clone)]
pub struct AutoscalerFigures {
    pub name: String,
    pub jobs: Option<JobsMetric>,
}

pub struct SetMetrics {
    key: Key,
    figures: Mutex<Option<SetFigures>>,
    polled: Mutex<Instant>,
    jobs: Mutex<Jobs>,
}

impl SetMetrics {
    pub fn update(&self, figures: SetFigures) {
        *self.figures.lock() = Some(figures);
    }

    pub fn polled(&self) {
        *self.polled.lock() = Instant::now();
    }

    pub fn count(&self, event: &JobEvent) {
        if let Some(figures) = &*self.figures.lock() {
            self.jobs.lock().count(event, figures);
        }
    }

    fn scraped(&self) -> [(&'static str, String); 2] {
        [
            ("actions_github_com_scale_set_name", self.key.name.clone()),
            ("actions_github_com_scale_set_namespace", self.key.namespace.clone()),
        ]
    }

    fn labels(&self, figures: &SetFigures, family: &Family) -> Option<Labels> {
        let (name, namespace) = (self.key.name.clone(), self.key.namespace.clone());
        let is_scale_set = *self.key.kind == kinds::SCALE_SET;
        let part =
            |part: fn(&ConfigUrl) -> Option<&str>| label_text(figures.url.as_ref().and_then(part).unwrap_or_default());
        let arc = |name: String| {
            let scope = [
                ("repository", part(ConfigUrl::repository)),
                ("organization", part(ConfigUrl::organization)),
                ("enterprise", part(ConfigUrl::enterprise)),
            ];
            [("name", name), ("namespace", namespace.clone())].into_iter().chain(scope)
        };
        match family.style {
            Style::Own => Some(vec![("kind", self.key.kind.name.into()), ("namespace", namespace), ("name", name)]),
            Style::Controller => is_scale_set.then(|| arc(name).chain(self.scraped()).collect()),
            Style::Deployment => (*self.key.kind == kinds::DEPLOYMENT)
                .then(|| vec![("runnerdeployment", name), ("namespace", namespace)]),
            Style::Autoscaler => Some(vec![
                ("horizontalrunnerautoscaler", figures.autoscaler.as_ref()?.name.clone()),
                ("namespace", namespace),
            ]),
            Style::Target => {
                let own = [
                    ("horizontalrunnerautoscaler", figures.autoscaler.as_ref()?.name.clone()),
                    ("kind", "runnerdeployment".into()),
                ];
                Some(own.into_iter().chain(arc(name)).collect())
            }
            Style::Listener => {
                let config =
                    chosen(figures.config.as_ref().map(|it| &it.gauges), family.name).filter(|_| is_scale_set)?;
                let chosen = arc(figures.runner_set.clone())
                    .filter(|(label, _)| config.is_none_or(|it| it.labels.iter().any(|it| it == label)));
                Some(chosen.chain(self.scraped()).collect())
            }
        }
    }
}

/// `listenerMetrics`, when set, is the whole list. Gives `None` for a metric that is off, and within that `None` for
/// one with its default labels.
pub(super) fn chosen<'a>(
    list: Option<&'a BTreeMap<String, Option<MetricConfig>>>,
    name: &str,
) -> Option<Option<&'a MetricConfig>> {
    list.map_or(Some(None), |list| list.get(name).map(Option::as_ref))
}

enum Style {
    Own,
    Controller,
    Listener,
    Deployment,
    Autoscaler,
    /// An autoscaler, and what it scales.
    Target,
}

struct Family {
    name: &'static str,
    help: &'static str,
    style: Style,
    value: fn(&SetMetrics, &SetFigures) -> Option<f64>,
}

macro_rules! gauges {
    ($($style:ident $name:ident $help:literal |$set:pat_param, $it:ident| $value:expr;)*) => {
        [$(Family { name: stringify!($name), help: $help, style: Style::$style, value: |$set, $it| Some(f64::from($value)) },)*]
    };
}

static GAUGES: [Family; 27] = gauges! {
    Controller gha_controller_pending_ephemeral_runners "Runners that are starting or backing off." |_, it| it.summary.counts.starting + it.summary.counts.backing_off;
    Controller gha_controller_running_ephemeral_runners "Runners that are idle or busy." |_, it| it.summary.counts.idle + it.summary.counts.busy;
    Controller gha_controller_failed_ephemeral_runners "Runners whose pod is held after its exit." |_, it| it.summary.counts.held;
    Controller gha_controller_running_listeners "1 while the set has a working GitHub session." |_, it| it.listening;
    Listener gha_assigned_jobs "Jobs that wait or run, by GitHub's count." |_, it| it.summary.statistics.as_ref()?.assigned;
    Listener gha_running_jobs "Jobs that run, by GitHub's count." |_, it| it.summary.statistics.as_ref()?.running;
    Listener gha_registered_runners "Registered runners, by GitHub's count." |_, it| it.summary.statistics.as_ref()?.registered_runners;
    Listener gha_busy_runners "Runners with a job, by GitHub's count." |_, it| it.summary.statistics.as_ref()?.busy_runners;
    Listener gha_idle_runners "Runners with no job, by GitHub's count." |_, it| it.summary.statistics.as_ref()?.idle_runners;
    Listener gha_min_runners "The set's minRunners." |_, it| it.info.minimum;
    Listener gha_max_runners "The set's maxRunners." |_, it| it.info.maximum;
    Listener gha_desired_runners "Runners that the scale decision wants." |_, it| it.summary.wanted;
    Deployment runnerdeployment_spec_replicas "The deployment's replicas, or what its autoscaler puts in their place." |_, it| it.autoscaler.as_ref().map_or(it.replicas, |_| it.summary.wanted);
    Autoscaler horizontalrunnerautoscaler_spec_min_replicas "The autoscaler's minReplicas." |_, it| it.info.minimum;
    Autoscaler horizontalrunnerautoscaler_spec_max_replicas "The autoscaler's maxReplicas." |_, it| it.info.maximum;
    Autoscaler horizontalrunnerautoscaler_status_desired_replicas "Runners that the scale decision wants." |_, it| it.summary.wanted;
    Target horizontalrunnerautoscaler_replicas_desired "Runners that the scale decision wants." |_, it| it.summary.wanted;
    Target horizontalrunnerautoscaler_runners "Runners that are starting, idle, busy or backing off." |_, it| it.summary.counts.supply();
    Target horizontalrunnerautoscaler_runners_registered "Runners that are idle or busy." |_, it| it.summary.counts.idle + it.summary.counts.busy;
    Target horizontalrunnerautoscaler_runners_busy "Runners with a job." |_, it| it.summary.counts.busy;
    Target horizontalrunnerautoscaler_necessary_replicas "Jobs that wait or run, in the last sample." |_, it| it.autoscaler.as_ref()?.jobs.as_ref().map(|jobs| jobs.queued + jobs.in_progress)?;
    Target horizontalrunnerautoscaler_workflow_runs_queued "Jobs that wait, in the last sample." |_, it| it.autoscaler.as_ref()?.jobs.as_ref()?.queued;
    Target horizontalrunnerautoscaler_workflow_runs_in_progress "Jobs that run, in the last sample." |_, it| it.autoscaler.as_ref()?.jobs.as_ref()?.in_progress;
    Own pacer_set_ready "1 while the set's Ready condition is true." |_, it| it.ready;
    Own pacer_pending_deregistrations "Runners whose registration could not be removed yet." |_, it| it.summary.pending_removals;
    Own pacer_unserved_jobs "Jobs that GitHub counts as assigned and that no runner of the set works on." |_, it| it.summary.statistics.as_ref()?.assigned.saturating_sub(it.summary.counts.busy);
    Own pacer_listener_poll_age_seconds "Time since the last good poll." |set, _it| (*set.key.kind == kinds::SCALE_SET).then(|| set.polled.lock().elapsed().as_secs_f64())?;
};

pub(super) struct Sets {
    pub room: Arc<Room>,
    all: Mutex<BTreeMap<Key, Weak<SetMetrics>>>,
}

impl Sets {
    pub fn new(max_series: usize) -> Self {
        Self { room: Arc::new(Room::new(max_series)), all: Mutex::default() }
    }

    pub fn add(&self, key: &Key) -> Arc<SetMetrics> {
        let jobs = Mutex::new(Jobs::new(self.room.clone()));
        let set = Arc::new(SetMetrics {
            key: key.clone(),
            figures: Mutex::default(),
            polled: Mutex::new(Instant::now()),
            jobs,
        });
        let mut all = self.all.lock();
        all.retain(|_, set| set.strong_count() > 0);
        all.insert(key.clone(), Arc::downgrade(&set));
        set
    }
}

pub(super) struct Exporter(pub Arc<Sets>);

impl fmt::Debug for Exporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Exporter")
    }
}

impl Collector for Exporter {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let sets: Vec<Arc<SetMetrics>> = self.0.all.lock().values().filter_map(Weak::upgrade).collect();
        let sets: Vec<_> = sets.iter().filter_map(|set| Some((set, set.figures.lock().clone()?))).collect();
        for family in &GAUGES {
            let mut series = encoder.encode_descriptor(family.name, family.help, None, MetricType::Gauge)?;
            for (set, figures) in &sets {
                if let Some((labels, value)) = set.labels(figures, family).zip((family.value)(set, figures)) {
                    series.encode_family(&labels)?.encode_gauge(&value)?;
                }
            }
        }
        for metric in &jobs::METRICS {
            let mut series = metric.describe(&mut encoder)?;
            for (set, _) in &sets {
                set.jobs.lock().encode(metric, &set.scraped(), &mut series)?;
            }
        }
        Ok(())
    }
}
