//! One question on its way along a chain.

use std::time::Instant;

use pacer_core::decision::{Context, Facts, Verdict};
use pacer_core::guard::{self, Case, Limits, Origin};

use super::{Chain, ChainState, Mode, Role, Ruling, Step};
use crate::module::Call;
use crate::sandbox::Outcome;

pub(super) struct Round<'a> {
    chain: &'a Chain,
    state: &'a mut ChainState,
    context: &'a Context,
    facts: &'a Facts,
    limits: &'a Limits,
    /// Each with the index of its member.
    steps: Vec<(usize, Step)>,
}

/// The verdict so far.
#[derive(Clone)]
struct Standing {
    verdict: Verdict,
    /// False while it is the neutral proposal, whose timer is no module's wish.
    answered: bool,
}

impl Standing {
    fn adopt(&mut self, verdict: &Verdict) {
        let earlier = self.verdict.ask_again_mut().copied().filter(|_| self.answered);
        *self = Self { verdict: verdict.clone(), answered: true };
        if let (Some(timer), Some(earlier)) = (self.verdict.ask_again_mut(), earlier) {
            *timer = earlier.min(*timer);
        }
        if let Verdict::Scale(scale) = &mut self.verdict {
            scale.memo.clear();
        }
    }
}

impl<'a> Round<'a> {
    pub fn new(
        chain: &'a Chain,
        state: &'a mut ChainState,
        context: &'a Context,
        facts: &'a Facts,
        limits: &'a Limits,
    ) -> Self {
        Self { chain, state, context, facts, limits, steps: Vec::with_capacity(chain.members.len()) }
    }

    pub fn play(mut self) -> Ruling {
        let chain = self.chain;
        let neutral = self.facts.neutral(self.context);
        let mut standing = Standing { verdict: neutral.clone(), answered: false };
        // What stood before the first verdict of the namespace, and the step that gave that verdict.
        let mut before_namespace = None;
        for (index, member) in chain.members.iter().enumerate() {
            if !chain.modules[index].decisions().contains(&self.facts.decision()) {
                continue;
            }
            if member.mode == Mode::Shadow {
                let mut step =
                    self.ask(index, if member.role == Role::StockShadow { &neutral } else { &standing.verdict });
                step.disagreed = step.verdict.as_ref().map(|verdict| !verdict.agrees_with(&standing.verdict));
                self.steps.push((index, step));
                continue;
            }
            if member.origin == Origin::Namespace && before_namespace.is_none() {
                before_namespace = Some((standing.clone(), self.steps.len()));
            }
            let failed = !self.obey(index, &mut standing);
            if let Some((earlier, first)) = before_namespace.take_if(|_| failed && member.origin == Origin::Cluster) {
                self.drop_namespace(earlier, first, &mut standing);
            }
        }
        for (index, step) in &self.steps {
            if let (Some(Verdict::Scale(verdict)), false) = (&step.verdict, step.dropped) {
                self.state.records[*index].memo.clone_from(&verdict.memo);
            }
        }
        Ruling { steps: self.steps.into_iter().map(|(_, step)| step).collect(), verdict: standing.verdict }
    }

    /// False if the module gave no verdict.
    fn obey(&mut self, index: usize, standing: &mut Standing) -> bool {
        let step = self.ask(index, &standing.verdict);
        let answered = step.verdict.as_ref().map(|verdict| standing.adopt(verdict)).is_some();
        self.steps.push((index, step));
        answered
    }

    /// Goes back to `earlier`. The cluster's verdicts since then carry the namespace's in them, so those modules
    /// answer again.
    fn drop_namespace(&mut self, earlier: Standing, first: usize, standing: &mut Standing) {
        let obeyed = |step: &Step| step.mode == Mode::Enforce && step.verdict.is_some();
        if !self.steps[first..].iter().any(|(_, step)| obeyed(step) && step.origin == Origin::Namespace) {
            return;
        }
        let mut again = Vec::new();
        for (index, step) in self.steps[first..].iter_mut().filter(|(_, step)| obeyed(step)) {
            step.dropped = true;
            again.extend((step.origin == Origin::Cluster).then_some(*index));
        }
        *standing = earlier;
        for index in again {
            self.obey(index, standing);
        }
    }

    fn ask(&mut self, index: usize, proposed: &Verdict) -> Step {
        let Self { context, facts, limits, .. } = *self;
        let (member, record) = (&self.chain.members[index], &mut self.state.records[index]);
        let decision = facts.decision();
        let memo = if matches!(facts, Facts::Scale(_)) { record.memo.clone() } else { String::new() };
        let started = Instant::now();
        let Outcome { result, output } = match record.rest(decision, context.now) {
            Some(rest) => Outcome { result: Err(rest), output: String::new() },
            None => {
                let call = Call { context, facts, proposed, settings: &member.settings, memo: &memo };
                let outcome = self.chain.modules[index].decide(&call);
                if member.role != Role::Stock {
                    record.count(decision, context.now, outcome.result.as_ref().err());
                }
                outcome
            }
        };
        let micros = started.elapsed().as_micros().try_into().unwrap_or(u64::MAX);
        if !output.is_empty() {
            tracing::debug!(policy = &*member.name, %decision, ?output, "a policy printed");
        }
        let (mut verdict, failure) = match result {
            Ok(verdict) => (Some(verdict), None),
            Err(failure) => (None, Some(failure)),
        };
        // Whoever set its settings, the stock module's verdict is the cluster's.
        let origin = if member.role == Role::Policy { member.origin } else { Origin::Cluster };
        let case = Case { context, facts, proposed, origin, limits };
        let clamps = verdict.as_mut().map(|verdict| guard::apply(&case, verdict)).unwrap_or_default();
        Step {
            policy: member.name.clone(),
            digest: member.digest.clone(),
            origin: member.origin,
            mode: member.mode,
            memo,
            verdict,
            failure,
            clamps,
            micros,
            disagreed: None,
            dropped: false,
            output,
        }
    }
}
