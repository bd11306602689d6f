//! `placement`: where a pod may run, and what it asks for.

use super::{Context, NEUTRAL};
use crate::{Pairs, Time};

record! {
    Toleration {
        key: String,
        operator: String,
        value: String,
        effect: String,
        seconds: Option<i64>,
    }
}

record! {
    PodPlacement {
        node_selector: Pairs,
        tolerations: Vec<Toleration>,
        priority_class: Option<String>,
        requests: Pairs,
        limits: Pairs,
    }
}

choice! {
    #[derive(Copy, Default, Eq)]
    IncidentKind {
        #[default]
        Failure,
        Disruption,
        Unschedulable,
    }
}

record! {
    Incident {
        kind: IncidentKind,
        at: Time,
        reason: String,
        placement: PodPlacement,
    }
}

record! {
    Facts as "PlacementFacts" {
        template: PodPlacement,
        history: Vec<Incident>,
    }
}

record! {
    Verdict as "PlacementVerdict" {
        placement: PodPlacement,
        reason: String,
    }
}

impl Facts {
    pub(super) fn neutral(&self, _: &Context) -> Verdict {
        Verdict { placement: self.template.clone(), reason: NEUTRAL.into() }
    }
}
