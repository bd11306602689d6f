//! Asks `drift` about each older template, and marks the runners that are to be replaced.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::runner::Class;
use super::turn::Turn;
use super::{Runners, Template};
use crate::decision::drift::{self, Response};
use crate::diff;

#[derive(Default)]
pub(super) struct Rollout {
    /// The digest of the template that `older` was compared with.
    wanted: String,
    older: BTreeMap<String, Older>,
    /// How many idle runners may be replaced at a time.
    pub batch: u32,
    pub drain_first: bool,
    pub reason: String,
}

struct Older {
    facts: drift::Facts,
    verdict: Option<drift::Verdict>,
}

impl Older {
    fn to_replace(&self) -> Option<&drift::Verdict> {
        self.verdict.as_ref().filter(|verdict| verdict.responses.contains(&Response::Replace))
    }
}

impl Rollout {
    pub fn forget(&mut self) {
        self.older.values_mut().for_each(|older| older.verdict = None);
    }

    pub fn judge(&mut self, runners: &mut Runners, turn: &mut Turn<'_>) {
        let Some(wanted) = turn.shared.set.template.clone() else {
            self.batch = 0;
            return;
        };
        if self.wanted != wanted.digest {
            self.wanted.clone_from(&wanted.digest);
            self.older.clear();
        }
        if runners.all_have(&wanted) && runners.tally().stale == 0 {
            *self = Self { wanted: std::mem::take(&mut self.wanted), ..Self::default() };
            return;
        }
        let mut counts: BTreeMap<&str, (&Arc<Template>, u32, u32)> = BTreeMap::new();
        for runner in runners.values().filter(|it| it.template != wanted && it.class.is_supply()) {
            let (_, idle, busy) = counts.entry(&runner.template.digest).or_insert((&runner.template, 0, 0));
            *(if runner.class == Class::Busy { busy } else { idle }) += 1;
        }
        self.older.retain(|digest, _| counts.contains_key(digest.as_str()));
        for (digest, (template, idle, busy)) in counts {
            let older = self.older.entry(digest.to_owned()).or_insert_with(|| {
                let changes = diff::changes(&template.spec, &wanted.spec);
                let update_strategy = turn.shared.config.update_strategy;
                Older { facts: drift::Facts { changes, update_strategy, ..drift::Facts::default() }, verdict: None }
            });
            let facts = &mut older.facts;
            let now = (idle, busy, turn.shared.proved, turn.shared.failed);
            if older.verdict.is_none() || now != (facts.idle, facts.busy, facts.ready, facts.failed) {
                (facts.idle, facts.busy, facts.ready, facts.failed) = now;
                older.verdict = Some(turn.ask(facts.clone()));
            }
        }
        for runner in runners.values_mut().filter(|it| it.class.is_supply()) {
            runner.stale = self.older.get(&runner.template.digest).and_then(Older::to_replace).is_some();
        }
        let verdicts = || self.older.values().filter_map(Older::to_replace);
        self.batch = verdicts().map(|verdict| verdict.batch).min().unwrap_or(0);
        self.drain_first = verdicts().any(|it| it.rollout == drift::Rollout::DrainFirst && it.batch > 0);
        self.reason = verdicts().next().map(|verdict| verdict.reason.clone()).unwrap_or_default();
    }
}
