//! Stops believing in assigned jobs that never come.
//!
//! A real job takes an idle runner within seconds. So if runners above the minimum sit idle throughout
//! `discountAfter`, while GitHub counts jobs that no message explains, that many jobs do not exist.

use pacer_sdk::Context;
use pacer_sdk::scale::{Facts, Verdict};

use super::{Settings, recall};

/// How many of the `unexplained` jobs to leave out. The memo holds when the doubt began, and its lowest count since.
pub fn apply(settings: &Settings, context: &Context, facts: &Facts, unexplained: u32, verdict: &mut Verdict) -> u32 {
    let Some(after) = settings.discount_after else { return 0 };
    let now = context.now;
    let period = after.0.saturating_add(settings.discount_for.0);
    let remembered = recall(&facts.memo).filter(|(since, _)| *since <= now && now - since < period);
    let (since, doubted) = remembered.unwrap_or((now, u32::MAX));
    let proven = remembered.is_some() && now - since >= after.0;
    let spare = if proven { u32::MAX } else { facts.runners.idle.saturating_sub(context.set.minimum) };
    let doubted = doubted.min(unexplained).min(spare);
    if doubted == 0 {
        return 0;
    }
    verdict.memo = format!("{since} {doubted}");
    verdict.ask_again = verdict.ask_again.min(if proven { period } else { after.0 } - (now - since));
    if proven { doubted } else { 0 }
}
