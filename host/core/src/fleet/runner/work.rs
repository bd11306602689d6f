//! A runner whose pod is up: its job, its registration and its `health`.

use super::Runner;
use crate::decision::backoff::Cause;
use crate::decision::busy::Job;
use crate::decision::health::{self, State};
use crate::decision::placement::IncidentKind;
use crate::fleet::turn::Turn;
use crate::fleet::{Failure, Listed, Op, Outcome, PodState, PodView, Registration, Reported, UNSCHEDULABLE};
use crate::{Span, Time};

/// After GitHub has refused to remove a runner, how long it is left alone and listings are not believed.
pub(super) const AFTER_REFUSAL: Span = Span::seconds(30);

#[derive(Default)]
pub(super) struct Work {
    /// The facts that matter to the last verdict, and until when it holds.
    health: Option<(HealthKey, Time)>,
    registration: health::Registration,
    registration_seen: Option<Time>,
    /// When GitHub last refused to remove it.
    refused: Option<Time>,
    idle_since: Option<Time>,
    unschedulable_noted: bool,
}

type HealthKey = (State, Option<String>, bool, health::Registration);

impl Work {
    pub fn forget_verdict(&mut self) {
        self.health = None;
    }

    fn see(&mut self, registration: health::Registration, now: Time) {
        if self.registration != registration {
            (self.registration, self.registration_seen) = (registration, Some(now));
        }
    }
}

