//! ARC's counters and histograms of jobs, with a cap on their series.
//!
//! Whoever writes a workflow chooses a job's name, so there is no end to them. Near the cap, a new combination of
//! labels is counted in a series whose labels are empty, so that totals stay right.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use pacer_github::{ConfigUrl, JobEvent, JobEventKind};
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;

use super::label_text;
use super::sets::{Labels, SetFigures, chosen};

/// A series that nothing was added to for this long makes room for others.
const IDLE: Duration = Duration::from_secs(24 * 3600);
const DEFAULT_LABELS: [&str; 6] = ["enterprise", "organization", "repository", "job_name", "event_name", "job_result"];
const OPTIONAL_LABELS: [&str; 3] = ["job_workflow_ref", "job_workflow_name", "job_workflow_target"];
const DEFAULT_BUCKETS: [f64; 45] = [
    0.01, 0.05, 0.1, 0.5, 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 12., 15., 18., 20., 25., 30., 40., 50., 60., 70.,
    80., 90., 100., 110., 120., 150., 180., 210., 240., 300., 360., 420., 480., 540., 600., 900., 1200., 1800., 2400.,
    3000., 3600.,
];

type Between = fn(&pacer_github::Job) -> [Option<jiff::Timestamp>; 2];

pub(super) struct Metric {
    name: &'static str,
    help: &'static str,
    on: JobEventKind,
    /// Of a histogram: the times that it measures between.
    span: Option<Between>,
}

pub(super) static METRICS: [Metric; 4] = [
    Metric { name: "gha_started_jobs_total", help: "Jobs that started.", on: JobEventKind::Started, span: None },
    Metric {
        name: "gha_completed_jobs_total",
        help: "Jobs that ended on a runner.",
        on: JobEventKind::Completed,
        span: None,
    },
    Metric {
        name: "gha_job_startup_duration_seconds",
        help: "From a job's assignment to the set until a runner has it.",
        on: JobEventKind::Started,
        span: Some(|job| [job.scale_set_assign_time, job.runner_assign_time]),
    },
    Metric {
        name: "gha_job_execution_duration_seconds",
        help: "From when a runner has a job until its end.",
        on: JobEventKind::Completed,
        span: Some(|job| [job.runner_assign_time, job.finish_time]),
    },
];

impl Metric {
    pub fn describe<'a>(&'a self, encoder: &'a mut DescriptorEncoder<'_>) -> Result<MetricEncoder<'a>, fmt::Error> {
        let kind = if self.span.is_some() { MetricType::Histogram } else { MetricType::Counter };
        encoder.encode_descriptor(self.name.trim_end_matches("_total"), self.help, None, kind)
    }
}

/// The series that all sets together may have.
pub(super) struct Room {
    most: usize,
    used: AtomicUsize,
    pub dropped: Counter,
}

impl Room {
    pub fn new(most: usize) -> Self {
        Self { most, used: AtomicUsize::new(0), dropped: Counter::default() }
    }

    fn take(self: &Arc<Self>, series: usize, limit: usize) -> Option<Taken> {
        let take = |used: usize| Some(used + series).filter(|used| *used <= limit);
        self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).ok().map(|_| Taken(self.clone(), series))
    }
}

struct Taken(Arc<Room>, usize);

impl Drop for Taken {
    fn drop(&mut self) {
        self.0.used.fetch_sub(self.1, Ordering::Relaxed);
    }
}

struct Series {
    counter: Counter,
    histogram: Option<Histogram>,
    touched: Instant,
    _room: Taken,
}

/// One set's series.
pub(super) struct Jobs {
    room: Arc<Room>,
    config: Option<pacer_api::actions::ListenerMetrics>,
    series: HashMap<(&'static str, Labels), Series>,
}

impl Jobs {
    pub fn new(room: Arc<Room>) -> Self {
        Self { room, config: None, series: HashMap::new() }
    }

