use pacer_sdk::{Backoff, Context, Exit, Health, MINUTE, SECOND, backoff, exit, health};

use super::stock;

#[test]
fn an_exit_is_judged_by_its_code_its_job_and_any_disruption() {
    use exit::Action::*;
    let code = |code| exit::Facts::default().exit_code(code);
    let with_job = |exit_code| code(exit_code).job(exit::JobState::Started);
    // The action, whether to deregister, and whether it is a failure.
    for (facts, expected) in [
        (with_job(0), (Retire, false, false)),
        (with_job(137), (Retire, true, false)),
        (with_job(0).disruption("Deleted"), (Retire, true, false)),
        (code(0).since_exit(2 * SECOND), (Wait(3 * SECOND), false, false)),
        (code(0).since_exit(5 * SECOND), (Retire, true, true)),
        (code(1), (Retry, true, true)),
        (code(7), (Outdated, true, true)),
        (code(0).disruption("EvictionByEvictionAPI"), (Retry, true, false)),
        (exit::Facts::default().pod_reason("Evicted"), (Retry, true, false)),
        (exit::Facts::default().pod_reason("OutOfpods"), (Retry, true, true)),
        (code(0).jobs_reported(false), (Retire, true, true)),
        (code(0).jobs_reported(false).run_time(SECOND), (Retire, true, false)),
        (code(1).persistent(true), (Retire, true, true)),
        (code(1).persistent(true).run_time(MINUTE), (Retire, true, false)),
        (with_job(0).persistent(true), (Retire, true, false)),
    ] {
        let verdict = stock("{}").exit(&Context::default(), &facts, Default::default()).unwrap();
        assert_eq!((verdict.action, verdict.deregister, verdict.failure), expected, "{facts:?}");
    }
}

#[test]
fn waits_double_until_their_limit_and_only_a_runner_gives_up() {
    use backoff::{Cause, Subject};
    let waits = |subject, cause| {
        [1, 2, 3, 4, 5, 6, u32::MAX].map(|attempt| {
            let facts = backoff::Facts::default().subject(subject).cause(cause).attempt(attempt);
            match stock("{}").backoff(&Context::default(), &facts, Default::default()).unwrap().action {
                backoff::Action::Wait(wait) => wait / SECOND,
                backoff::Action::GiveUp => 0,
            }
        })
    };
    assert_eq!(waits(Subject::Runner, Cause::Pod), [5, 10, 20, 40, 80, 0, 0]);
    assert_eq!(waits(Subject::Runner, Cause::Github), [1, 2, 4, 8, 16, 0, 0]);
    assert_eq!(waits(Subject::Set, Cause::Pod), [5, 10, 20, 40, 80, 160, 300]);
    assert_eq!(waits(Subject::Set, Cause::Quota), [5, 10, 20, 30, 30, 30, 30]);
    assert_eq!(waits(Subject::Deregistration, Cause::Github), [1, 2, 4, 8, 16, 30, 30]);
}

/// Follows the verdicts' own timers to the first `replace` within a day: when it came, and whether as a failure.
fn replaced(facts: health::Facts) -> Option<(u64, bool)> {
    let mut now = 0;
    while now < pacer_sdk::DAY {
        let facts = health::Facts { in_state: now, not_ready: facts.not_ready.map(|_| now), ..facts.clone() };
        let verdict = stock("{}").health(&Context::default().now(now), &facts, Default::default()).unwrap();
        if verdict.action == health::Action::Replace {
            return Some((now, verdict.failure));
        }
        now += verdict.ask_again;
    }
    None
}

#[test]
fn a_runner_that_never_starts_fails_at_a_deadline_that_fits_the_reason() {
    for (reason, minutes) in [
        ("InvalidImageName", 1),
        ("ImagePullBackOff", 5),
        ("NotRegistered", 10),
        ("Initializing", 15),
        ("Unschedulable", 30),
    ] {
        let facts = health::Facts::default().state(health::State::Starting).waiting_reason(reason);
        assert_eq!(replaced(facts), Some((minutes * MINUTE, true)), "{reason}");
    }
}

#[test]
fn a_dead_runner_is_replaced_after_its_grace_and_a_working_one_never() {
    use health::State::*;
    let is = |state| health::Facts::default().state(state);
    let gone = |state| is(state).registration(health::Registration::Absent);
    assert_eq!(replaced(gone(Idle)), Some((0, false)));
    assert_eq!(replaced(gone(Busy).registration_seen(MINUTE)), Some((90 * SECOND, false)));
    assert_eq!(replaced(is(Completed).job_completed(0)), Some((30 * SECOND, false)));
    assert_eq!(replaced(is(Idle).not_ready(0)), Some((5 * MINUTE, false)));
    assert_eq!(replaced(is(Busy).not_ready(0)), None);
    assert_eq!(replaced(is(Idle)), None);
}
