//! Reads and changes a pod template as JSON. Nothing has validated it, so it can have any shape.

use pacer_core::Pairs;
use pacer_core::decision::placement::{PodPlacement, Toleration};
use serde_json::{Map, Value, json};

use crate::problem::Problem;

/// The name of the container that runs jobs.
pub const RUNNER: &str = "runner";

pub fn runner_container(spec: &Value) -> Option<&Value> {
    spec["containers"].as_array()?.iter().find(|container| container["name"] == RUNNER)
}

fn runner_container_mut(spec: &mut Value) -> Option<&mut Map<String, Value>> {
    let containers = spec.get_mut("containers")?.as_array_mut()?;
    containers.iter_mut().find(|container| container["name"] == RUNNER)?.as_object_mut()
}

/// What the API server would not catch.
pub fn check_template(spec: &Value) -> Result<(), Problem> {
    let message = "the template has no container named \"runner\"; give that name to the one that runs jobs";
    runner_container(spec).map(drop).ok_or_else(|| Problem::new("InvalidTemplate", message))
}

pub fn secret_variable(name: &str, secret: &str, key: &str) -> Value {
    json!({ "name": name, "valueFrom": { "secretKeyRef": { "name": secret, "key": key } } })
}

/// Appends to the runner container's `env`, in place of variables of the same names.
pub fn set_variables(spec: &mut Value, variables: Vec<Value>) {
    let Some(container) = runner_container_mut(spec) else { return };
    let env = container.entry("env").or_insert(Value::Null);
    if env.is_null() {
        *env = json!([]);
    }
    if let Some(env) = env.as_array_mut() {
        env.retain(|own| !variables.iter().any(|variable| variable["name"] == own["name"]));
        env.extend(variables);
    }
}

/// YAML makes a number of `cpu: 2`, and a boolean of `spot: true`.
pub(super) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

pub fn pairs(value: &Value) -> Pairs {
    value.as_object().into_iter().flatten().filter_map(|(key, value)| Some((key.clone(), text(value)?))).collect()
}

pub(super) fn placement(spec: &Value) -> PodPlacement {
    let toleration = |it: &Value| {
        let [key, operator, value, effect] =
            ["key", "operator", "value", "effect"].map(|key| text(&it[key]).unwrap_or_default());
        Toleration { key, operator, value, effect, seconds: it["tolerationSeconds"].as_i64() }
    };
    let resources = &runner_container(spec).unwrap_or(&Value::Null)["resources"];
    PodPlacement {
        node_selector: pairs(&spec["nodeSelector"]),
        tolerations: spec["tolerations"].as_array().into_iter().flatten().map(toleration).collect(),
        priority_class: text(&spec["priorityClassName"]).filter(|name| !name.is_empty()),
        requests: pairs(&resources["requests"]),
        limits: pairs(&resources["limits"]),
    }
}

/// Changes only what differs from the template's own placement.
pub(super) fn place(spec: &mut Value, own: &PodPlacement, wanted: &PodPlacement) {
    if let Some(container) =
        runner_container_mut(spec).filter(|_| (&own.requests, &own.limits) != (&wanted.requests, &wanted.limits))
    {
        let mut resources = container.get("resources").and_then(Value::as_object).cloned().unwrap_or_default();
        resources.extend([("requests".into(), json!(wanted.requests)), ("limits".into(), json!(wanted.limits))]);
        container.insert("resources".into(), resources.into());
    }
    let Some(spec) = spec.as_object_mut() else { return };
    if own.node_selector != wanted.node_selector {
        spec.insert("nodeSelector".into(), json!(wanted.node_selector));
    }
    if own.tolerations != wanted.tolerations {
        let toleration = |Toleration { key, operator, value, effect, seconds }: &Toleration| json!({ "key": key, "operator": operator, "value": value, "effect": effect, "tolerationSeconds": seconds });
        spec.insert("tolerations".into(), wanted.tolerations.iter().map(toleration).collect());
    }
    if own.priority_class != wanted.priority_class {
        spec.insert("priorityClassName".into(), json!(wanted.priority_class));
        // Admission works these out from the class, and refuses a pod that disagrees.
        spec.retain(|key, _| key != "priority" && key != "preemptionPolicy");
    }
}
