//! Judges a run from the model's state, and never from what the fleet believes.

mod guardrails;
mod promise;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use pacer_core::Time;

pub use promise::BOUND;

use crate::World;

/// A guardrail or the promise was broken.
#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub rule: &'static str,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.rule, self.detail)
    }
}

/// What a run has cost and achieved.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// When each call was made, by the name of its effect or operation.
    calls: BTreeMap<&'static str, Vec<Time>>,
    pub decisions: usize,
    pub jobs_succeeded: u32,
    pub crashes: u32,
}

impl Ledger {
    /// The calls that change something in Kubernetes, apart from the set's own status.
    pub const WRITES: [&str; 10] = [
        "Create",
        "CreateSecret",
        "CreatePod",
        "MarkPod",
        "DeletePod",
        "CleanUp",
        "Store",
        "Delete",
        "Release",
        "Warn",
    ];

    pub(crate) fn count(&mut self, call: &'static str, now: Time) {
        self.calls.entry(call).or_default().push(now);
    }

    /// When calls with these names were made, in order.
    pub fn calls(&self, names: &[&str]) -> Vec<Time> {
        let mut times: Vec<_> = names.iter().filter_map(|name| self.calls.get(name)).flatten().copied().collect();
        times.sort();
        times
    }
}

#[derive(Default)]
pub(crate) struct Referee {
    pub violation: Option<Violation>,
    pub ledger: Ledger,
    /// Runners whose resource a user took away, finalizers and all.
    pub ripped_out: BTreeSet<String>,
    /// Taken from the budget since the set's status was written.
    pub unstored_rations: usize,
    /// Rations of which a crash left no record, and when.
    forgotten_rations: Vec<(Time, usize)>,
    /// The names that the operator has asked to register, each with its runner.
    minted: BTreeMap<String, String>,
    /// The text of every warning that a registration was given up.
    abandoned: String,
    highest_maximum: u32,
    /// The second of the last step, and how many there were in it.
    steps: (Time, usize),
}

impl Referee {
    pub fn crashed(&mut self, now: Time) {
        self.ledger.crashes += 1;
        self.forgotten_rations.push((now, std::mem::take(&mut self.unstored_rations)));
    }
}

impl World {
    fn require(&mut self, holds: bool, rule: &'static str, detail: fmt::Arguments<'_>) {
        if !holds && self.referee.violation.is_none() {
            self.note(format_args!("VIOLATION {rule}: {detail}"));
            self.referee.violation = Some(Violation { rule, detail: detail.to_string() });
        }
    }
}
