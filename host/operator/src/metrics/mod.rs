//! The operator's own metrics. Those of each set, under ARC's names, are in `sets` and `jobs`.

mod jobs;
mod sets;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use pacer_github::Exchange;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub use sets::{AutoscalerFigures, SetFigures, SetMetrics};

use crate::set::Key;

type By<const N: usize, Metric> = Family<[(&'static str, &'static str); N], Metric>;
type Requests = Family<(Named, [(&'static str, u16); 1]), Counter>;
type Named = [(&'static str, &'static str); 1];

pub struct Metrics {
    pub leader: Gauge,
    reconcile_time: By<1, Histogram>,
    reconcile_errors: By<1, Counter>,
    github_requests: Requests,
    github_time: By<1, Histogram>,
    rate_limit: Family<[(&'static str, String); 1], Gauge>,
    kubernetes_requests: Requests,
    sets: Arc<sets::Sets>,
}

impl Metrics {
    pub fn new(registry: &mut Registry, max_series: usize) -> Arc<Self> {
        let metrics = Self {
            leader: Gauge::default(),
            reconcile_time: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0001, 4.0, 10))),
            reconcile_errors: Family::default(),
            github_requests: Family::default(),
            github_time: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.025, 2.0, 13))),
            rate_limit: Family::default(),
            kubernetes_requests: Family::default(),
            sets: Arc::new(sets::Sets::new(max_series)),
        };
        let own = registry.sub_registry_with_prefix("pacer");
        own.register("leader", "1 while this replica acts", metrics.leader.clone());
        own.register(
            "reconcile_duration_seconds",
            "Time of a pass over a set or its runners",
            metrics.reconcile_time.clone(),
        );
        own.register("reconcile_errors", "Passes and operations that failed", metrics.reconcile_errors.clone());
        own.register("github_requests", "Requests to GitHub; code 0 means no reply", metrics.github_requests.clone());
        own.register("github_request_duration_seconds", "Time of a request to GitHub", metrics.github_time.clone());
        own.register(
            "github_rate_limit_remaining",
            "What is left of the REST API's hourly limit",
            metrics.rate_limit.clone(),
        );
        own.register(
            "kubernetes_requests",
            "Requests to the API server, watches aside",
            metrics.kubernetes_requests.clone(),
        );
        own.register(
            "metric_series_dropped",
            "Job samples that lost labels to the cap on series",
            metrics.sets.room.dropped.clone(),
        );
        registry.register_collector(Box::new(sets::Exporter(metrics.sets.clone())));
        Arc::new(metrics)
    }

    /// The set's series exist for as long as the handle does.
    pub fn for_set(&self, key: &Key) -> Arc<SetMetrics> {
        self.sets.add(key)
    }

    pub fn reconciled(&self, kind: &'static str, time: Duration, failed: bool) {
        self.reconcile_time.get_or_create(&[("kind", kind)]).observe(time.as_secs_f64());
        self.reconcile_errors.get_or_create(&[("kind", kind)]).inc_by(failed.into());
    }

    pub fn failed(&self, kind: &'static str) {
        self.reconcile_errors.get_or_create(&[("kind", kind)]).inc();
    }

    pub fn github_request(&self, exchange: &Exchange<'_>) {
        let operation = [("operation", exchange.operation)];
        self.github_requests.get_or_create(&(operation, [("code", exchange.status.unwrap_or(0))])).inc();
        self.github_time.get_or_create(&operation).observe(exchange.duration.as_secs_f64());
        if let Some(limit) =
            exchange.rate_limit.as_ref().filter(|it| it.resource.as_deref().is_none_or(|it| it == "core"))
        {
            let remaining = limit.remaining.try_into().unwrap_or(i64::MAX);
            self.rate_limit.get_or_create(&[("scope", label_text(exchange.scope))]).set(remaining);
        }
    }

    pub fn kubernetes_request(&self, method: &http::Method, code: Option<u16>) {
        let method =
            ["GET", "POST", "PUT", "PATCH", "DELETE"].into_iter().find(|name| method == name).unwrap_or_default();
        self.kubernetes_requests.get_or_create(&([("method", method)], [("code", code.unwrap_or(0))])).inc();
    }
}

/// Text from elsewhere as a label's value: of bounded length. The encoder escapes it.
fn label_text(text: &str) -> String {
    text[..text.floor_char_boundary(256)].to_owned()
}

/// In Prometheus' text format, which every scraper reads. The encoder writes OpenMetrics, where a counter is
/// declared without the `_total` of its samples.
pub fn render(registry: &Registry) -> String {
    let mut text = String::new();
    if let Err(error) = prometheus_client::encoding::text::encode_registry(&mut text, registry) {
        tracing::error!("cannot encode the metrics: {error}");
    }
    let counters: HashSet<&str> =
        text.lines().filter_map(|it| it.strip_prefix("# TYPE ")?.strip_suffix(" counter")).collect();
    let mut converted = String::with_capacity(text.len() + 1024);
    for line in text.lines() {
        match line.strip_prefix("# ").map(|rest| rest.splitn(3, ' ').collect::<Vec<_>>()).as_deref() {
            Some([keyword, name, rest]) if counters.contains(name) => {
                converted += &format!("# {keyword} {name}_total {rest}")
            }
            _ => converted += line,
        }
        converted.push('\n');
    }
    converted
}
