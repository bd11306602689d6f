//! How many runners a scale set or a deployment should have.

mod autoscaler;
mod discount;
mod schedule;

use pacer_sdk::scale::{Demand, Facts, ScaleSetDemand, Verdict};
use pacer_sdk::{Context, HOUR, MINUTE, Result, Scale, Span, timer};

use crate::Stock;

settings! {
    open_job_expiry: Span = Span(5 * MINUTE),
    discount_after: Option<Span> = None,
    discount_for: Span = Span(HOUR),
    recheck: Span = Span(MINUTE),
}

impl Scale for Stock {
    fn scale(&self, context: &Context, facts: &Facts, proposed: Verdict) -> Result<Verdict> {
        let maximum = context.set.maximum;
        let base = proposed.capacity(maximum).memo("").ask_again(self.scale.recheck.0);
        let mut verdict = match &facts.demand {
            Demand::ScaleSet(demand) => scale_set(&self.scale, context, facts, demand, base),
            Demand::Deployment(demand) => match &demand.autoscaler {
                Some(autoscaler) => autoscaler::decide(context, facts, autoscaler, base),
                None => base.wanted(demand.replicas).reason(format!("{} replicas", demand.replicas)),
            },
        };
        if verdict.wanted > maximum {
            verdict.wanted = maximum;
            verdict.reason += &format!("; capped at the maximum of {maximum}");
        }
        verdict.ask_again = timer(verdict.ask_again);
        Ok(verdict)
    }
}

fn scale_set(
    settings: &Settings,
    context: &Context,
    facts: &Facts,
    demand: &ScaleSetDemand,
    mut verdict: Verdict,
) -> Verdict {
    let minimum = context.set.minimum;
    // Statistics can lag behind messages, so jobs that messages announced count too, until they expire.
    let mut open = facts.runners.busy;
    for jobs in demand.waiting.iter().filter(|jobs| jobs.age < settings.open_job_expiry.0) {
        open = open.saturating_add(jobs.count);
        verdict.ask_again = verdict.ask_again.min(settings.open_job_expiry.0 - jobs.age);
    }
    let Some(statistics) = &demand.statistics else {
        // The runners that a roll adds must not raise this, or each would make room for another.
        let earlier = facts.memo.strip_prefix("keep ").and_then(|count| count.parse().ok());
        let keep = facts.runners.supply().min(earlier.unwrap_or(u32::MAX));
        let verdict = verdict.wanted(minimum.saturating_add(open).max(keep)).memo(format!("keep {keep}"));
        return verdict.reason("no statistics from GitHub yet, so no runner is removed");
    };
    let unexplained = statistics.assigned.saturating_sub(demand.ended).saturating_sub(open);
    let discount = discount::apply(settings, context, facts, unexplained, &mut verdict);
    let jobs = open + (unexplained - discount);
    let mut reason = format!("{jobs} {} and a minimum of {minimum}", if jobs == 1 { "job" } else { "jobs" });
    if discount > 0 {
        reason += &format!("; {discount} more assigned never reached an idle runner");
    }
    verdict.wanted(minimum.saturating_add(jobs)).reason(reason)
}

/// Reads a memo of the form `MOMENT COUNT`.
fn recall(memo: &str) -> Option<(u64, u32)> {
    let (moment, count) = memo.split_once(' ')?;
    Some((moment.parse().ok()?, count.parse().ok()?))
}
