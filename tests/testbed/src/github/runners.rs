//! Registrations, and the runner processes that connect under them.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};

use super::{
    Outcome, RunnerInfo, Scope,
    auth::{TokenKind, random_secret},
    protocol::{Connect, Death, Goodbye, Identity, Order},
    scope::Offer,
    state::{Config, State, Timer},
    wire::Reply,
};

pub(super) struct NewRunner {
    pub name: String,
    pub offer: Offer,
    pub group: u64,
    pub set: Option<u64>,
    pub ephemeral: bool,
}

pub(super) struct Runner {
    pub info: RunnerInfo,
    created: Timestamp,
    job: Option<u64>,
    /// An ephemeral runner that has had its job.
    spent: bool,
    /// The mailbox and the name of the connected process.
    process: Option<(String, String)>,
    /// What the REST listing says for `busy`, and until when.
    stale: Option<(bool, Instant)>,
}

#[derive(Default)]
pub(super) struct Mailbox {
    pub orders: Vec<(String, Order)>,
    pub wake: Arc<Notify>,
}

impl Runner {
    fn offer(&self) -> Offer {
        Offer { scope: self.info.scope.clone(), labels: self.info.labels.clone() }
    }

    fn status(&self) -> &'static str {
        if self.info.online { "online" } else { "offline" }
    }

    fn listed_busy(&self) -> bool {
        self.stale.filter(|(_, until)| Instant::now() < *until).map_or(self.info.busy, |(busy, _)| busy)
    }

    fn set_job(&mut self, job: Option<u64>, stale_for: Duration) {
        if self.stale.is_none_or(|(_, until)| until <= Instant::now()) {
            self.stale = Some((self.info.busy, Instant::now() + stale_for));
        }
        (self.job, self.info.busy) = (job, job.is_some());
    }

    pub fn to_service(&self) -> Value {
        let RunnerInfo { id, name, busy, ephemeral, scale_set, group, .. } = &self.info;
        json!({
            "id": id, "name": name, "runnerScaleSetId": scale_set.unwrap_or(0), "runnerGroupId": group,
            "status": self.status(), "busy": busy, "enabled": true, "ephemeral": ephemeral, "createdOn": self.created,
        })
    }

    pub fn to_rest(&self) -> Value {
        let RunnerInfo { id, name, ephemeral, group, labels, .. } = &self.info;
        let labels = labels.iter().zip(1..).map(|(name, id)| json!({"id": id, "name": name, "type": "custom"}));
        json!({
            "id": id, "name": name, "os": "Linux", "status": self.status(), "busy": self.listed_busy(),
            "ephemeral": ephemeral, "runner_group_id": group, "labels": labels.collect::<Vec<_>>(),
        })
    }
}

impl State {
    pub(super) fn runner_in(&self, scope: &Scope, id: u64) -> Option<&Runner> {
        self.runners.get(&id).filter(|runner| runner.info.scope == *scope)
    }

    /// The scope's runners, or the one of this name.
    pub(super) fn runner_ids(&self, scope: &Scope, name: Option<&str>) -> &[u64] {
        match (self.scopes.get(scope), name) {
            (Some(tenant), Some(name)) => tenant.runner_by_name.get(name).map_or(&[], std::slice::from_ref),
            (Some(tenant), None) => &tenant.runners,
            (None, _) => &[],
        }
    }

    pub(super) fn spend_registration(&mut self, scope: &Scope) -> Result<(), Reply> {
        let (limit, window) = (self.settings.registration_limit, self.settings.registration_window);
        let recent = &mut self.tenant(scope).recent_registrations;
        while recent.pop_front_if(|at| at.elapsed() >= window).is_some() {}
        if recent.len() < limit {
            recent.push_back(Instant::now());
            return Ok(());
        }
        let wait = window.saturating_sub(recent.front().map(Instant::elapsed).unwrap_or_default());
        self.ledger.registrations_refused += 1;
        Err(Reply::text(429, "Too many runner registrations.").header("retry-after", wait.as_secs() + 1))
    }

    pub(super) fn register(&mut self, new: NewRunner) -> u64 {
        let NewRunner { name, offer: Offer { scope, labels }, group, set, ephemeral } = new;
        let id = self.next_id();
        let tenant = self.tenant(&scope);
        tenant.runners.push(id);
        tenant.runner_by_name.insert(name.clone(), id);
        if let Some(set) = set.and_then(|set| self.sets.get_mut(&set)) {
            set.runners.insert(id);
        }
        let info = RunnerInfo {
            id,
            name,
            busy: false,
            online: false,
            ephemeral,
            scope,
            scale_set: set,
            group,
            labels,
            pod: None,
        };
        self.runners.insert(
            id,
            Runner { info, created: Timestamp::now(), job: None, spent: false, process: None, stale: None },
        );
        self.ledger.registrations += 1;
        id
    }

