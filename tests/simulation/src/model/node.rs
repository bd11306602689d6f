//! The kubelets, and the runner process in each pod.

use std::sync::Arc;

use pacer_core::Time;
use pacer_core::fleet::{Enrolment, PodState, Registration, Stop, Template, UNSCHEDULABLE};

use super::Flaw;
use crate::World;
use crate::world::Happening;

pub struct Process {
    /// Of its pod.
    pub name: String,
    pub template: Arc<Template>,
    /// What its pod was made for and, once it has started, what it found in the Secret.
    pub registration: Registration,
    pub life: Life,
    pub started: bool,
    /// Its node does not reach the API server.
    pub cut_off: bool,
    /// The operator has had its pod deleted.
    pub condemned: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Life {
    Pending,
    Alive(Time),
    Ended(Stop),
    /// With its node, for good.
    Lost,
}

impl Process {
    pub fn new(name: &str, template: &Arc<Template>, registration: &Registration) -> Self {
        Self {
            name: name.into(),
            template: template.clone(),
            registration: registration.clone(),
            life: Life::Pending,
            started: false,
            cut_off: false,
            condemned: false,
        }
    }

    pub fn may_run(&self) -> bool {
        matches!(self.life, Life::Pending | Life::Alive(_))
    }
}

impl World {
    pub(crate) fn flaw(&self, template: &Template) -> Option<Flaw> {
        self.set.flaw(template).or(self.weather.flaw)
    }

    /// Brings a pod and its process in line with each other.
    pub(crate) fn kubelet(&mut self, uid: &str) {
        let Some(process) = self.processes.get(uid).filter(|process| !process.cut_off) else { return };
        let (name, life) = (process.name.clone(), process.life.clone());
        let pod = self.cluster.pods.get(&name).map(|pod| &pod.view).filter(|pod| pod.uid == uid);
        let (exists, unwanted) = (pod.is_some(), pod.is_none_or(|pod| pod.deletion.is_some()));
        match life {
            Life::Pending | Life::Alive(_) if unwanted => {
                let exit_code = (life != Life::Pending).then_some(143);
                self.end(uid, Stop { exit_code, disruption: Some("Deleted".into()), ..Stop::default() });
            }
            Life::Pending => self.start(uid, &name),
            Life::Alive(_) => self.change_pod(&name, |pod| pod.not_ready_since = None),
            Life::Ended(stop) if exists => {
                self.change_pod(&name, |pod| pod.state = PodState::Stopped(stop));
                if unwanted {
                    self.delete_pod(&name, true);
                }
            }
            Life::Ended(_) | Life::Lost => {}
        }
    }

    fn start(&mut self, uid: &str, name: &str) {
        let flaw = self.flaw(&self.processes[uid].template);
        let reason = match (flaw, self.cluster.secrets.get(name)) {
            (Some(Flaw::Unschedulable), _) => UNSCHEDULABLE,
            (Some(Flaw::BadImage), _) => "ImagePullBackOff",
            (Some(Flaw::InitFails), _) => {
                return self.end(uid, Stop { failed_init_container: Some("init".into()), ..Stop::default() });
            }
            (_, None) => "CreateContainerConfigError",
            (_, Some(secret)) => {
                let (registration, since) = (secret.registration.clone(), self.timestamp());
                if let Some(process) = self.processes.get_mut(uid) {
                    (process.registration, process.life, process.started) = (registration, Life::Alive(self.now), true);
                }
                self.judge_registration_use(uid);
                self.change_pod(name, |pod| pod.state = PodState::Running { since });
                return match flaw {
                    Some(Flaw::Exits(code)) => self.after(100..900, Happening::Exit(uid.into(), code)),
                    _ => self.after(2000..5000, Happening::Connect(uid.into())),
                };
            }
        };
        let state = PodState::Waiting { reason: Some(reason.into()), message: String::new() };
        if self.cluster.pods[name].view.state != state {
            self.change_pod(name, |pod| pod.state = state);
        }
        self.after(10_000..30_000, Happening::Kubelet(uid.into()));
    }

    pub(crate) fn connect(&mut self, uid: &str) {
        let process = &self.processes[uid];
        if !process.may_run() {
            return;
        }
        if self.weather.github_down || process.cut_off || self.flaw(&process.template) == Some(Flaw::NeverConnects) {
            return self.after(5000..15_000, Happening::Connect(uid.into()));
        }
        let Registration { id, name } = process.registration.clone();
        let late = self.cluster.pods.get(&process.name).is_none_or(|pod| pod.view.uid != uid);
        let id = match process.template.enrolment {
            Enrolment::JustInTime => id,
            Enrolment::Token { persistent } => Some(self.register(&name, persistent, late)),
        };
        match id.and_then(|id| self.github.runners.get_mut(&id)) {
            Some(runner) => runner.process = Some(uid.into()),
            None => self.exit(uid, 0),
        }
        self.after(50..1500, Happening::Dispatch);
    }

    pub(crate) fn exit(&mut self, uid: &str, code: i32) {
        self.end(uid, Stop { exit_code: Some(code), ..Stop::default() });
    }

    pub(crate) fn end(&mut self, uid: &str, mut stop: Stop) {
        stop.at = Some(self.timestamp());
        let Some(process) = self.processes.get_mut(uid).filter(|process| process.may_run()) else { return };
        if let Life::Alive(since) = process.life {
            stop.run_time = self.now.since(since);
        }
        process.life = Life::Ended(stop);
        self.disconnect(uid);
        self.after(100..2000, Happening::Kubelet(uid.into()));
    }

    /// Its node stops reporting. If it is `dead` the process is gone too, and otherwise it works on.
    pub(crate) fn lose_node(&mut self, uid: &str, dead: bool) {
        let Some(process) = self.processes.get_mut(uid) else { return };
        process.cut_off = true;
        let (name, since) = (process.name.clone(), self.now);
        if dead {
            process.life = Life::Lost;
            self.disconnect(uid);
        }
        self.change_pod(&name, |pod| pod.not_ready_since = Some(since));
        self.after(20_000..300_000, Happening::TaintEviction(uid.into()));
    }

    pub(crate) fn evict_from_lost_node(&mut self, uid: &str) {
        let process = &self.processes[uid];
        if process.cut_off && self.cluster.pods.get(&process.name).is_some_and(|pod| pod.view.uid == uid) {
            self.delete_pod(&process.name.clone(), false);
        }
    }

    pub(crate) fn bring_nodes_back(&mut self) {
        let back = self.processes.iter_mut().filter(|(_, process)| process.cut_off && process.life != Life::Lost);
        let uids = back.map(|(uid, process)| {
            process.cut_off = false;
            uid.clone()
        });
        for uid in uids.collect::<Vec<_>>() {
            self.after(100..2000, Happening::Kubelet(uid));
        }
    }
}
