//! The EphemeralRunnerSet of a scale set, and its proxy Secret.
//!
//! There is one, changed in place. It owns the runners and mirrors the set; nothing is decided from it. Further ones
//! that ARC left go when their last runner has.

use std::sync::Arc;
use std::time::Duration;

use pacer_api::{EphemeralRunnerSetSpec, EphemeralRunnerSetStatus};
use pacer_core::{Pairs, names};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::keeper::Pass;
use super::{metadata, runners};
use crate::cluster::{ApiError, Raw, found, kinds};
use crate::set::{Conditions, Input, Next, Pacing, Set, Snapshot, look_by};

/// That of ARC's releases, which is the one that Pacer adds, and that of its development branch.
const FINALIZERS: [&str; 2] =
    ["ephemeralrunner.actions.github.com/finalizer", "ephemeralrunnerset.actions.github.com/finalizer"];
/// ARC would take a changed spec under its old hash for current.
const SPEC_HASH: &str = "actions.github.com/runner-spec-hash";
const COUNTS_EVERY: Duration = Duration::from_secs(15);
const EVACUATE_EVERY: Duration = Duration::from_secs(10);

pub(super) struct State {
    spec: Pacing,
    status: Pacing,
    /// The proxy Secret as it was last written or read: its name, what it was made from, and when.
    proxy: Option<(String, pacer_api::actions::Proxy, Instant)>,
    evacuated: Option<Instant>,
}

impl Default for State {
    fn default() -> Self {
        Self { spec: Pacing::new(COUNTS_EVERY), status: Pacing::new(COUNTS_EVERY), proxy: None, evacuated: None }
    }
}

impl State {
    pub fn has_proxy_secret(&self, pass: &Pass) -> bool {
        let name = current(pass).map(|it| proxy_secret_name(it.name(), it.namespace()));
        let made =
            |wanted| self.proxy.as_ref().is_some_and(|(made, from, _)| Some(made) == name.as_ref() && from == wanted);
        pass.spec.proxy.as_ref().is_none_or(made)
    }
}

/// The one that new runners belong to.
pub(super) fn current(pass: &Pass) -> Option<&Arc<Raw>> {
    let owned =
        |it: &&Arc<Raw>| it.deletion().is_none() && it.controller().is_some_and(|owner| owner.uid == pass.object.uid());
    pass.resources.parts.values().filter(owned).max_by_key(|it| (it.created(), it.name().to_owned()))
}

