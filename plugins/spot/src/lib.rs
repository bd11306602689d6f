//! Runs pods on spot nodes, falls back to on-demand ones after repeated trouble, and returns later.
//!
//! Whether it has fallen back follows from the set's stored history alone, so that survives a restart.

use std::collections::BTreeMap;

use pacer_sdk::placement::{Incident, IncidentKind, PodPlacement, Toleration};
use pacer_sdk::{Context, Health, MINUTE, PairsExt, Placement, Result, Scale, Span, Validate};
use pacer_sdk::{health, placement, scale, timer};
use serde::Deserialize;

/// The longest history that the host keeps.
const HISTORY: usize = 16;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Spot {
    spot: Nodes,
    on_demand: Nodes,
    incidents: usize,
    within: Span,
    return_after: Span,
    ignored_disruptions: Vec<String>,
    unschedulable_timeout: Span,
    headroom: u32,
}

impl Default for Spot {
    fn default() -> Self {
        let node_selector = [("karpenter.sh/capacity-type".into(), "on-demand".into())].into();
        Self {
            spot: Nodes::default(),
            on_demand: Nodes { node_selector, tolerations: Vec::new() },
            incidents: 3,
            within: Span(15 * MINUTE),
            return_after: Span(30 * MINUTE),
            ignored_disruptions: vec!["Deleted".into()],
            unschedulable_timeout: Span(3 * MINUTE),
            headroom: 1,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Nodes {
    node_selector: BTreeMap<String, String>,
    tolerations: Vec<Tolerated>,
}

/// As in a pod's spec.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Tolerated {
    key: String,
    operator: String,
    value: String,
    effect: String,
    toleration_seconds: Option<i64>,
}

impl Nodes {
    fn tolerations(&self) -> impl Iterator<Item = Toleration> {
        self.tolerations.iter().cloned().map(|Tolerated { key, operator, value, effect, toleration_seconds }| {
            Toleration { key, operator, value, effect, seconds: toleration_seconds }
        })
    }

    fn add_to(&self, placement: &mut PodPlacement) {
        for (key, value) in &self.node_selector {
            placement.node_selector.set(key, value);
        }
        for toleration in self.tolerations() {
            if !placement.tolerations.contains(&toleration) {
                placement.tolerations.push(toleration);
            }
        }
    }

    fn remove_from(&self, placement: &mut PodPlacement) {
        placement.node_selector.retain(|(key, value)| self.node_selector.get(key) != Some(value));
        placement.tolerations.retain(|toleration| !self.tolerations().any(|own| own == *toleration));
    }

    fn select(&self, placement: &PodPlacement) -> bool {
        self.node_selector.iter().all(|(key, value)| placement.node_selector.value(key) == Some(value))
    }
}

impl Validate for Spot {
    fn validate(&self) -> Result<()> {
        if !(1..=HISTORY).contains(&self.incidents) {
            return Err(format!("incidents: {} is not between 1 and {HISTORY}", self.incidents));
        }
        if self.spot.node_selector == self.on_demand.node_selector {
            return Err("onDemand.nodeSelector: it must differ from spot.nodeSelector".into());
        }
        if self.unschedulable_timeout.0 < MINUTE {
            return Err(format!("unschedulableTimeout: {} is below 1m", self.unschedulable_timeout));
        }
        Ok(())
    }
}

impl Spot {
    fn counts(&self, incident: &Incident) -> bool {
        let on_spot = if self.spot.node_selector.is_empty() {
            !self.on_demand.select(&incident.placement)
        } else {
            self.spot.select(&incident.placement)
        };
        on_spot
            && match incident.kind {
                IncidentKind::Failure => false,
                IncidentKind::Disruption => !self.ignored_disruptions.contains(&incident.reason),
                IncidentKind::Unschedulable => true,
            }
    }

    /// When the last run of incidents that was dense enough ended.
    fn last_trouble(&self, history: &[Incident]) -> Option<u64> {
        let moments: Vec<_> = history.iter().filter(|it| self.counts(it)).map(|it| it.at).collect();
        let runs = moments.windows(self.incidents.max(1)).map(|run| (run[0], run[run.len() - 1]));
        runs.filter(|(first, last)| last.abs_diff(*first) <= self.within.0).map(|(_, last)| last).max()
    }
}

impl Placement for Spot {
    fn placement(
        &self,
        context: &Context,
        facts: &placement::Facts,
        mut verdict: placement::Verdict,
    ) -> Result<placement::Verdict> {
        let returns = self.last_trouble(&facts.history).map_or(0, |at| at.saturating_add(self.return_after.0));
        if context.now >= returns {
            self.spot.add_to(&mut verdict.placement);
            return Ok(verdict.reason("spot nodes"));
        }
        self.spot.remove_from(&mut verdict.placement);
        self.on_demand.add_to(&mut verdict.placement);
        let left = Span((returns - context.now).div_ceil(MINUTE).saturating_mul(MINUTE));
        Ok(verdict.reason(format!("on-demand nodes for {left} more, after {} incidents on spot ones", self.incidents)))
    }
}

impl Scale for Spot {
    fn scale(&self, _: &Context, facts: &scale::Facts, proposed: scale::Verdict) -> Result<scale::Verdict> {
        let stuck = facts.runners.unschedulable;
        let capacity = facts.runners.supply().saturating_sub(stuck).saturating_add(self.headroom);
        if stuck == 0 || capacity >= proposed.capacity {
            return Ok(proposed);
        }
        Ok(proposed
            .capacity(capacity)
            .reason(format!("{stuck} pods cannot be scheduled, so the capacity is {capacity}")))
    }
}

/// A pod keeps its placement for life, so one that waits for a spot node has to make way for a new one.
impl Health for Spot {
    fn health(&self, _: &Context, facts: &health::Facts, mut verdict: health::Verdict) -> Result<health::Verdict> {
        if facts.waiting_reason.as_deref() != Some("Unschedulable") || verdict.action == health::Action::Replace {
            return Ok(verdict);
        }
        let timeout = self.unschedulable_timeout;
        if facts.in_state >= timeout.0 {
            let reason = format!("no node for {timeout}; placing a new pod");
            return Ok(verdict.action(health::Action::Replace).failure(false).reason(reason));
        }
        verdict.ask_again = verdict.ask_again.min(timer(timeout.0 - facts.in_state));
        Ok(verdict)
    }
}

pacer_sdk::export!(Spot: Scale, Health, Placement);

#[cfg(test)]
mod tests;