    /// The three files of a just-in-time config, at about the real size.
    pub(super) fn jit_config(&mut self, runner: u64, work_folder: &str) -> String {
        let (RunnerInfo { name, group, .. }, secret) = (&self.runners[&runner].info, random_secret());
        let file = |content: Value| BASE64_STANDARD.encode(content.to_string());
        let number = secret.repeat(6);
        let files = json!({
            ".credentials": file(json!({"Data": {"clientId": secret, "authorizationUrl": self.url}, "Scheme": "OAuth"})),
            ".credentials_rsaparams": file(json!({
                "D": number, "DP": number, "DQ": number, "Exponent": "AQAB", "InverseQ": number, "Modulus": number,
                "P": number, "Q": number,
            })),
            ".runner": file(json!({
                "AgentId": runner, "AgentName": name, "PoolId": group, "Ephemeral": true, "DisableUpdate": true,
                "WorkFolder": work_folder, "ServerUrl": self.url, "GitHubUrl": "",
            })),
        });
        let encoded = BASE64_STANDARD.encode(files.to_string());
        self.credentials.secrets.push(encoded[400..464].to_owned());
        self.configs.insert(secret, Config { runner, name: name.clone(), pod_uid: None });
        encoded
    }

    /// Keeps the runner's place among the idle ones true, and gives it a job if one waits.
    fn reconsider(&mut self, id: u64, listed: bool) {
        let Some(runner) = self.runners.get(&id) else { return };
        let idle = listed && runner.info.online && runner.job.is_none() && !runner.spent;
        let (set, offer) = (runner.info.scale_set, runner.offer());
        let peers = match set {
            Some(set) => self.sets.get_mut(&set).map(|set| &mut set.idle),
            None => Some(self.pools.entry(offer.clone()).or_default()),
        };
        let Some(peers) = peers else { return };
        if idle {
            peers.insert(id);
            match set {
                Some(set) => self.feed_set(set),
                None => self.feed_pool(&offer),
            }
        } else {
            peers.remove(&id);
            if peers.is_empty() && set.is_none() {
                self.pools.remove(&offer);
            }
        }
    }

    /// Gives the runner a job, and returns its name and pod.
    pub(super) fn occupy(&mut self, id: u64, job: u64) -> (String, Option<String>) {
        let runner = self.runners.get_mut(&id).expect("an idle runner is registered");
        runner.set_job(Some(job), self.settings.stale_busy);
        let names = (runner.info.name.clone(), runner.info.pod.clone());
        self.reconsider(id, true);
        names
    }

    pub(super) fn release(&mut self, id: u64) {
        let Some(runner) = self.runners.get_mut(&id) else { return };
        runner.set_job(None, self.settings.stale_busy);
        runner.spent = runner.info.ephemeral;
        if runner.spent {
            self.after(self.settings.finished_runner_listed, Timer::Unlist(id));
        }
        self.reconsider(id, true);
    }

    /// Removes a registration unless it holds a job, and says whether it did.
    pub(super) fn remove_if_idle(&mut self, id: u64) -> bool {
        let Some(runner) = self.runners.get(&id).filter(|runner| runner.job.is_none()) else { return false };
        if self.settings.removed_runner_exits && !runner.spent {
            self.order(id, Order::Exit { code: 0, reason: None });
        }
        self.unlist(id);
        true
    }

    /// Forgets a registration without telling its process.
    pub(crate) fn unlist(&mut self, id: u64) {
        self.reconsider(id, false);
        let Some(Runner { info, .. }) = self.runners.remove(&id) else { return };
        let tenant = self.tenant(&info.scope);
        tenant.runner_by_name.remove(&info.name);
        if let Ok(index) = tenant.runners.binary_search(&id) {
            tenant.runners.remove(index);
        }
        if let Some(set) = info.scale_set.and_then(|set| self.sets.get_mut(&set)) {
            set.runners.remove(&id);
        }
    }

    pub(super) fn order(&mut self, runner: u64, order: Order) {
        let Some((mailbox, process)) = self.runners.get(&runner).and_then(|it| it.process.clone()) else { return };
        let mailbox = self.mailboxes.entry(mailbox).or_default();
        mailbox.orders.push((process, order));
        mailbox.wake.notify_one();
    }

