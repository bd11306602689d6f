//! Replaces a runner that never starts, lost its registration, or outlives its job.

use pacer_sdk::health::{Action, Facts, Registration, State, Verdict};
use pacer_sdk::{Context, Health, MINUTE, Result, SECOND, Span, timer};

use crate::Stock;

settings! {
    invalid_timeout: Span = Span(MINUTE),
    image_pull_timeout: Span = Span(5 * MINUTE),
    init_timeout: Span = Span(15 * MINUTE),
    registration_timeout: Span = Span(10 * MINUTE),
    unschedulable_timeout: Span = Span(30 * MINUTE),
    start_timeout: Span = Span(30 * MINUTE),
    completed_grace: Span = Span(30 * SECOND),
    /// GitHub removes a runner after its job, and the process then exits by itself.
    deregistered_grace: Span = Span(30 * SECOND),
    not_ready_timeout: Span = Span(5 * MINUTE),
    recheck: Span = Span(10 * MINUTE),
}

impl Settings {
    fn start_deadline(&self, waiting_reason: &str) -> Span {
        match waiting_reason {
            "InvalidImageName"
            | "ErrImageNeverPull"
            | "CreateContainerConfigError"
            | "CreateContainerError"
            | "RunContainerError" => self.invalid_timeout,
            "ErrImagePull" | "ImagePullBackOff" | "ImageInspectError" | "RegistryUnavailable" => {
                self.image_pull_timeout
            }
            "Initializing" | "PodInitializing" => self.init_timeout,
            "NotRegistered" => self.registration_timeout,
            "Unschedulable" => self.unschedulable_timeout,
            _ => self.start_timeout,
        }
    }
}

/// Something that is wrong with a runner, and may last only so long.
struct Concern<'a> {
    what: &'a str,
    lasted: u64,
    limit: Span,
    failure: bool,
}

impl Concern<'_> {
    fn left(&self) -> u64 {
        self.limit.0.saturating_sub(self.lasted)
    }
}

impl Health for Stock {
    fn health(&self, context: &Context, facts: &Facts, proposed: Verdict) -> Result<Verdict> {
        let settings = &self.health;
        let since = |moment: Option<u64>| moment.map_or(facts.in_state, |moment| context.now.saturating_sub(moment));
        let concern = |what, lasted, limit| Concern { what, lasted, limit, failure: false };
        let of_state = match facts.state {
            State::Starting => {
                let why = facts.waiting_reason.as_deref().unwrap_or("starting");
                Some(Concern { failure: true, ..concern(why, facts.in_state, settings.start_deadline(why)) })
            }
            State::Idle => facts.not_ready.map(|lasted| concern("not ready", lasted, settings.not_ready_timeout)),
            State::Busy => None,
            State::Completed => {
                Some(concern("still running after its job", since(facts.job_completed), settings.completed_grace))
            }
        };
        let of_registration = (facts.registration == Registration::Absent).then(|| {
            let had_job = matches!(facts.state, State::Busy | State::Completed);
            let grace = if had_job { settings.deregistered_grace } else { Span(0) };
            concern("its registration is gone", since(facts.registration_seen), grace)
        });

        let keep = proposed.action(Action::Keep).failure(false).ask_again(timer(settings.recheck.0));
        Ok(match of_state.into_iter().chain(of_registration).min_by_key(Concern::left) {
            None => keep.reason("healthy"),
            Some(it) if it.left() > 0 => {
                let reason = format!("{}; it has {} for that", it.what, it.limit);
                keep.ask_again(timer(it.left().min(settings.recheck.0))).reason(reason)
            }
            Some(Concern { what, limit: Span(0), failure, .. }) => {
                keep.action(Action::Replace).failure(failure).reason(what)
            }
            Some(it) => {
                keep.action(Action::Replace).failure(it.failure).reason(format!("{} for {}", it.what, it.limit))
            }
        })
    }
}
