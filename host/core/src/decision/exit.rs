//! `exit`: a runner's container or pod has ended or vanished.

use super::{Context, NEUTRAL, SOON};
use crate::Span;

choice! {
    #[derive(Default)]
    JobState {
        #[default]
        None,
        Started,
        Completed(String),
    }
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "ExitFacts")]
pub struct Facts {
    pub exit_code: Option<i32>,
    pub reason: Option<String>,
    pub pod_reason: Option<String>,
    pub disruption: Option<String>,
    pub failed_init_container: Option<String>,
    pub run_time: Span,
    pub since_exit: Span,
    pub job: JobState,
    pub jobs_reported: bool,
    pub failures: u32,
    pub held: u32,
    pub persistent: bool,
}

impl Default for Facts {
    /// A scale set's runner, of which nothing else is known.
    fn default() -> Self {
        Self {
            exit_code: None,
            reason: None,
            pod_reason: None,
            disruption: None,
            failed_init_container: None,
            run_time: Span::ZERO,
            since_exit: Span::ZERO,
            job: JobState::None,
            jobs_reported: true,
            failures: 0,
            held: 0,
            persistent: false,
        }
    }
}

choice! {
    #[derive(Copy, Default)]
    Action as "ExitAction" {
        #[default]
        Retire,
        Retry,
        Hold(Span),
        Outdated,
        Wait(Span),
    }
}

record! {
    Verdict as "ExitVerdict" {
        action: Action,
        deregister: bool,
        failure: bool,
        reason: String,
    }
}

impl Facts {
    pub(super) fn neutral(&self, _: &Context) -> Verdict {
        Verdict { action: Action::Wait(SOON), deregister: false, failure: false, reason: NEUTRAL.into() }
    }
}
