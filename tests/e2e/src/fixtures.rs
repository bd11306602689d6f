//! Builders for the resources that tests apply.

use std::path::{Path, PathBuf};

use pacer_testbed::process::write_atomically;
use serde_json::{Value, json};

use crate::{CREDENTIALS, Kind, Object, OrFail, World};

/// The label and taint that keep a world's nodes to its own pods.
pub(crate) const OWNER: &str = "testbed.pacer.dev/world";
const IMAGE: &str = "registry.invalid/actions-runner";

/// An AutoscalingRunnerSet, whose jobs run on its name.
#[must_use]
pub struct RunnerSet<'a> {
    world: &'a World,
    name: String,
    pub manifest: Value,
}

/// A RunnerPolicy, for the policy folder or the cluster.
#[must_use]
pub struct Policy<'a> {
    world: &'a World,
    name: String,
    pub manifest: Value,
}

impl World {
    /// A set on the world's organization and credentials, with one `runner` container and no minimum or maximum.
    pub fn set(&self, name: &str) -> RunnerSet<'_> {
        let runner = json!({"name": "runner", "image": format!("{IMAGE}:latest"), "command": ["/home/runner/run.sh"]});
        let spec = json!({
            "githubConfigUrl": self.github.config_url(), "githubConfigSecret": CREDENTIALS,
            "template": {"spec": {"containers": [runner]}},
        });
        RunnerSet { world: self, name: name.to_owned(), manifest: json!({"spec": spec}) }
    }

    pub fn policy(&self, name: &str) -> Policy<'_> {
        let manifest = json!({"apiVersion": Kind::POLICY.api_version, "kind": Kind::POLICY.name, "metadata": {"name": name}, "spec": {}});
        Policy { world: self, name: name.to_owned(), manifest }
    }

    /// Puts a file, such as a bare `.wasm`, in the policy folder.
    pub fn write_policy_file(&self, name: &str, content: &[u8]) -> PathBuf {
        // Written outside the folder first, so that a watcher never sees half of it.
        let (draft, path) = (self.dir().join("draft"), self.policy_dir().join(name));
        write_atomically(&draft, content).or_fail("writing a policy");
        std::fs::rename(draft, &path).or_fail("moving a policy into its folder");
        path
    }

    /// The PodDisruptionBudget `busy`, which allows no busy runner to be evicted.
    pub async fn protect_busy_runners(&self) -> Object {
        let selector = json!({"matchLabels": {"actions.github.com/runner-busy": "true"}});
        self.apply(Kind::BUDGET, "busy", json!({"spec": {"maxUnavailable": 0, "selector": selector}})).await
    }
}

impl RunnerSet<'_> {
    /// Merges a JSON merge patch into the whole manifest.
    pub fn merge(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.manifest, &patch);
        self
    }

    pub fn spec(self, patch: Value) -> Self {
        self.merge(json!({"spec": patch}))
    }

    pub fn pod_spec(self, patch: Value) -> Self {
        self.spec(json!({"template": {"spec": patch}}))
    }

    pub fn min(self, runners: u32) -> Self {
        self.spec(json!({"minRunners": runners}))
    }

    pub fn max(self, runners: u32) -> Self {
        self.spec(json!({"maxRunners": runners}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.merge(json!({"metadata": {"labels": {key: value}}}))
    }

    /// Merges a patch into the runner container.
    pub fn runner(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.manifest["spec"]["template"]["spec"]["containers"][0], &patch);
        self
    }

    /// Sets the runner image's tag, which also chooses its behaviour: `v2`, `exit-1`, `never-exit`, `unpullable`.
    pub fn tag(self, tag: &str) -> Self {
        self.runner(json!({"image": format!("{IMAGE}:{tag}")}))
    }

    /// Adds a container beside the runner.
    pub fn container(self, name: &str, tag: &str) -> Self {
        self.push("containers", json!({"name": name, "image": format!("{IMAGE}:{tag}")}))
    }

    pub fn init_container(self, name: &str, tag: &str) -> Self {
        self.push("initContainers", json!({"name": name, "image": format!("{IMAGE}:{tag}")}))
    }

    pub fn native_sidecar(self, name: &str, tag: &str) -> Self {
        self.push("initContainers", json!({"name": name, "image": format!("{IMAGE}:{tag}"), "restartPolicy": "Always"}))
    }

    /// Keeps its pods to the nodes of [`World::add_node`]. Until there is one, they cannot be scheduled.
    pub fn on_own_nodes(self) -> Self {
        let world = self.world.namespace.clone();
        self.pod_spec(json!({"nodeSelector": {OWNER: world}}))
            .push("tolerations", json!({"key": OWNER, "value": world}))
    }

    fn push(mut self, list: &str, item: Value) -> Self {
        match &mut self.manifest["spec"]["template"]["spec"][list] {
            Value::Array(items) => items.push(item),
            absent => *absent = json!([item]),
        }
        self
    }

    /// Creates the set, or makes an existing one match.
    pub async fn apply(self) -> Object {
        self.world.apply(Kind::SET, &self.name, self.manifest).await
    }
}

impl Policy<'_> {
    /// Merges a JSON merge patch into the spec.
    pub fn spec(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.manifest["spec"], &patch);
        self
    }

    /// Without a module, these configure the stock module.
    pub fn settings(self, settings: Value) -> Self {
        self.spec(json!({"settings": settings}))
    }

    pub fn bundled(self, name: &str) -> Self {
        self.spec(json!({"module": {"bundled": name}}))
    }

    /// Uses a copy of this module, kept outside the policy folder so that it is no policy of its own.
    pub fn module(self, wasm: &Path) -> Self {
        let copy = self.world.dir().join(format!("{}.wasm", self.name));
        std::fs::copy(wasm, &copy).or_fail(&format!("copying {}", wasm.display()));
        self.spec(json!({"module": {"file": copy}}))
    }

    /// Writes the manifest into the policy folder.
    pub fn write(self) -> PathBuf {
        self.world.write_policy_file(&format!("{}.yaml", self.name), format!("{:#}\n", self.manifest).as_bytes())
    }

    /// Applies it in the world's namespace, which is the operator's own.
    pub async fn apply(self) -> Object {
        self.world.apply(Kind::POLICY, &self.name, self.manifest).await
    }
}
