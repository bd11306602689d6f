//! Reading and writing the objects of a world's namespace.

use kube::{
    Api,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use crate::{Condition, Kind, Object, OrFail, World};

pub(super) fn object(found: DynamicObject) -> Object {
    Object(serde_json::to_value(found).or_fail("encoding an object"))
}

pub(super) fn api_in(client: &kube::Client, namespace: &str, kind: Kind) -> Api<DynamicObject> {
    if kind.namespaced {
        Api::namespaced_with(client.clone(), namespace, &kind.resource())
    } else {
        Api::all_with(client.clone(), &kind.resource())
    }
}

impl World {
    /// For calls whose failure the test wants to see.
    pub fn api(&self, kind: Kind) -> Api<DynamicObject> {
        api_in(&self.client, &self.namespace, kind)
    }

    /// Creates or updates an object by server-side apply. The body needs no `apiVersion`, `kind` or name, and is in
    /// the world's namespace unless it names another.
    pub async fn apply(&self, kind: Kind, name: &str, mut body: Value) -> Object {
        json_patch::merge(
            &mut body,
            &json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}}),
        );
        let api = api_in(&self.client, body["metadata"]["namespace"].as_str().unwrap_or(&self.namespace), kind);
        let applied = api.patch(name, &PatchParams::apply("test").force(), &Patch::Apply(&body)).await;
        object(applied.or_fail(&format!("applying the {} {name}", kind.name)))
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Object {
        let patched = self.api(kind).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await;
        object(patched.or_fail(&format!("patching the {} {name}", kind.name)))
    }

    pub async fn patch_status(&self, kind: Kind, name: &str, status: Value) -> Object {
        let patched =
            self.api(kind).patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await;
        object(patched.or_fail(&format!("patching the status of the {} {name}", kind.name)))
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Option<Object> {
        self.api(kind).get_opt(name).await.or_fail(&format!("reading the {} {name}", kind.name)).map(object)
    }

    pub async fn list(&self, kind: Kind) -> Vec<Object> {
        self.list_labelled(kind, "").await
    }

    pub async fn list_labelled(&self, kind: Kind, selector: &str) -> Vec<Object> {
        let list = self.api(kind).list(&ListParams::default().labels(selector)).await;
        list.or_fail(&format!("listing {}", kind.plural)).into_iter().map(object).collect()
    }

    /// Asks for the deletion, and does not wait. An object that is gone already is fine.
    pub async fn delete(&self, kind: Kind, name: &str) {
        self.api(kind)
            .delete_opt(name, &DeleteParams::background())
            .await
            .or_fail(&format!("deleting the {} {name}", kind.name));
    }

    /// Makes a Secret hold exactly these keys.
    pub async fn secret(&self, name: &str, data: &[(&str, &str)]) -> Object {
        let data = data
            .iter()
            .map(|(key, value)| (key.to_string(), json!(k8s_openapi::ByteString(value.as_bytes().to_vec()))));
        self.apply(Kind::SECRET, name, json!({"data": Value::Object(data.collect())})).await
    }

    pub async fn pods(&self) -> Vec<Object> {
        self.list(Kind::POD).await
    }

    /// The EphemeralRunners.
    pub async fn runners(&self) -> Vec<Object> {
        self.list(Kind::RUNNER).await
    }

    pub async fn secrets(&self) -> Vec<Object> {
        self.list(Kind::SECRET).await
    }

    /// The Events, apart from the scheduler's.
    pub async fn events(&self) -> Vec<Object> {
        let mut events = self.list(Kind::EVENT).await;
        events.retain(|event| event["reportingComponent"] != "default-scheduler");
        events
    }

    /// A condition of an AutoscalingRunnerSet.
    pub async fn condition(&self, set: &str, kind: &str) -> Option<Condition> {
        self.get(Kind::SET, set).await?.condition(kind)
    }

    /// Asks for a pod's eviction, and returns the HTTP status: 201, or 429 if a budget forbids it.
    pub async fn evict(&self, pod: &str) -> u16 {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        match self
            .api(Kind::POD)
            .create_subresource::<_, Value>("eviction", pod, &PostParams::default(), &eviction)
            .await
        {
            Ok(_) => 201,
            Err(kube::Error::Api(status)) => status.code,
            Err(error) => panic!("evicting {pod} failed: {error}"),
        }
    }
}
