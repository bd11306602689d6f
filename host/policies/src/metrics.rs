//! The `pacer_policy_*` metrics. Each policy owns its counts, so its series go when it does.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use pacer_core::decision::Decision;
use pacer_engine::{Engine, FailureKind, Step};
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use crate::catalog::Catalog;

#[derive(Debug, Default)]
pub struct Meter(Mutex<BTreeMap<Decision, Counts>>);

#[derive(Clone, Debug)]
struct Counts {
    calls: u64,
    /// From 25 µs to 1.6 s.
    seconds: Histogram,
    failures: BTreeMap<&'static str, u64>,
    clamps: BTreeMap<&'static str, u64>,
    /// Some once a shadow has answered.
    disagreements: Option<u64>,
}

impl Default for Counts {
    fn default() -> Self {
        let seconds = Histogram::new(exponential_buckets(25e-6, 4.0, 9));
        Self { calls: 0, seconds, failures: BTreeMap::new(), clamps: BTreeMap::new(), disagreements: None }
    }
}

impl Meter {
    pub fn record(&self, decision: Decision, step: &Step) {
        let mut all = self.0.lock();
        let counts = all.entry(decision).or_default();
        let failure = step.failure.as_ref().map(|failure| failure.kind);
        if failure != Some(FailureKind::Rested) {
            counts.calls += 1;
            counts.seconds.observe(step.elapsed().as_secs_f64());
        }
        if let Some(kind) = failure {
            *counts.failures.entry(kind.name()).or_default() += 1;
        }
        for clamp in &step.clamps {
            *counts.clamps.entry(clamp.guardrail.name()).or_default() += 1;
        }
        if let Some(disagreed) = step.disagreed {
            *counts.disagreements.get_or_insert(0) += u64::from(disagreed);
        }
    }
}

#[derive(Debug)]
pub struct Exporter {
    pub catalog: Arc<Catalog>,
    pub engine: Engine,
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

impl Collector for Exporter {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut policies = self.catalog.meters();
        // A file that cannot be read goes by its path, and the encoder escapes nothing.
        policies.iter_mut().for_each(|(name, ..)| *name = name.replace(['"', '\\', '\n'], "_"));
        let mut rows = Vec::<(Labels, Counts)>::new();
        for (name, _, meter) in &policies {
            let counts = meter.0.lock().clone().into_iter();
            rows.extend(
                counts.map(|(decision, counts)| (vec![("policy", &**name), ("decision", decision.name())], counts)),
            );
        }
        let by = |key, of: fn(&Counts) -> &BTreeMap<&'static str, u64>| {
            let rows = rows.iter().flat_map(|(labels, counts)| of(counts).iter().map(move |entry| (labels, entry)));
            rows.map(|(labels, (value, count))| ([labels, &[(key, *value)][..]].concat(), ConstCounter::new(*count)))
                .collect()
        };
        let each = |of: fn(&Counts) -> Option<u64>| {
            rows.iter().filter_map(|(labels, counts)| Some((labels.clone(), ConstCounter::new(of(counts)?)))).collect()
        };
        for (name, help, series) in [
            ("pacer_policy_calls", "Calls of a policy's module.", each(|counts| Some(counts.calls))),
            ("pacer_policy_failures", "Questions that got no verdict.", by("kind", |counts| &counts.failures)),
            (
                "pacer_policy_clamps",
                "Changes that guardrails made to verdicts.",
                by("guardrail", |counts| &counts.clamps),
            ),
            ("pacer_policy_disagreements", "Verdicts of a shadow that differed.", each(|counts| counts.disagreements)),
        ] {
            family(&mut encoder, (name, help, MetricType::Counter), series)?;
        }
        let seconds = rows.iter().map(|(labels, counts)| (labels.clone(), counts.seconds.clone())).collect();
        let about = ("pacer_policy_call_duration_seconds", "How long a call took.", MetricType::Histogram);
        family(&mut encoder, about, seconds)?;
        let help = "Compiled modules in memory, the stock one included.";
        let modules = encoder.encode_descriptor("pacer_policy_modules", help, None, MetricType::Gauge)?;
        ConstGauge::new(self.engine.loaded() as i64).encode(modules)?;
        let gauge = |ready: bool| ConstGauge::new(i64::from(ready));
        let ready = policies.iter().map(|(name, ready, _)| (vec![("policy", &**name)], gauge(*ready))).collect();
        family(&mut encoder, ("pacer_policy_ready", "1 if the policy's spec is in force.", MetricType::Gauge), ready)
    }
}

fn family<M: EncodeMetric>(
    encoder: &mut DescriptorEncoder,
    (name, help, kind): (&str, &str, MetricType),
    series: Vec<(Labels, M)>,
) -> fmt::Result {
    if series.is_empty() {
        return Ok(());
    }
    let mut family = encoder.encode_descriptor(name, help, None, kind)?;
    series.iter().try_for_each(|(labels, metric)| metric.encode(family.encode_family(labels)?))
}
