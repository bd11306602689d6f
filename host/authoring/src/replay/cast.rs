//! Puts the candidates in the place of the logged policies.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use pacer_engine::{BUNDLED, Chain, Engine, Link, Mode, Module, bundled_bytes, digest};
use pacer_policies::log::{self, Entry};
use pacer_policies::manifest;
use serde_json::{Value, json};

use crate::case::{lean, relative_to};
use crate::policy::Policy;

/// A long log may have seen any number of names and settings.
const MAX_REMEMBERED: usize = 100;

pub struct Cast {
    engine: Engine,
    candidates: Vec<Policy>,
    /// Whether the logged policies that no candidate replaces are left out.
    alone: bool,
    enforce: bool,
    /// By digest. Each is compiled when the log first needs it.
    bundled: HashMap<String, (&'static str, Option<Arc<Module>>)>,
    valid: HashSet<String>,
    /// What the user should know of the chains that were asked.
    pub notes: BTreeSet<String>,
}

/// A link, and the candidate that it came from.
pub struct Part {
    pub link: Link,
    candidate: Option<usize>,
}

impl Cast {
    pub fn new(engine: Engine, candidates: Vec<Policy>, alone: bool, enforce: bool) -> Self {
        let bundled = BUNDLED.map(|name| (digest(bundled_bytes(name).unwrap_or_default()), (name, None))).into();
        Self { engine, candidates, alone, enforce, bundled, valid: HashSet::new(), notes: BTreeSet::new() }
    }

    /// The chain that answers `entry` in place of the logged one.
    pub fn chain(&mut self, entry: &Entry) -> Result<(Chain, Vec<Part>)> {
        let stock = self.engine.stock()?;
        let mut others: Vec<_> = entry.policies.iter().collect();
        let mut parts = Vec::new();
        let is_candidate = |name: &str| self.candidates.iter().any(|candidate| candidate.link.name == name);
        for (index, Policy { manifest, link }) in self.candidates.iter().enumerate() {
            let selects = manifest.selects(&entry.context.set.labels);
            let module = link.module.as_ref().map(|module| module.digest()).filter(|_| selects);
            let same_module =
                |it: &&log::Policy| module.is_some() && it.digest.as_deref() == module && !is_candidate(&it.name);
            let at = others.iter().position(|it| it.name == link.name).or_else(|| others.iter().position(same_module));
            let replaced = at.map(|at| others.remove(at));
            let link = match replaced {
                _ if !selects => continue,
                Some(logged) if manifest::is_module(&manifest.path) => logged.link(link.module.clone()),
                Some(logged) => Link { name: logged.name.clone(), origin: logged.origin, ..link.clone() },
                None => link.clone(),
            };
            let asked = link.module.as_ref().is_none_or(|module| module.decisions().contains(&entry.decision));
            let key = format!("{index} {}", link.settings);
            if asked && !self.valid.contains(&key) {
                link.validate(&stock).with_context(|| format!("policy {}", link.name))?;
                self.valid.extend((self.valid.len() < MAX_REMEMBERED).then_some(key));
            }
            parts.push(Part { link, candidate: Some(index) });
        }
        for Part { link, .. } in parts.iter_mut().filter(|part| part.link.mode == Mode::Shadow) {
            match self.enforce {
                true => link.mode = Mode::Enforce,
                false => {
                    self.note(format!("{} is a shadow, so it changes nothing; add --enforce to obey it", link.name))
                }
            }
        }
        for logged in others.into_iter().filter(|logged| logged.mode == Mode::Enforce) {
            parts.extend(self.keep(logged)?.map(|link| Part { link, candidate: None }));
        }
        Ok((Chain::new(stock, &Value::Null, parts.iter().map(|part| part.link.clone()).collect()), parts))
    }

    /// A logged policy can stay if this binary has its module.
    fn keep(&mut self, logged: &log::Policy) -> Result<Option<Link>> {
        let name = crate::show::one_line(&logged.name);
        let module = match logged.digest.as_ref().map(|digest| self.bundled.get_mut(digest)) {
            _ if self.alone => return Ok(None),
            None => None,
            Some(Some((_, Some(module)))) => Some(module.clone()),
            Some(Some((bundled, module))) => Some(module.insert(self.engine.bundled(bundled)?).clone()),
            Some(None) => {
                self.note(format!("the logged policy {name} is left out, since its module is not among those given"));
                return Ok(None);
            }
        };
        self.note(format!("the logged policy {name} stays in the chain; add --alone to leave it out"));
        Ok(Some(logged.link(module)))
    }

    fn note(&mut self, note: String) {
        self.notes.extend((self.notes.len() < MAX_REMEMBERED).then_some(note));
    }

    /// The value of `policy` with which a case file at `file` gets the same chain.
    pub fn describe(&self, parts: &[Part], file: &Path) -> Result<Value> {
        let (mut described, mut by_path) = (Vec::new(), Vec::new());
        for Part { link, candidate } in parts.iter().filter(|part| part.link.mode == Mode::Enforce) {
            let manifest = candidate.map(|index| &self.candidates[index].manifest);
            let whole_file = manifest.filter(|it| crate::case::is_text_file(&it.path) && it.name == link.name);
            if let Some(manifest) = whole_file {
                let path = json!(relative_to(file, &manifest.path)?);
                by_path.extend((!by_path.contains(&path)).then_some(path));
                continue;
            }
            let module = match (manifest.and_then(|it| it.module_file()), &link.module) {
                (Some(module), _) => json!({"file": relative_to(file, &module)?}),
                (None, Some(module)) => json!({"bundled": self.bundled.get(module.digest()).map(|(name, _)| name)}),
                (None, None) => Value::Null,
            };
            let spec = json!({"name": link.name, "module": module, "priority": link.priority});
            let mut spec = lean(&spec, &json!({"priority": 0}));
            if !link.settings.is_null() {
                spec["settings"] = link.settings.clone();
            }
            described.push(spec);
        }
        described.append(&mut by_path);
        Ok(if described.is_empty() { pacer_engine::STOCK.into() } else { described.into() })
    }
}
