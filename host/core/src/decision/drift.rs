//! `drift`: the wanted runner spec differs from that of live runners.

use super::{Context, NEUTRAL};

record! {
    Change {
        path: String,
        /// As JSON text.
        old: Option<String>,
        /// As JSON text.
        new: Option<String>,
    }
}

choice! {
    #[derive(Copy, Default, Eq)]
    UpdateStrategy {
        #[default]
        Immediate,
        Eventual,
    }
}

record! {
    Facts as "DriftFacts" {
        changes: Vec<Change>,
        update_strategy: UpdateStrategy,
        idle: u32,
        busy: u32,
        ready: u32,
        failed: u32,
    }
}

choice! {
    #[derive(Copy, Eq)]
    Response {
        Ignore,
        Replace,
    }
}

choice! {
    #[derive(Copy, Default, Eq)]
    Rollout {
        #[default]
        Roll,
        DrainFirst,
    }
}

record! {
    Verdict as "DriftVerdict" {
        responses: Vec<Response>,
        rollout: Rollout,
        batch: u32,
        reason: String,
    }
}

impl Facts {
    pub(super) fn neutral(&self, _: &Context) -> Verdict {
        Verdict { responses: vec![Response::Ignore; self.changes.len()], reason: NEUTRAL.into(), ..Verdict::default() }
    }
}
