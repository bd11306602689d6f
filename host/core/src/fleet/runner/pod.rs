//! Keeps track of a runner's pod, from watch events that may be late and from replies that may be later.

use super::Runner;
use super::launch::Stage;
use crate::fleet::turn::Turn;
use crate::fleet::{Failure, Op, Outcome, PodState, PodView};
use crate::{Span, Time};

/// How long a pod that the watch has not confirmed goes unread.
const UNWATCHED: Span = Span::seconds(30);

#[derive(Default)]
pub(super) struct Tracker {
    /// The newest view. It is kept after the pod has gone, for the facts of the exit.
    pub last: Option<PodView>,
    gone: bool,
    /// The version that the watch has shown, if it can be trusted to show the next.
    watched: Option<u64>,
    /// When to read it from the API server, unless the watch shows it first.
    read_at: Option<Time>,
    /// Whether the API server has taken our request to delete it.
    pub deleted: bool,
}

impl Tracker {
    pub fn present(&self) -> Option<&PodView> {
        self.last.as_ref().filter(|_| !self.gone)
    }

    /// False if `pod` is older than what is known.
    fn update(&mut self, pod: PodView) -> bool {
        match &self.last {
            Some(last) if last.uid == pod.uid && self.gone => return false,
            Some(last) if last.version > pod.version => return false,
            Some(last) if last.uid == pod.uid => {}
            _ => *self = Self::default(),
        }
        self.last = Some(pod);
        true
    }

    pub fn read_soon(&mut self, now: Time) {
        self.read_at = Some(now + UNWATCHED);
    }

    pub fn read_now(&mut self, now: Time) {
        self.read_at = Some(now);
    }
}

impl Runner {
    /// The pod of the present attempt, unless it is gone.
    pub(super) fn current_pod(&self) -> Option<&PodView> {
        self.pod.present().filter(|pod| self.record.spent_pod.as_ref() != Some(&pod.uid))
    }

    /// Whether its `runner` container has started and is not known to have stopped.
    pub fn has_started(&self) -> bool {
        self.current_pod().is_some_and(|pod| matches!(pod.state, PodState::Running { .. }))
    }

    /// Whether its `runner` container may be running, now or later, without a further step of ours.
    pub(super) fn may_be_running(&self) -> bool {
        self.current_pod().is_some_and(|pod| !pod.stopped()) || matches!(self.launch.stage, Stage::Unsure(_))
    }

    /// Whether its pod has outstayed its grace period, as on a node that is down.
    pub(super) fn pod_is_lost(&mut self, turn: &Turn<'_>) -> bool {
        let deadline = self.pod.present().and_then(|pod| pod.deletion);
        deadline.is_some_and(|deadline| self.reached(deadline + turn.shared.config.lost_after, turn.now))
    }

    pub fn watched_pod(&mut self, pod: PodView) {
        let version = pod.version;
        if self.pod.update(pod) {
            (self.pod.watched, self.pod.read_at) = (Some(version), None);
            self.touch();
        }
    }

    pub fn watched_pod_go(&mut self, pod: PodView, turn: &mut Turn<'_>) {
        // A pod also leaves the watch when someone takes its label off, and then it runs on.
        let certain = pod.stopped() || pod.deletion.is_some();
        let uid = pod.uid.clone();
        self.pod.update(pod);
        if self.pod.present().is_some_and(|pod| pod.uid == uid) {
            self.pod.watched = None;
            if certain {
                self.pod_went(turn)
            } else {
                self.pod.read_now(turn.now)
            }
            self.touch();
        }
    }

    /// From a reply.
    pub(super) fn learn_pod(&mut self, pod: PodView, now: Time) {
        let known = self.pod.last.as_ref().is_some_and(|last| last.uid == pod.uid && last.version >= pod.version);
        if !known && self.pod.update(pod) {
            self.pod.read_soon(now);
        }
    }