    /// Up to `count` connected runners that have this name, if any, and are busy or idle, if that matters.
    pub(crate) fn pick_runners(&self, name: Option<&str>, busy: Option<bool>, count: usize) -> Result<Vec<u64>> {
        let fits = |runner: &&Runner| {
            runner.info.online
                && !runner.spent
                && name.is_none_or(|name| name == runner.info.name)
                && busy.is_none_or(|busy| busy == runner.info.busy)
        };
        let ids: Vec<u64> = self.runners.values().filter(fits).take(count).map(|runner| runner.info.id).collect();
        let state = busy.map_or("", |busy| if busy { " and busy" } else { " and idle" });
        ensure!(
            !ids.is_empty(),
            "no runner{} is online{state}",
            name.map(|name| format!(" named {name:?}")).unwrap_or_default()
        );
        Ok(ids)
    }

    pub(crate) fn kill(&mut self, runner: u64, code: i32, reason: Option<&str>) {
        self.order(runner, Order::Exit { code, reason: reason.map(str::to_owned) });
        self.disconnect(runner, Death::Exited);
    }

    fn disconnect(&mut self, id: u64, cause: Death) {
        let Some(runner) = self.runners.get_mut(&id) else { return };
        if let Some((_, process)) = runner.process.take() {
            self.processes.insert(process, None);
        }
        runner.info.online = false;
        let job = runner.job;
        self.reconsider(id, true);
        let (outcome, delay) = match cause {
            Death::PodDeleted => (Outcome::PodDeleted, Duration::ZERO),
            Death::PodForced => (Outcome::PodDeleted, self.settings.killed_job_runs),
            Death::Exited => (Outcome::ContainerKilled, self.settings.killed_job_runs),
        };
        if let Some(job) = job {
            self.conclude(job, outcome, delay);
        }
    }

    pub(super) fn goodbye(&mut self, goodbye: Goodbye) {
        if let Some(Some(runner)) = self.processes.insert(goodbye.process, None) {
            self.disconnect(runner, goodbye.cause);
        }
    }

    /// Lets a process in, or gives the code with which its container exits.
    pub(super) fn connect(&mut self, hello: Connect) -> Result<(), i32> {
        // The goodbye of a process that died while it connected can arrive first.
        let dead = self.processes.contains_key(&hello.process);
        let id = match hello.identity {
            Identity::Config { secret } => self.present_config(&secret, &hello.pod_uid).ok_or(0)?,
            Identity::Token { .. } if dead || !hello.listens => return Ok(()),
            Identity::Token { token, scope, name, labels, group, ephemeral } => {
                let token = self.credentials.check(Some(&token), &[TokenKind::Registration]);
                token.filter(|token| token.scope.as_ref() == Some(&scope)).ok_or(2)?;
                let group = if group.is_empty() { 1 } else { self.group_id(&group).ok_or(2)? };
                if let Some(&namesake) = self.tenant(&scope).runner_by_name.get(&name) {
                    self.remove_if_idle(namesake).then_some(()).ok_or(2)?;
                }
                self.spend_registration(&scope).map_err(|_| 2)?;
                let labels = ["self-hosted", "Linux", "X64"].map(String::from).into_iter().chain(labels).collect();
                self.register(NewRunner { name, offer: Offer { scope, labels }, group, set: None, ephemeral })
            }
        };
        // A refused session and a session conflict both end in exit 0 from the start script.
        let runner =
            self.runners.get_mut(&id).filter(|it| !it.spent && !it.info.online && it.job.is_none()).ok_or(0)?;
        runner.info.pod.get_or_insert(hello.pod);
        if dead || !hello.listens {
            return Ok(());
        }
        if let Some(code) = self.rules.exit_at_start() {
            return Err(code);
        }
        (runner.info.online, runner.process) = (true, Some((hello.mailbox, hello.process.clone())));
        self.processes.insert(hello.process, Some(id));
        self.reconsider(id, true);
        Ok(())
    }

    fn present_config(&mut self, secret: &str, pod_uid: &str) -> Option<u64> {
        let config = self.configs.get_mut(secret)?;
        if config.pod_uid.get_or_insert_with(|| pod_uid.to_owned()) != pod_uid {
            self.ledger.reused_configs.push(config.name.clone());
        }
        Some(config.runner)
    }
}