impl Runner {
    /// Whether a message is about this runner's present registration.
    pub fn is(&self, reported: &Reported) -> bool {
        match (self.registration().and_then(|it| it.id), reported.id) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => reported.name == self.registration_by_name().name,
        }
    }

    pub fn job_reported(&mut self, job: Job, now: Time) {
        let completed = job.outcome.is_some();
        let known = self.record.job.get_or_insert_with(|| {
            let started = if job.started == Time::default() { now } else { job.started.min(now) };
            Job { started, ..job.clone() }
        });
        if completed {
            known.outcome = job.outcome;
            self.record.job_completed.get_or_insert(now);
        } else if self.record.job_completed.is_none() && !self.removal.released {
            self.record.leaving = None;
        }
        self.record.busy_since = None;
        self.touch();
    }

    /// GitHub has refused to remove it, so it has a job.
    pub(super) fn found_busy(&mut self, now: Time) {
        self.work.refused = Some(now);
        if self.record.job.is_none() {
            self.record.busy_since.get_or_insert(now);
        }
    }

    pub(super) fn has_job(&self) -> bool {
        self.record.job.is_some() || self.record.busy_since.is_some()
    }

    /// Whether GitHub is known to have had its present registration.
    pub(super) fn was_registered(&self) -> bool {
        self.registration().is_some_and(|it| it.id.is_some() || !self.registers_itself() || self.has_job())
    }

    pub fn should_be_listed(&self, taken: Time) -> bool {
        let running = |pod: &PodView| matches!(pod.state, PodState::Running { since } if since < taken);
        self.current_pod().is_some_and(running)
            && self.was_registered()
            && self.work.registration != health::Registration::Absent
            && self.record.job_completed.is_none()
            && !self.doomed()
    }

    pub fn listed(&mut self, listed: &Listed, taken: Time, now: Time) {
        let before = (self.work.registration, self.record.busy_since, self.registration().map(|it| it.id));
        let has_pod = self.record.pod.is_some();
        let Some(registration) = self.record.registration.as_mut().filter(|_| has_pod) else { return };
        registration.id = Some(listed.id);
        self.work.see(health::Registration::Present, now);
        let believed = self.work.refused.is_none_or(|refused| taken >= refused + AFTER_REFUSAL);
        match listed.busy {
            Some(true) if !self.has_job() => self.record.busy_since = Some(now),
            Some(false) if believed && self.record.busy_since.is_some() && self.may_be_running() => {
                (self.record.busy_since, self.work.idle_since) = (None, Some(now));
            }
            _ => {}
        }
        if before != (self.work.registration, self.record.busy_since, Some(Some(listed.id))) {
            self.touch();
        }
    }

    pub fn look_up(&mut self, turn: &mut Turn<'_>) {
        if let Some(registration) = self.registration().cloned() {
            self.looked_up = turn.now;
            self.start(Op::LookUp(registration), turn);
        }
    }

    pub(super) fn looked_up(&mut self, asked: &Registration, result: Result<Outcome, Failure>, now: Time) {
        match result {
            _ if self.registration() != Some(asked) => {}
            Ok(Outcome::Found(listed)) => self.listed(&listed, self.looked_up, now),
            Err(Failure::Absent) => self.work.see(health::Registration::Absent, now),
            _ => {}
        }
    }

    /// Its state and since when, if its pod is up or on the way up.
    pub(super) fn state(&self) -> Option<(State, Time)> {
        let pod = self.current_pod().filter(|pod| !pod.stopped())?;
        let record = &self.record;
        Some(
            match (record.job_completed, record.job.as_ref().map(|job| job.started).or(record.busy_since), &pod.state) {
                (Some(completed), ..) => (State::Completed, completed),
                (_, Some(started), _) => (State::Busy, started),
                (.., PodState::Running { since }) if self.was_registered() => {
                    (State::Idle, self.work.idle_since.unwrap_or(*since))
                }
                // Each stage has a deadline of its own, so a long wait for a node does not use up that of the image.
                (.., PodState::Running { since }) => (State::Starting, *since),
                _ => (State::Starting, pod.scheduled.unwrap_or(pod.created)),
            },
        )
    }

    pub(super) fn waiting_reason(&self) -> Option<&str> {
        match (&self.current_pod()?.state, self.state()?.0) {
            (PodState::Waiting { reason, .. }, State::Starting) => reason.as_deref(),
            (_, State::Starting) => Some("NotRegistered"),
            _ => None,
        }
    }

    pub(super) fn judge_work(&mut self, turn: &mut Turn<'_>) {
        let Some((state, since)) = self.state() else { return };
        self.prove(state, since, turn);
        let (now, reason) = (turn.now, self.waiting_reason().map(str::to_owned));
        if reason.as_deref() == Some(UNSCHEDULABLE)
            && !self.work.unschedulable_noted
            && self.reached(since + turn.shared.config.unschedulable_after, now)
        {
            self.work.unschedulable_noted = true;
            self.remember(IncidentKind::Unschedulable, UNSCHEDULABLE, turn);
        }
        let left_alone = self.work.refused.is_some_and(|at| !self.reached(at + AFTER_REFUSAL, now));
        if left_alone || self.doomed() || self.record.leaving.is_some() {
            return;
        }
        let not_ready = self.current_pod().and_then(|pod| pod.not_ready_since).filter(|_| self.has_started());
        let key = (state, reason, not_ready.is_some(), self.work.registration);
        let holds = self.work.health.as_ref().filter(|(asked, _)| *asked == key).map(|(_, until)| *until);
        if holds.is_some_and(|until| !self.reached(until, now)) {
            return;
        }
        let verdict = turn.ask(health::Facts {
            state,
            in_state: now.since(since),
            runner_age: now.since(self.created),
            waiting_reason: key.1.clone(),
            not_ready: not_ready.map(|since| now.since(since)),
            registration: self.work.registration,
            registration_seen: self.work.registration_seen,
            job_completed: self.record.job_completed,
            persistent: self.persistent(),
        });
        self.reached(now + verdict.ask_again, now);
        self.work.health = Some((key, now + verdict.ask_again));
        if verdict.action == health::Action::Replace {
            self.replace(&verdict, turn);
        }
    }

    fn replace(&mut self, verdict: &health::Verdict, turn: &mut Turn<'_>) {
        self.work.health = None;
        if verdict.failure {
            let detail = self.trouble.as_ref().map(|it| format!(" ({})", it.message)).unwrap_or_default();
            self.count_failure(self.waiting_reason().unwrap_or("Unhealthy"), turn);
            self.fail_set(Cause::Pod, format!("runner {} was replaced: {}{detail}", self.name, verdict.reason), turn);
        }
        self.record.leaving = Some(verdict.reason.clone());
    }

    /// A runner has proved itself when it has taken a job or stayed up.
    fn prove(&mut self, state: State, since: Time, turn: &mut Turn<'_>) {
        let at = match state {
            State::Starting => return,
            State::Idle if !self.registers_itself() => since + turn.shared.config.settle,
            State::Idle => self.work.registration_seen.unwrap_or(since),
            State::Busy | State::Completed => since,
        };
        if self.reached(at, turn.now) {
            // Kubernetes and GitHub give whole seconds, and a proof in the second of a failure has to count.
            self.proved_at(if self.judge_again { at } else { turn.now }, turn);
        }
    }

    pub(super) fn proved_at(&mut self, at: Time, turn: &mut Turn<'_>) {
        if !std::mem::replace(&mut self.proved, true) && !self.is_outdated(turn) {
            turn.runner_proved(at, &self.template);
        }
    }
}