    pub(super) fn pod_went(&mut self, turn: &mut Turn<'_>) {
        if self.pod.present().is_some() {
            turn.pod_freed();
        }
        (self.pod.gone, self.pod.read_at) = (true, None);
    }

    pub fn doubt_pod(&mut self, now: Time) {
        if self.pod.present().is_some() {
            self.pod.watched = None;
            self.pod.read_soon(now);
            self.touch();
        }
    }

    pub fn check_doubted_pod(&mut self, now: Time) {
        if self.pod.read_at.is_some() {
            self.pod.read_now(now);
            self.touch();
        }
    }

    /// Takes what the pod shows into the record.
    pub(super) fn note_pod(&mut self, turn: &mut Turn<'_>) {
        let current = self.pod.last.as_ref().filter(|pod| self.record.spent_pod.as_ref() != Some(&pod.uid));
        if let Some((uid, id)) = current.map(|pod| (pod.uid.clone(), pod.runner_id)) {
            self.launch.stage = Stage::Done;
            if self.record.pod.replace(uid).is_none() && self.registers_itself() {
                // Its creation may have landed after GitHub was asked, and then it has yet to register.
                self.removal.released = false;
            }
            self.record.backoff = None;
            if !self.is_held() && !self.removal.spent {
                let by_name = self.registration_by_name();
                let registration = self.record.registration.get_or_insert(by_name);
                // The pod knows best: a write that landed late can have set the record back to an earlier attempt.
                registration.id = id.or(registration.id);
            }
        }
        // Its job is not assumed dead: the pod stays until GitHub lets go of the runner.
        if self.pod_is_lost(turn) && !self.doomed() {
            turn.warn("PodLost", format!("the pod of runner {} does not stop, and no longer counts", self.name));
            self.retiring = true;
        }
    }

    pub(super) fn read_pod(&mut self, turn: &Turn<'_>) -> Option<Op> {
        let due = self.pod.read_at.is_some_and(|at| self.reached(at, turn.now));
        (due || matches!(self.launch.stage, Stage::Unsure(_))).then_some(Op::ReadPod)
    }

    pub(super) fn pod_read(&mut self, result: Result<Outcome, Failure>, turn: &mut Turn<'_>) -> Result<(), Failure> {
        let known = self.pod.present().is_some();
        // The name is free between two attempts, and anyone may have taken it.
        let is_ours = |pod: &PodView| {
            self.uid.as_ref() == Some(&pod.owner_uid) && (known || self.record.spent_pod.as_ref() != Some(&pod.uid))
        };
        match result {
            Ok(Outcome::Pod(pod)) if is_ours(&pod) => {
                let version = pod.version;
                self.pod.update(*pod);
                let shown = self.pod.watched.is_some_and(|watched| watched >= version);
                self.pod.read_at = (!shown).then_some(turn.now + UNWATCHED);
                if self.current_pod().is_some() {
                    return Ok(());
                }
            }
            Ok(_) | Err(Failure::Absent) => {
                // A pod that the watch has shown since the read began is newer than this answer.
                if !known || self.pod.read_at.is_some() {
                    self.pod_went(turn);
                }
            }
            // Without the right to read pods, a runner that is being deleted would never finish.
            Err(Failure::Refused { .. }) if !known && (self.deleting || self.record.leaving.is_some()) => {}
            Err(Failure::Refused { .. }) if known => self.pod.read_soon(turn.now),
            Err(failure) => return Err(failure),
        }
        if let Stage::Unsure(error) = &mut self.launch.stage {
            let error = error.take();
            self.launch.stage = Stage::Done;
            let by_name = self.registration_by_name();
            if !self.is_held() {
                self.record.registration.get_or_insert(by_name);
            }
            let seen = self.record.pod.is_some() || self.record.job.is_some() || self.current_pod().is_some();
            if !seen {
                self.never_seen(error, turn);
            }
        }
        Ok(())
    }
}
