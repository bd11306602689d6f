//! Asks `exit` about a runner that has ended, and carries the verdict out.

use super::Runner;
use super::launch::Stage;
use crate::decision::backoff::Cause;
use crate::decision::exit::{self, Action, JobState};
use crate::decision::placement::IncidentKind;
use crate::fleet::turn::Turn;
use crate::fleet::{Backoff, PodState, Presence, Stop};
use crate::{Time, guard};

/// ARC's `failures` has an entry for each. A policy that never gives up must not grow it without end.
const MOST_FAILURES: usize = 100;

/// A `wait` verdict: what was known of the job then, and until when it holds.
#[derive(Default)]
pub(super) struct Waiting(Option<(JobState, Time)>);

impl Runner {
    /// How the present attempt ended, if it has.
    fn stop(&self) -> Option<Stop> {
        if !matches!(self.launch.stage, Stage::Done) || self.may_be_running() {
            return None;
        }
        let last = self.pod.last.as_ref().filter(|pod| self.record.pod.as_ref() == Some(&pod.uid));
        Some(match last.map(|pod| &pod.state) {
            Some(PodState::Stopped(stop)) => stop.clone(),
            _ => Stop { disruption: Some("Deleted".into()), ..Stop::default() },
        })
    }

    fn job_state(&self) -> JobState {
        match self.record.job.as_ref().and_then(|job| job.outcome.clone()) {
            Some(result) => JobState::Completed(result),
            None if self.has_job() => JobState::Started,
            None => JobState::None,
        }
    }

    pub(super) fn judge_exit(&mut self, turn: &mut Turn<'_>) {
        if self.doomed() || self.record.leaving.is_some() {
            return;
        }
        let Some(stop) = self.stop() else { return };
        let now = turn.now;
        let ended = *self.record.ended.get_or_insert(stop.at.unwrap_or(now).min(now));
        if let Some(until) = self.record.held_until {
            let wanted = turn.shared.set.presence == Presence::Present && self.pod.present().is_some();
            self.retiring = !wanted || self.reached(until, now);
            if self.retiring || !self.judge_again {
                return;
            }
        }
        let job = self.job_state();
        let holds = self.exit.0.as_ref().filter(|(asked, _)| *asked == job).map(|(_, until)| *until);
        if holds.is_some_and(|until| !self.reached(until, now)) {
            return;
        }
        let verdict = turn.ask(exit::Facts {
            exit_code: stop.exit_code,
            reason: stop.reason.clone(),
            pod_reason: stop.pod_reason.clone(),
            disruption: stop.disruption.clone(),
            failed_init_container: stop.failed_init_container.clone(),
            run_time: stop.run_time,
            since_exit: now.since(ended),
            job: job.clone(),
            // What happened while no operator ran is reported only when the session is open again.
            jobs_reported: !self.registers_itself() && turn.shared.started.is_some_and(|started| started <= ended),
            failures: self.record.failures.len() as u32,
            held: turn.shared.held - u32::from(self.is_held()),
            persistent: self.persistent(),
        });
        match verdict.action {
            Action::Hold(time) if self.is_held() => {
                self.record.held_until = Some(ended + time);
                self.retiring = self.reached(ended + time, now);
            }
            _ if self.is_held() => self.retiring = true,
            Action::Wait(wait) => {
                let until = (now + wait).min(ended + guard::LONGEST_EXIT_WAIT);
                self.reached(until, now);
                self.exit = Waiting(Some((job, until)));
            }
            _ => self.obey(&verdict, &stop, ended, turn),
        }
    }

    fn obey(&mut self, verdict: &exit::Verdict, stop: &Stop, ended: Time, turn: &mut Turn<'_>) {
        let message = format!("{}: {}", describe(stop), verdict.reason);
        let failure = verdict.failure || verdict.action == Action::Outdated;
        if let Some(disruption) = &stop.disruption {
            self.remember(IncidentKind::Disruption, disruption, turn);
        } else if failure {
            self.count_failure(stop.reason.as_ref().or(stop.pod_reason.as_ref()).map_or("Error", String::as_str), turn);
        }
        if !failure && (self.has_job() || stop.exit_code == Some(0) && stop.disruption.is_none()) {
            self.proved_at(turn.now, turn);
        }
        if !verdict.deregister {
            self.removal.spent = true;
        }
        if verdict.action == Action::Retry {
            return self.retry(failure, message, turn);
        }
        if failure {
            let cause = if verdict.action == Action::Outdated { Cause::Outdated } else { Cause::Pod };
            self.fail_set(cause, format!("runner {} {message}", self.name), turn);
        }
        match verdict.action {
            Action::Hold(time) if self.pod.present().is_some() && !self.reached(ended + time, turn.now) => {
                self.record.held_until = Some(ended + time);
                turn.shared.held += 1;
                let registration = self.record.registration.take();
                self.record.removals.extend(registration.filter(|_| verdict.deregister));
            }
            _ => self.retiring = true,
        }
    }

    fn retry(&mut self, failure: bool, message: String, turn: &mut Turn<'_>) {
        let now = turn.now;
        if std::mem::take(&mut self.removal.spent) {
            self.record.registration = None;
        }
        self.renew();
        let mut backoff = Backoff::after(None, Cause::Pod, message, now);
        if !failure {
            self.record.backoff = Some(Backoff { attempt: 0, until: now + guard::FLOOR, ..backoff });
            return;
        }
        let failures = &mut self.record.failures;
        if failures.len() < MOST_FAILURES {
            failures.insert(self.record.spent_pod.clone().unwrap_or_else(|| self.record.attempt.to_string()), now);
        }
        backoff.attempt = failures.len() as u32;
        backoff.first = failures.values().copied().min().unwrap_or(now);
        self.back_off(backoff, turn);
    }

    pub(super) fn count_failure(&self, reason: &str, turn: &mut Turn<'_>) {
        if turn.shared.set.template.as_ref() == Some(&self.template) {
            turn.shared.failed = turn.shared.failed.saturating_add(1);
        }
        self.remember(IncidentKind::Failure, reason, turn);
    }

    pub(super) fn remember(&self, kind: IncidentKind, reason: &str, turn: &mut Turn<'_>) {
        turn.remember(kind, reason, self.pod.last.as_ref().map_or(&self.template.placement, |pod| &pod.placement));
    }
}

fn describe(stop: &Stop) -> String {
    let what = match (&stop.failed_init_container, stop.exit_code) {
        (Some(container), _) => format!("failed in the init container {container}"),
        (None, Some(code)) => format!("exited with code {code}"),
        (None, None) => "lost its pod".to_owned(),
    };
    let mut why = [&stop.disruption, &stop.pod_reason, &stop.reason].into_iter().flatten();
    match why.find(|why| !["Error", "Completed"].contains(&why.as_str())) {
        Some(why) => format!("{what} ({why})"),
        None => what,
    }
}