    pub fn count(&mut self, event: &JobEvent, set: &SetFigures) {
        if self.config != set.config {
            self.config.clone_from(&set.config);
            self.series.clear();
        }
        let had_runner = event.runner_id.is_some() || event.runner_name.is_some();
        for metric in METRICS.iter().filter(|metric| metric.on == event.kind && had_runner) {
            let list = set.config.as_ref().map(|it| if metric.span.is_some() { &it.histograms } else { &it.counters });
            let Some(config) = chosen(list, metric.name) else { continue };
            let seconds = match metric.span.map(|span| span(&event.job)) {
                Some([Some(from), Some(to)]) => (to.as_second() - from.as_second()).max(0) as f64,
                Some(_) => continue,
                None => 0.0,
            };
            let wanted = |label: &&str| match config {
                Some(config) => config.labels.iter().any(|it| it == label),
                None => {
                    DEFAULT_LABELS.contains(label) && (*label != "job_result" || event.kind == JobEventKind::Completed)
                }
            };
            let labels = DEFAULT_LABELS.into_iter().chain(OPTIONAL_LABELS).filter(wanted);
            let labels = labels.map(|label| (label, label_text(&value(label, event, set)))).collect();
            let buckets = config.map(|it| &it.buckets[..]).filter(|it| !it.is_empty()).unwrap_or(&DEFAULT_BUCKETS);
            self.observe(metric, labels, buckets, seconds);
        }
    }

    fn observe(&mut self, metric: &Metric, labels: Labels, buckets: &[f64], seconds: f64) {
        let cost = if metric.span.is_some() { buckets.len() + 3 } else { 1 };
        let bare = labels.iter().map(|(label, _)| (*label, String::new())).collect();
        for (labels, limit) in [(labels, self.room.most - self.room.most / 5), (bare, self.room.most)] {
            let key = (metric.name, labels);
            if !self.series.contains_key(&key)
                && let Some(room) = self.room.take(cost, limit)
            {
                let mut buckets = buckets.to_vec();
                buckets.sort_by(f64::total_cmp);
                buckets.dedup();
                let histogram = metric.span.map(|_| Histogram::new(buckets));
                self.series.insert(
                    key.clone(),
                    Series { counter: Counter::default(), histogram, touched: Instant::now(), _room: room },
                );
            }
            if let Some(series) = self.series.get_mut(&key) {
                series.touched = Instant::now();
                series.counter.inc();
                return series.histogram.iter().for_each(|histogram| histogram.observe(seconds));
            }
            self.room.dropped.inc_by((limit < self.room.most).into());
        }
    }

    pub fn encode(
        &mut self,
        metric: &Metric,
        set: &[(&'static str, String)],
        encoder: &mut MetricEncoder<'_>,
    ) -> fmt::Result {
        self.series.retain(|_, series| series.touched.elapsed() < IDLE);
        for ((_, labels), series) in self.series.iter().filter(|((name, _), _)| *name == metric.name) {
            let labels = [labels, set].concat();
            let encoder = encoder.encode_family(&labels)?;
            match &series.histogram {
                Some(histogram) => histogram.encode(encoder)?,
                None => series.counter.encode(encoder)?,
            }
        }
        Ok(())
    }
}

fn value(label: &str, event: &JobEvent, set: &SetFigures) -> String {
    let job = &event.job;
    let (path, target) = job.workflow_ref.split_once('@').unwrap_or((&job.workflow_ref, ""));
    let file = path.rsplit('/').next().unwrap_or_default();
    let target = target.strip_prefix("refs/").unwrap_or(target);
    match label {
        "enterprise" => set.url.as_ref().and_then(ConfigUrl::enterprise).unwrap_or_default(),
        "organization" => &job.owner_name,
        "repository" => &job.repository_name,
        "job_name" => &job.display_name,
        "event_name" => &job.event_name,
        "job_result" => event.result.as_deref().unwrap_or_default(),
        "job_workflow_ref" => &job.workflow_ref,
        "job_workflow_name" => file.rsplit_once('.').map_or(file, |(name, _)| name),
        _ if target.starts_with("pull/") => target.trim_end_matches("/merge").trim_end_matches("/head"),
        _ => target,
    }
    .to_owned()
}