/// As ARC names it: with the FNV-1a hash of the namespace, its decimal digits mapped to letters.
pub(super) fn proxy_secret_name(runner_set: &str, namespace: &str) -> String {
    let hash = namespace.bytes().fold(0x811c_9dc5u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let digit = |digit: u8| char::from(b"456789bcdf"[usize::from(digit - b'0')]);
    format!("{runner_set}-{}-runner-proxy", hash.to_string().bytes().take(8).map(digit).collect::<String>())
}

pub(super) async fn keep(set: &Set, pass: &mut Pass, state: &mut State) -> Result<(), ApiError> {
    let Some(id) = pass.scale_set_id().filter(|_| !pass.deleting()) else { return Ok(()) };
    let report = set.report.borrow().clone().unwrap_or_default();
    let (cluster, object) = (&set.term.cluster, pass.object.clone());
    let present = current(pass).cloned();
    // The same name until the creation is seen, so that a lost reply makes no second one.
    let others: Vec<&str> = pass.resources.parts.keys().map(String::as_str).chain([object.uid()]).collect();
    let new_name = format!("{}-{}", names::cut(object.name(), 45), names::digest(&others, 5));
    let name = present.as_ref().map_or(new_name.as_str(), |it| it.name());
    let mut spec = EphemeralRunnerSetSpec {
        replicas: report.summary.wanted as i32,
        patch_id: 0,
        ephemeral_runner_spec: runners::spec(&pass.spec, id, proxy_secret_name(name, object.namespace())),
        ephemeral_runner_metadata: pass.spec.ephemeral_runner_metadata.clone(),
    };
    let (labels, annotations) =
        metadata::of_child(set, &object, "runner-set", &[&pass.spec.ephemeral_runner_set_metadata]);
    let Some(present) = present else {
        let owner = object.reference(&kinds::SCALE_SET).as_owner();
        let metadata = json!({
            "name": name, "labels": labels, "annotations": annotations, "finalizers": [FINALIZERS[0]], "ownerReferences": owner,
        });
        let created =
            cluster.create(&kinds::RUNNER_SET, object.namespace(), json!({ "metadata": metadata, "spec": spec }));
        set.resources.put_part(created.await?);
        return Ok(());
    };

    let stored: EphemeralRunnerSetSpec = present.read_spec().unwrap_or_default();
    let same_runners = essence(json!(stored.ephemeral_runner_spec)) == essence(json!(spec.ephemeral_runner_spec));
    if same_runners {
        spec.ephemeral_runner_spec = stored.ephemeral_runner_spec.clone();
    }
    let mut all_annotations = present.annotations().clone();
    all_annotations.extend(annotations);
    all_annotations.retain(|key, _| same_runners || key != SPEC_HASH);
    let edited = labels != *present.labels()
        || all_annotations != *present.annotations()
        || EphemeralRunnerSetSpec { replicas: stored.replicas, ..spec.clone() } != stored;
    if state.spec.due(edited || spec.replicas != stored.replicas, edited, &mut pass.next) {
        let add = |path: &str, value: Value| json!({ "op": "add", "path": path, "value": value });
        let patch = json!([
            add("/metadata/resourceVersion", json!(present.metadata.resource_version)),
            add("/metadata/labels", json!(labels)),
            add("/metadata/annotations", json!(all_annotations)),
            add("/spec", json!(spec)),
        ]);
        set.resources.written(cluster.patch(&kinds::RUNNER_SET, present.namespace(), present.name(), &patch).await?);
    }
    keep_proxy_secret(set, pass, &present, &labels, state).await?;

    let stored: EphemeralRunnerSetStatus = present.read_status();
    let [pending, running, failed] = super::status::arc_counts(&report.summary.counts);
    let generation = present.metadata.generation;
    let trouble = Conditions::new(None, None, &report).runners;
    let status = EphemeralRunnerSetStatus {
        phase: "Running".into(),
        current_replicas: pending + running + failed,
        pending_ephemeral_runners: pending,
        running_ephemeral_runners: running,
        failed_ephemeral_runners: failed,
        conditions: vec![Conditions::one("Ready", trouble.as_ref(), "Serving", &stored.conditions, generation)],
        observed_generation: generation,
        pacer: None,
    };
    if state.status.due(status != stored, stored.observed_generation != generation, &mut pass.next) {
        set.resources.written(cluster.set_status(&present.reference(&kinds::RUNNER_SET), json!(status)).await?);
    }
    let resources = pass.resources.clone();
    let superseded =
        |it: &Raw| it.uid() != present.uid() && it.controller().is_some_and(|owner| owner.uid == object.uid());
    remove(set, &resources, superseded, state, &mut pass.next).await
}

/// Without what Go's encoder and the CRDs' defaults add.
fn essence(value: Value) -> Value {
    let is_blank = |value: &Value| value.is_null() || value.as_object().is_some_and(|it| it.is_empty());
    match value {
        Value::Array(items) => items.into_iter().map(essence).collect(),
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(key, value)| (key, essence(value)));
            fields.filter(|(key, value)| key != "replicas" && !is_blank(value)).collect()
        }
        other => other,
    }
}

