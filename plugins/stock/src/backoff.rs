//! Waits that double with each failure in a row.

use pacer_sdk::backoff::{Action, Cause, Facts, Subject, Verdict};
use pacer_sdk::{Backoff, Context, MINUTE, Result, SECOND, Span, Validate, timer};

use crate::{Stock, check_timer};

settings! {
    runner_wait: Span = Span(5 * SECOND),
    runner_retries: u32 = 5,
    registration_wait: Span = Span(SECOND),
    registration_retries: u32 = 5,
    runner_longest_wait: Span = Span(5 * MINUTE),
    set_wait: Span = Span(5 * SECOND),
    set_longest_wait: Span = Span(5 * MINUTE),
    /// A quota or GitHub recovers with no edit, and no event says so.
    set_longest_transient_wait: Span = Span(30 * SECOND),
    deregistration_wait: Span = Span(SECOND),
    deregistration_longest_wait: Span = Span(30 * SECOND),
}

impl Validate for Settings {
    fn validate(&self) -> Result<()> {
        let waits = [
            ("backoff.runnerWait", self.runner_wait),
            ("backoff.registrationWait", self.registration_wait),
            ("backoff.runnerLongestWait", self.runner_longest_wait),
            ("backoff.setWait", self.set_wait),
            ("backoff.setLongestWait", self.set_longest_wait),
            ("backoff.setLongestTransientWait", self.set_longest_transient_wait),
            ("backoff.deregistrationWait", self.deregistration_wait),
            ("backoff.deregistrationLongestWait", self.deregistration_longest_wait),
        ];
        waits.into_iter().try_for_each(|(name, wait)| check_timer(name, wait))
    }
}

impl Backoff for Stock {
    fn backoff(&self, _: &Context, facts: &Facts, proposed: Verdict) -> Result<Verdict> {
        let it = &self.backoff;
        let (first, longest, retries) = match (facts.subject, facts.cause) {
            (Subject::Runner, Cause::Github) => (it.registration_wait, it.runner_longest_wait, it.registration_retries),
            (Subject::Runner, _) => (it.runner_wait, it.runner_longest_wait, it.runner_retries),
            (Subject::Set, Cause::Quota | Cause::Github) => {
                (it.set_wait, it.set_longest_transient_wait.min(it.set_longest_wait), u32::MAX)
            }
            (Subject::Set, _) => (it.set_wait, it.set_longest_wait, u32::MAX),
            (Subject::Deregistration, _) => (it.deregistration_wait, it.deregistration_longest_wait, u32::MAX),
        };
        let attempt = facts.attempt.max(1);
        if attempt > retries {
            return Ok(proposed.action(Action::GiveUp).reason(format!("failure {attempt} in a row; giving up")));
        }
        let wait = timer(first.0.saturating_mul(1 << (attempt - 1).min(32)).min(longest.0));
        Ok(proposed.action(Action::Wait(wait)).reason(format!("failure {attempt} in a row; waiting {}", Span(wait))))
    }
}
