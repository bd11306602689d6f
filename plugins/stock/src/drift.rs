//! Tells a real change of the spec from another spelling of the same one, and paces the rollout.

use pacer_sdk::drift::{Change, Facts, Response, Rollout, UpdateStrategy, Verdict};
use pacer_sdk::{Context, Drift, Result, Validate};
use serde_json::Value;

use crate::Stock;

settings! {
    batch: u32 = 10,
    /// JSON pointers, in which `*` stands for any one key or index.
    ignore: Vec<String> = Vec::new(),
}

impl Validate for Settings {
    fn validate(&self) -> Result<()> {
        match self.ignore.iter().find(|pointer| !pointer.starts_with('/')) {
            Some(bad) => Err(format!("drift.ignore: `{bad}` is no JSON pointer; write it like /metadata/annotations")),
            None => Ok(()),
        }
    }
}

impl Drift for Stock {
    fn drift(&self, _: &Context, facts: &Facts, _: Verdict) -> Result<Verdict> {
        let respond = |change: &Change| {
            let mut ignored = self.drift.ignore.iter().map(String::as_str).chain(["/replicas"]);
            let same = ignored.any(|pointer| covers(pointer, &change.path)) || means_the_same(change);
            if same { Response::Ignore } else { Response::Replace }
        };
        let responses: Vec<_> = facts.changes.iter().map(respond).collect();
        let rollout = match facts.update_strategy {
            UpdateStrategy::Immediate => Rollout::Roll,
            UpdateStrategy::Eventual => Rollout::DrainFirst,
        };
        let batch = if facts.ready == 0 { self.drift.batch.min(1) } else { self.drift.batch };
        let reason = match responses.iter().position(|response| *response == Response::Replace) {
            None => "no change that matters".into(),
            Some(first) => {
                let path = &facts.changes[first].path;
                let path = &path[..path.floor_char_boundary(160)];
                match (batch, facts.ready) {
                    (0, _) => format!("{path} changed; the rollout is paused"),
                    (_, 0) => format!("{path} changed; proving one new runner"),
                    _ => format!("{path} changed; replacing {batch} at a time"),
                }
            }
        };
        Ok(Verdict { responses, rollout, batch, reason })
    }
}

fn covers(pointer: &str, path: &str) -> bool {
    let mut keys = path.split('/');
    pointer.trim_end_matches('/').split('/').all(|wanted| keys.next().is_some_and(|key| wanted == "*" || wanted == key))
}

fn means_the_same(change: &Change) -> bool {
    let is_index = |key: &&str| key.bytes().all(|byte| byte.is_ascii_digit());
    let is_element = change.path.rsplit('/').next().is_some_and(|key| is_index(&key));
    let mut names = change.path.rsplit('/').filter(|key| !is_index(key));
    let (key, parent) = (names.next().unwrap_or(""), names.next().unwrap_or(""));
    let essence = |json: &Option<String>| {
        let Some(json) = json else { return Some(None) };
        let mut value: Value = serde_json::from_str(json).ok()?;
        // An element counts by being there, whatever it holds.
        Some((prune(parent, key, &mut value) || is_element).then_some(value))
    };
    essence(&change.old).is_some_and(|old| Some(old) == essence(&change.new))
}

/// Removes from `value` whatever means the same when left out. False if that is all of it.
fn prune(parent: &str, key: &str, value: &mut Value) -> bool {
    if ["labels", "annotations", "nodeSelector", "matchLabels"].contains(&parent) {
        return !value.is_null();
    }
    match value {
        Value::Null => false,
        Value::Array(elements) => {
            for element in elements.iter_mut() {
                prune(parent, key, element);
            }
            !elements.is_empty()
        }
        Value::Object(fields) => {
            fields.retain(|field, value| prune(key, field, value));
            // An empty selector matches everything, and an absent one nothing.
            !fields.is_empty() || ["labelSelector", "namespaceSelector"].contains(&key)
        }
        // An empty storage class turns the default one off.
        Value::String(text) if text.is_empty() => key == "storageClassName",
        _ => !is_default(parent, key, value),
    }
}

fn is_default(parent: &str, key: &str, value: &Value) -> bool {
    let probe = parent.ends_with("Probe");
    match (parent, key) {
        ("metadata", "creationTimestamp") => true,
        ("ports", "protocol") => value == "TCP",
        ("httpGet", "scheme") => value == "HTTP",
        ("fieldRef", "apiVersion") => value == "v1",
        ("resourceFieldRef", "divisor") => value == "0" || value == "1",
        ("spec", "dnsPolicy") => value == "ClusterFirst",
        ("spec", "restartPolicy") => value == "Never",
        ("spec", "schedulerName") => value == "default-scheduler",
        ("spec", "terminationGracePeriodSeconds") => value == 30,
        ("spec", "enableServiceLinks") => value == true,
        ("spec", "volumeMode") => value == "Filesystem",
        (_, "terminationMessagePath") => value == "/dev/termination-log",
        (_, "terminationMessagePolicy") => value == "File",
        (_, "defaultMode") => value == 0o644,
        (_, "timeoutSeconds" | "successThreshold") if probe => value == 1,
        (_, "periodSeconds") if probe => value == 10,
        (_, "failureThreshold") if probe => value == 3,
        (_, "hostNetwork" | "hostPID" | "hostIPC" | "readOnly" | "optional" | "stdin" | "tty") => value == false,
        _ => false,
    }
}