async fn keep_proxy_secret(
    set: &Set,
    pass: &mut Pass,
    owner: &Raw,
    labels: &Pairs,
    state: &mut State,
) -> Result<(), ApiError> {
    let Some(proxy) = &pass.spec.proxy else { return Ok(()) };
    let interval: Duration = set.term.options.timing.credentials_interval.into();
    let fresh = state.proxy.as_ref().filter(|(.., at)| at.elapsed() < interval && state.has_proxy_secret(pass));
    if let Some((.., at)) = fresh {
        look_by(*at + interval, &mut pass.next);
        return Ok(());
    }
    // The listener reads the same Secrets, and reports what is wrong with them.
    let Ok(variables) = set.keyring.proxy_variables(proxy).await else { return Ok(()) };
    let data = variables.into_iter().map(|(key, value)| (key, json!(k8s_openapi::ByteString(value.into_bytes()))));
    let data = Value::Object(data.collect());
    let (cluster, namespace) = (&set.term.cluster, owner.namespace());
    let name = proxy_secret_name(owner.name(), namespace);
    match cluster.find::<Value>(&kinds::SECRET, namespace, &name).await? {
        Some(secret) if essence(secret["data"].clone()) == data || secret["data"].is_null() && data == json!({}) => {}
        Some(_) => {
            let patch = json!([{ "op": "add", "path": "/data", "value": data }]);
            cluster.patch::<IgnoredAny>(&kinds::SECRET, namespace, &name, &patch).await?;
        }
        None => {
            let metadata = json!({ "name": name, "labels": labels, "ownerReferences": owner.reference(&kinds::RUNNER_SET).as_owner() });
            cluster
                .create::<IgnoredAny>(&kinds::SECRET, namespace, json!({ "metadata": metadata, "data": data }))
                .await?;
        }
    }
    state.proxy = Some((name, proxy.clone(), Instant::now()));
    Ok(())
}

/// Deletes the `unwanted` ones that have no runners, and lets go of deleted ones once their runners have gone.
pub(super) async fn remove(
    set: &Set,
    resources: &Snapshot,
    unwanted: impl Fn(&Raw) -> bool,
    state: &mut State,
    next: &mut Next,
) -> Result<(), ApiError> {
    let Some(owners) = set.report.borrow().as_ref().map(|report| report.owners.clone()) else { return Ok(()) };
    let evacuate = state.evacuated.is_none_or(|at| at.elapsed() >= EVACUATE_EVERY);
    let cluster = &set.term.cluster;
    for part in resources.parts.values() {
        let (namespace, name) = (part.namespace(), part.name());
        match (part.deletion(), owners.contains(part.uid())) {
            (Some(_), true) => {
                if evacuate {
                    set.send(Input::Evacuate(part.uid().to_owned()));
                    state.evacuated = Some(Instant::now());
                }
                look_by(Instant::now() + EVACUATE_EVERY, next);
            }
            (Some(_), false) if part.finalizers().iter().any(|it| FINALIZERS.contains(&it.as_str())) => {
                if part.read_spec::<EphemeralRunnerSetSpec>().is_ok_and(|it| it.ephemeral_runner_spec.proxy.is_some()) {
                    // Failing that, the garbage collector deletes it.
                    cluster.remove(&kinds::SECRET, namespace, &proxy_secret_name(name, namespace)).await.ok();
                }
                let others: Vec<_> = part.finalizers().iter().filter(|it| !FINALIZERS.contains(&it.as_str())).collect();
                let patch =
                    json!({ "metadata": { "resourceVersion": part.metadata.resource_version, "finalizers": others } });
                found(cluster.patch::<IgnoredAny>(&kinds::RUNNER_SET, namespace, name, &patch).await)?;
                set.resources.forget(part.uid());
            }
            (None, false) if unwanted(part) => {
                let options = json!({ "preconditions": { "uid": part.uid() } });
                if found(cluster.delete(&kinds::RUNNER_SET, namespace, name, &options).await)?.is_none() {
                    set.resources.forget(part.uid());
                }
            }
            _ => {}
        }
    }
    Ok(())
}
