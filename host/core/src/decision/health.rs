//! `health`: whether a runner is worth keeping.

use super::{Context, NEUTRAL, SOON};
use crate::{Span, Time};

choice! {
    #[derive(Copy, Default, Eq)]
    State {
        Starting,
        #[default]
        Idle,
        Busy,
        Completed,
    }
}

choice! {
    #[derive(Copy, Default, Eq)]
    Registration {
        #[default]
        Unknown,
        Present,
        Absent,
    }
}

record! {
    Facts as "HealthFacts" {
        state: State,
        in_state: Span,
        runner_age: Span,
        waiting_reason: Option<String>,
        not_ready: Option<Span>,
        registration: Registration,
        registration_seen: Option<Time>,
        job_completed: Option<Time>,
        persistent: bool,
    }
}

choice! {
    #[derive(Copy, Default, Eq)]
    Action as "HealthAction" {
        #[default]
        Keep,
        Replace,
    }
}

record! {
    Verdict as "HealthVerdict" {
        action: Action,
        failure: bool,
        ask_again: Span,
        reason: String,
    }
}

impl Facts {
    pub(super) fn neutral(&self, _: &Context) -> Verdict {
        Verdict { ask_again: SOON, reason: NEUTRAL.into(), ..Verdict::default() }
    }
}
