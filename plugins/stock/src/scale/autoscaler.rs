//! What a HorizontalRunnerAutoscaler asks for.

use pacer_sdk::Context;
use pacer_sdk::scale::{Autoscaler, BusyMetric, Facts, Metric, Verdict};

use super::{recall, schedule};

/// Keeps a product such as 100 × 1.1, which floats make a hair too large, from being rounded to the next runner.
const HAIR: f64 = 1e-9;

pub fn decide(context: &Context, facts: &Facts, autoscaler: &Autoscaler, mut verdict: Verdict) -> Verdict {
    let now = context.now;
    let mut wake_at = |moment: u64| verdict.ask_again = verdict.ask_again.min(moment.saturating_sub(now));
    let mut active = None;
    for entry in &autoscaler.overrides {
        let window = schedule::window(entry, now);
        window.next_change.map(&mut wake_at);
        active = active.or(window.open.then_some(entry));
    }
    let scheduled = active.and_then(|entry| entry.minimum);
    let minimum = scheduled.unwrap_or(context.set.minimum);
    let last = facts.last_wanted.unwrap_or(facts.runners.supply());

    let (mut wanted, mut reason) = (0, String::from("no metrics"));
    for metric in &autoscaler.metrics {
        (wanted, reason) = match (metric, autoscaler.sampled) {
            (_, None) => (last, "no sample of the metrics yet".into()),
            (Metric::Jobs(jobs), _) => {
                let reason = format!("{} jobs queued and {} in progress", jobs.queued, jobs.in_progress);
                (jobs.queued.saturating_add(jobs.in_progress), reason)
            }
            (Metric::RunnersBusy(metric), Some(sampled)) => {
                // The step builds on its own result, so taking it on every question would run away.
                let taken = recall(&facts.memo).filter(|(sample, _)| *sample == sampled);
                let count = taken.map_or_else(|| step(metric, facts.runners.busy, last), |(_, count)| count);
                verdict.memo = format!("{sampled} {count}");
                (count, format!("the share of busy runners asks for {count}"))
            }
        };
        if wanted > 0 {
            break;
        }
    }
    if wanted < minimum {
        wanted = minimum;
        reason +=
            &format!("; raised to the {}minimum of {minimum}", if scheduled.is_some() { "scheduled " } else { "" });
    }
    let delay_ends = facts.last_scale_up.map_or(0, |moment| moment.saturating_add(autoscaler.scale_down_delay));
    if wanted < last && now < delay_ends {
        wanted = last;
        reason += &format!("; kept at {last} by the scale-down delay");
        wake_at(delay_ends);
    }
    verdict.wanted(wanted).reason(reason)
}

fn step(metric: &BusyMetric, busy: u32, last: u32) -> u32 {
    if last == 0 {
        return busy;
    }
    let share = f64::from(busy) / f64::from(last);
    let times = |factor: f64| f64::from(last) * factor;
    if share >= metric.scale_up_threshold.unwrap_or(0.8) {
        match metric.scale_up_adjustment.filter(|runners| *runners > 0) {
            Some(runners) => last.saturating_add(runners),
            None => (times(metric.scale_up_factor.unwrap_or(1.3)) - HAIR).ceil() as u32,
        }
    } else if share < metric.scale_down_threshold.unwrap_or(0.3) {
        match metric.scale_down_adjustment.filter(|runners| *runners > 0) {
            Some(runners) => last.saturating_sub(runners),
            None => (times(metric.scale_down_factor.unwrap_or(0.7)) + HAIR).floor() as u32,
        }
    } else {
        last
    }
}
