//! Finds, adopts, creates or updates the scale set, and opens its session.

use std::collections::BTreeSet;
use std::sync::Arc;

use pacer_github::{Client, DEFAULT_RUNNER_GROUP_ID, ScaleSet, ScaleSetSpec, Session};

use super::{Fault, Link, Task, Wanted};
use crate::problem::Problem;
use crate::scale_set::takeover;

/// What the resource said when this listener started.
pub(super) struct Inherited {
    pub id: i64,
    pub name: Option<String>,
    /// Empty if ARC made the scale set.
    pub scope: String,
    pub session_id: String,
}

impl Task {
    pub(super) async fn connect(&mut self, wanted: &Wanted) -> Result<Session, Fault> {
        let connection = self.set.keyring.connect(&wanted.access).await;
        let local = connection.problem.clone();
        let hub = connection.usable().map_err(Fault::Local)?;
        let scope = wanted.access.url.scope_key();
        if self.link.borrow().scope != scope {
            // The scale set at the old scope stays: only deleting its resource deletes one.
            self.close().await;
            self.link.send_replace(Link { scope: scope.clone(), ..Link::default() });
            self.inherited.take_if(|it| !it.scope.is_empty() && it.scope != scope);
        }
        if self.hub.replace(hub.clone()).is_none_or(|old| !Arc::ptr_eq(&old, &hub)) {
            self.session = self.session.as_ref().map(|session| session.with_client(&hub.client));
            self.verified = None;
        }
        let verify = self.verified.as_ref() != Some(wanted);
        if verify {
            self.verify(&hub.client, wanted).await?;
            self.verified = Some(wanted.clone());
        }
        let session = match self.session.clone() {
            Some(session) => session,
            None => self.open(&hub.client).await?,
        };
        // A poll that failed is mended only by one that does not.
        let mended = verify || self.link.borrow().session_id != Some(session.id());
        self.update(|link| {
            link.session_id = Some(session.id());
            link.problem = local.or(link.problem.take().filter(|_| !mended));
        });
        Ok(session)
    }

    async fn verify(&mut self, client: &Client, wanted: &Wanted) -> Result<(), Fault> {
        let current = self.link.borrow().scale_set.as_ref().map(|it| (it.id, Some(it.name.clone())));
        let known = current.or_else(|| self.inherited.as_ref().map(|it| (it.id, it.name.clone())));
        let mut found = None;
        if let Some((id, name)) = &known {
            // An id that was copied from elsewhere can be another's scale set, and that must not be renamed.
            let ours =
                |it: &ScaleSet| name.iter().chain([&wanted.name]).any(|name| name.eq_ignore_ascii_case(&it.name));
            found = client.get_scale_set(*id).await?.filter(ours);
        }
        let result = self.bring_in_line(client, wanted, &mut found).await;
        if result.is_err() && found.is_none() {
            return result;
        }
        let same = known.map(|(id, _)| id) == found.as_ref().map(|it| it.id);
        let predecessor = self.inherited.take().map(|it| it.session_id).filter(|id| !id.is_empty());
        if !same {
            self.session = None;
            *self.inbox.lock() = Default::default();
        }
        self.update(|link| {
            link.session_id = link.session_id.take().or(predecessor).filter(|_| same);
            link.scale_set = found.map(|found| ScaleSet { statistics: None, ..found });
            (link.settled, link.usable) = (true, true);
        });
        result
    }

    async fn bring_in_line(&self, client: &Client, wanted: &Wanted, found: &mut Option<ScaleSet>) -> Result<(), Fault> {
        if wanted.deleting {
            return Ok(());
        }
        let runner_group_id = match (wanted.group.as_str(), &found) {
            (group, Some(it)) if group.is_empty() || group.eq_ignore_ascii_case(&it.runner_group_name) => {
                it.runner_group_id
            }
            ("", _) => DEFAULT_RUNNER_GROUP_ID,
            (group, _) => {
                let message = format!("GitHub has no runner group {group:?}; create it, or change runnerGroup");
                let missing = || Fault::Local(Problem::new("RunnerGroupNotFound", message));
                client.find_runner_group(group).await?.ok_or_else(missing)?.id
            }
        };
        let spec = ScaleSetSpec { name: wanted.name.clone(), runner_group_id, labels: wanted.labels.clone() };
        if found.is_none() {
            *found = client.find_scale_set(runner_group_id, &spec.name).await?;
        }
        let lowercase = |labels: &[String], name: &String| -> BTreeSet<String> {
            labels.iter().chain([name]).map(|label| label.to_lowercase()).collect()
        };
        let labels = lowercase(&spec.labels, &spec.name);
        let in_line = |it: &ScaleSet| {
            it.runner_group_id == runner_group_id
                && it.name.eq_ignore_ascii_case(&spec.name)
                && lowercase(&it.labels, &it.name) == labels
        };
        let scale_set = match found {
            Some(it) if in_line(it) => return Ok(()),
            Some(it) => client.update_scale_set(it.id, &spec).await?,
            None => client.create_scale_set(&spec).await?,
        };
        tracing::info!(set = %self.set.key, "scale set {:?} has the id {}", scale_set.name, scale_set.id);
        let dropped: Vec<String> = labels.difference(&lowercase(&scale_set.labels, &scale_set.name)).cloned().collect();
        if !dropped.is_empty() {
            let message = format!(
                "GitHub did not give the scale set the labels {dropped:?}; it may take labels only when a scale set is \
                 created, and Enterprise Server only from 3.18"
            );
            self.set.warn("LabelsDropped", message);
        }
        *found = Some(scale_set);
        Ok(())
    }

    async fn open(&mut self, client: &Client) -> Result<Session, Fault> {
        let link = self.link.borrow().clone();
        let gone = || Fault::Local(Problem::new("ScaleSetNotFound", "the scale set is gone from GitHub"));
        let id = link.scale_set.ok_or_else(gone)?.id;
        match link.session_id {
            Some(ours) => client.close_session(id, &ours).await?,
            None => takeover::remove_listener(&self.set).await,
        }
        self.update(|link| link.session_id = None);
        let session = client.create_session(id, &self.set.term.identity).await?;
        tracing::info!(set = %self.set.key, "listening to scale set {id}");
        self.pass_on(session.statistics());
        Ok(self.session.insert(session).clone())
    }
}
