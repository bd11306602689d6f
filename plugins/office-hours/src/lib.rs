//! A warm pool by weekly schedule, in a named time zone, and a lifetime for idle runners.

mod schedule;

use pacer_sdk::{Context, Health, MINUTE, Result, Scale, Span, Validate, health, scale, timer};

use crate::schedule::{Holiday, Window, Zone};

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct OfficeHours {
    time_zone: Zone,
    windows: Vec<Window>,
    holidays: Vec<Holiday>,
    idle_lifetime: Option<Span>,
}

impl Validate for OfficeHours {
    fn validate(&self) -> Result<()> {
        match self.idle_lifetime {
            Some(lifetime) if lifetime.0 < MINUTE => {
                Err(format!("idleLifetime: {lifetime} is below 1m, so runners would be replaced without end"))
            }
            _ => Ok(()),
        }
    }
}

impl Scale for OfficeHours {
    fn scale(&self, context: &Context, facts: &scale::Facts, proposed: scale::Verdict) -> Result<scale::Verdict> {
        let (warm, next_change) = schedule::at(&self.windows, &self.holidays, &self.time_zone, context.now)?;
        let ask_again = timer(next_change.saturating_sub(context.now)).min(proposed.ask_again);
        let wanted = match &facts.demand {
            // The proposal is the minimum plus the jobs, and the warm pool takes the place of the minimum.
            scale::Demand::ScaleSet(demand) if demand.statistics.is_some() => {
                proposed.wanted.saturating_add(warm.saturating_sub(context.set.minimum))
            }
            // Other proposals build on the present count, so adding to them would add again on every question.
            _ => proposed.wanted.max(warm),
        };
        let wanted = wanted.min(context.set.maximum);
        let verdict = proposed.ask_again(ask_again);
        Ok(if wanted > verdict.wanted {
            verdict.wanted(wanted).reason(format!("office hours: a warm pool of {warm}"))
        } else {
            verdict
        })
    }
}

impl Health for OfficeHours {
    fn health(&self, _: &Context, facts: &health::Facts, proposed: health::Verdict) -> Result<health::Verdict> {
        let kept_idle = facts.state == health::State::Idle && proposed.action == health::Action::Keep;
        let Some(lifetime) = self.idle_lifetime.filter(|_| kept_idle) else { return Ok(proposed) };
        Ok(match lifetime.0.saturating_sub(facts.in_state) {
            0 => proposed.action(health::Action::Replace).failure(false).reason(format!("idle for {lifetime}")),
            left => health::Verdict { ask_again: timer(left).min(proposed.ask_again), ..proposed },
        })
    }
}

pacer_sdk::export!(OfficeHours: Scale, Health);

#[cfg(test)]
mod tests;
