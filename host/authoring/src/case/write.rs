//! From a question to a case that is ready to paste.

use std::path::{Component, Path, PathBuf};

use pacer_core::decision::{Context, Decision};
use pacer_core::guard::Limits;
use serde_json::{Map, Value, json};

use super::{DEFAULT_NOW, Question};
use crate::show;

const ORDER: [&str; 14] = [
    "name",
    "decision",
    "now",
    "seed",
    "cluster",
    "set",
    "extras",
    "settings",
    "limits",
    "memos",
    "fromNamespace",
    "facts",
    "expect",
    "clamps",
];

/// A case's keys.
pub struct Draft(pub Value);

impl Draft {
    /// With only what differs from the defaults.
    pub fn of(question: &Question) -> Self {
        let Question { context, facts, limits, settings, memos, from_namespace } = question;
        let decision = facts.decision();
        let keys = |context: &Context, more: Value| {
            let mut keys = json!(context);
            json_patch::merge(&mut keys, &more);
            keys
        };
        let given = json!({"facts": facts, "limits": limits, "memos": memos, "fromNamespace": from_namespace});
        let usual =
            json!({"facts": blank_facts(decision), "limits": Limits::default(), "memos": {}, "fromNamespace": []});
        let mut keys = lean(&keys(context, given), &keys(&Context { now: DEFAULT_NOW, ..Context::default() }, usual));
        keys["decision"] = json!(decision);
        if !settings.is_null() {
            keys["settings"] = settings.clone();
        }
        Self(keys)
    }

    pub fn with(mut self, key: &str, value: Value) -> Self {
        self.0[key] = value;
        self
    }

    /// As an item of the list `cases`.
    pub fn to_yaml(&self) -> String {
        let lines: String = ORDER.iter().filter_map(|key| Some(show::block(key, self.0.get(key)?, 4))).collect();
        format!("  - {}", lines.trim_start())
    }
}

fn blank_facts(decision: Decision) -> Value {
    json!(decision.read_facts(json!({})).ok())
}

/// `value` less its nulls, and less the keys that `usual` has with the same value.
pub fn lean(value: &Value, usual: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let unusual = fields.iter().filter(|(key, value)| !value.is_null() && usual[key] != **value);
            Value::Object(unusual.map(|(key, value)| (key.clone(), lean(value, &usual[key]))).collect::<Map<_, _>>())
        }
        Value::Array(items) => items.iter().map(|item| lean(item, &Value::Null)).collect(),
        _ => value.clone(),
    }
}

/// How a case file at `file` names `target`.
pub fn relative_to(file: &Path, target: &Path) -> std::io::Result<PathBuf> {
    let folder = std::path::absolute(file)?.parent().unwrap_or(Path::new("/")).canonicalize()?;
    let target = target.canonicalize()?;
    let shared = folder.components().zip(target.components()).take_while(|(a, b)| a == b).count();
    Ok(folder.components().skip(shared).map(|_| Component::ParentDir).chain(target.components().skip(shared)).collect())
}
