//! From admission to a pod: resource, registration, Secret, pod.
//!
//! Guarantees: the resource, which names the registration, is stored before GitHub is asked for it. A registration
//! is offered to a second pod only if the API server certainly refused the first.

use super::{Admission, Runner};
use crate::decision::backoff::{Cause, Subject};
use crate::decision::placement;
use crate::fleet::turn::Turn;
use crate::fleet::{Backoff, Credential, Failure, NewPod, Op, Outcome, Registration, RunnerRecord, marks};
use crate::{Time, budget, names};

pub(super) struct Launch {
    pub stage: Stage,
    admitted: bool,
    /// When it last took a registration from the budget.
    rationed: Time,
    /// Whether a Secret, or something that a container hook made, may exist.
    pub litter: bool,
    /// Registrations that failed in a row.
    refusals: Option<Backoff>,
}

pub(super) enum Stage {
    /// The present attempt's name has been given to no pod.
    Unused,
    Registered(Credential),
    SecretMade,
    /// A pod may or may not have been made. With the error, if there was one.
    Unsure(Option<String>),
    /// The pod has been seen, or none will be made.
    Done,
}

impl Launch {
    pub fn admitted(now: Time) -> Self {
        Self { stage: Stage::Unused, admitted: true, rationed: now, litter: false, refusals: None }
    }

    pub fn adopted(record: &RunnerRecord) -> Self {
        let stage = if record.backoff.is_some() { Stage::Unused } else { Stage::Unsure(None) };
        Self { stage, admitted: false, rationed: Time::default(), litter: true, refusals: None }
    }

    /// Whether a pod is on its way.
    pub fn under_way(&self) -> bool {
        match self.stage {
            Stage::Unused | Stage::Registered(_) | Stage::SecretMade => self.admitted,
            Stage::Unsure(_) => true,
            Stage::Done => false,
        }
    }
}

impl Runner {
    pub fn admit(&mut self, now: Time) {
        (self.launch.admitted, self.launch.rationed) = (true, now);
        self.record.backoff = None;
        self.queued = None;
        self.touch();
    }

    /// Whether it has yet to show that its set works again.
    pub fn is_probing(&self) -> bool {
        self.class.is_supply() && !self.proved && self.queued != Some(Admission::Resume)
            || self.class == super::Class::Undecided
    }

    pub(super) fn awaited_admission(&mut self, turn: &Turn<'_>) -> Option<Admission> {
        if self.launch.admitted || self.doomed() || self.record.leaving.is_some() || self.pod.present().is_some() {
            return None;
        }
        match (&self.launch.stage, &self.record.backoff) {
            (Stage::Unused, Some(backoff)) => self.reached(backoff.until, turn.now).then_some(Admission::Retry),
            (Stage::Registered(_) | Stage::SecretMade, _) => Some(Admission::Resume),
            _ => None,
        }
    }

    /// Asks again about a wait that other policies chose.
    pub(super) fn wait_out_backoff(&mut self, turn: &mut Turn<'_>) {
        let waiting = self.record.backoff.as_ref().filter(|backoff| backoff.attempt > 0 && backoff.until > turn.now);
        if let Some(backoff) = waiting.filter(|_| self.judge_again && !self.doomed()) {
            self.back_off(backoff.clone(), turn);
        }
    }

    /// Waits as long as the policies say before the next attempt, or gives up.
    pub(super) fn back_off(&mut self, mut backoff: Backoff, turn: &mut Turn<'_>) {
        if turn.back_off(Subject::Runner, &mut backoff) {
            self.record.backoff = Some(backoff);
        } else {
            let message = format!("runner {} gave up after {} tries: {}", self.name, backoff.attempt, backoff.message);
            self.fail_set(backoff.cause, message, turn);
            self.retiring = true;
        }
    }

    /// Starts a new attempt, under a new name. The old registration is left to be removed.
    pub(super) fn renew(&mut self) {
        let old = std::mem::take(&mut self.record);
        self.record = RunnerRecord {
            attempt: old.attempt.saturating_add(1),
            spent_pod: old.pod.or(old.spent_pod),
            failures: old.failures,
            removals: old.removals.into_iter().chain(old.registration).collect(),
            ..RunnerRecord::default()
        };
        self.launch.stage = Stage::Unused;
        self.launch.admitted = false;
        self.proved = false;
        self.work = super::work::Work::default();
        self.busy = super::busy::Labeller::default();
        self.exit = super::exit::Waiting::default();
    }

    pub(super) fn registration_by_name(&self) -> Registration {
        Registration { id: None, name: names::registration(&self.name, self.record.attempt) }
    }

    pub(super) fn launch(&mut self, turn: &mut Turn<'_>) -> Option<Op> {
        if !self.launch.admitted || self.doomed() || self.record.leaving.is_some() || self.pod.present().is_some() {
            return None;
        }
        let by_name = self.registration_by_name();
        match &self.launch.stage {
            Stage::Unused => {
                if turn.now.since(self.launch.rationed) > budget::GOOD_FOR
                    && let Err(until) = turn.take_registration()
                {
                    self.reached(until, turn.now);
                    return None;
                }
                Some(Op::Register(self.record.registration.insert(by_name).name.clone()))
            }
            Stage::Registered(credential) => {
                self.launch.litter = true;
                Some(Op::CreateSecret(self.record.registration.clone()?, credential.clone()))
            }
            Stage::SecretMade => {
                let history = turn.shared.record.history.clone();
                let placement = turn.ask(placement::Facts { template: self.template.placement.clone(), history });
                let template = self.template.clone();
                let marks = marks::changes(self.judge_busy(turn), &template, &template.labels, &template.annotations);
                let registration = self.record.registration.clone()?;
                Some(Op::CreatePod(Box::new(NewPod { registration, placement: placement.placement, marks })))
            }
            Stage::Unsure(_) | Stage::Done => None,
        }
    }

    pub(super) fn launched(
        &mut self,
        op: Op,
        result: Result<Outcome, Failure>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Failure> {
        match (op, result) {
            (_, Ok(Outcome::Created { uid })) => self.uid = Some(uid),
            (Op::Register(name), Ok(Outcome::Registered { id, credential })) => {
                self.record.registration = Some(Registration { id, name });
                self.launch.stage = Stage::Registered(credential);
                self.launch.refusals = None;
            }
            (_, Ok(Outcome::Pod(pod))) => {
                self.learn_pod(*pod, turn.now);
                turn.pod_accepted();
            }
            (Op::CreateSecret(..), Ok(_)) => self.launch.stage = Stage::SecretMade,
            (Op::Register(_), Err(failure)) => self.registration_failed(&failure, turn),
            (Op::Create, Err(Failure::Refused { cause, message })) => {
                turn.set_failed(&self.name, cause, message);
                self.gone = self.uid.is_none();
            }
            (_, Err(Failure::Refused { cause, message })) => {
                self.fail_set(cause, message, turn);
                // A quota makes room by itself, so the registration is kept for the pod that it will admit.
                self.retiring |= cause != Cause::Quota;
                self.launch.admitted = false;
            }
            (Op::CreatePod(_), Err(failure)) => self.launch.stage = Stage::Unsure(Some(failure.message().to_owned())),
            (_, Err(failure)) => return Err(failure),
            (op, Ok(outcome)) => return Err(Failure::Unsure { message: format!("{op:?} gave {outcome:?}") }),
        }
        Ok(())
    }

    fn registration_failed(&mut self, failure: &Failure, turn: &mut Turn<'_>) {
        if *failure == Failure::Conflict {
            // An earlier try took effect, and its reply with the config was lost.
            self.renew();
        }
        let message = format!("GitHub did not register the runner: {}", failure.message());
        let backoff = Backoff::after(self.launch.refusals.as_ref(), Cause::Github, message, turn.now);
        self.launch.refusals = Some(backoff.clone());
        self.launch.admitted = false;
        self.back_off(backoff, turn);
    }

    /// The API server has no pod although one may have been made, so its registration may have been used.
    pub(super) fn never_seen(&mut self, error: Option<String>, turn: &mut Turn<'_>) {
        if let Some(message) = error {
            self.fail_set(Cause::Admission, message, turn);
        }
        self.retiring = true;
    }

    /// A failure on a template that is being replaced says nothing about the set.
    pub(super) fn fail_set(&self, cause: Cause, message: String, turn: &mut Turn<'_>) {
        if !self.is_outdated(turn) {
            turn.set_failed(&self.name, cause, message);
        }
    }

    pub(super) fn is_outdated(&self, turn: &Turn<'_>) -> bool {
        self.stale && turn.shared.set.template.as_ref() != Some(&self.template)
    }
}
