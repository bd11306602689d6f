//! Policies from `--policy-dir`.
//!
//! Events only say when to look and which files are still being written. What is in force follows from the files
//! alone, so a lost event costs a second at most.

mod files;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pacer_api::RunnerPolicySpec;
use pacer_engine::Engine;

use crate::catalog::{Catalog, Id, Intent, Ticket, Version};
use crate::manifest::{self, Manifest, Source};
use crate::problem::{INVALID_SPEC, Problem, SOURCE_UNAVAILABLE};
use files::{SETTLE, Stamp, Writers};

/// By name, the policies that the cluster source has to load and settle.
pub type Remote = BTreeMap<String, (Ticket, RunnerPolicySpec)>;

pub struct Directories {
    folders: Vec<PathBuf>,
    engine: Engine,
    catalog: Arc<Catalog>,
    remote: tokio::sync::watch::Sender<Remote>,
    writers: Writers,
    files: BTreeMap<PathBuf, File>,
    /// What each policy was last loaded from.
    attempts: BTreeMap<String, Attempt>,
    unknown: BTreeSet<Id>,
}

/// A manifest file.
#[derive(Default)]
struct File {
    /// None until it has been read.
    stamp: Option<Stamp>,
    /// From the last time that it could be parsed.
    manifests: Vec<Manifest>,
    problem: Option<Problem>,
    /// While it cannot be parsed.
    text: String,
}

#[derive(PartialEq)]
struct Attempt {
    manifest: Manifest,
    module: Option<Stamp>,
    problem: Option<Problem>,
}

impl Directories {
    pub fn load(
        folders: &[PathBuf],
        engine: Engine,
        catalog: Arc<Catalog>,
    ) -> (Self, tokio::sync::watch::Receiver<Remote>) {
        let mut folders: Vec<_> =
            folders.iter().map(|path| std::path::absolute(path).unwrap_or(path.clone())).collect();
        folders.sort();
        folders.dedup();
        for folder in folders.iter().filter(|folder| !folder.exists()) {
            tracing::warn!(folder = %folder.display(), "the policy directory does not exist; it is read once it does");
        }
        let (remote, receiver) = tokio::sync::watch::channel(Remote::new());
        let (writers, files, attempts, unknown) = Default::default();
        let mut directories = Self { folders, engine, catalog, remote, writers, files, attempts, unknown };
        for _ in 0..20 {
            if directories.scan() {
                break;
            }
            std::thread::sleep(SETTLE);
        }
        (directories, receiver)
    }

    /// Brings the catalog in line with the files. False if some were passed over because they are being written.
    fn scan(&mut self) -> bool {
        let (mut paths, mut unknown) = (Vec::new(), BTreeMap::new());
        for folder in &self.folders {
            match files::list(folder) {
                Ok(listed) => paths.extend(listed),
                Err(error) => {
                    let message = format!("cannot list {}: {error}", folder.display());
                    unknown.insert(folder.clone(), Problem::new(SOURCE_UNAVAILABLE, message));
                }
            }
        }
        let (modules, manifests): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| manifest::is_module(path));
        self.files.retain(|path, _| manifests.contains(path));
        let mut settled = true;
        for path in manifests {
            let stamp = self.writers.stamp(&path);
            settled &= stamp != Stamp::Unsettled;
            self.files.entry(path.clone()).or_default().update(&path, stamp);
        }
        let wanted = self.wanted(&modules, settled);
        for (name, (manifest, problem)) in &wanted {
            settled &= self.attempt(name, manifest, problem.clone());
        }
        // Last, and only when all is read, so that a renamed policy or one that moves between files leaves no gap.
        let is_gone = |name: &String, attempt: &mut Attempt| {
            // A folder that cannot be listed has not said that anything is gone.
            let is_hidden = attempt.manifest.path.parent().is_some_and(|folder| unknown.contains_key(folder));
            settled && !is_hidden && !wanted.contains_key(name)
        };
        for (name, _) in self.attempts.extract_if(.., is_gone) {
            self.remote.send_if_modified(|remote| remote.remove(&name).is_some());
            self.catalog.remove(&Id::File(name));
        }
        let unread = self.files.iter().filter(|(_, file)| file.manifests.is_empty());
        unknown.extend(unread.filter_map(|(path, file)| Some((path.clone(), file.problem.clone()?))));
        self.report(unknown);
        settled
    }

    /// Each policy by name, with what keeps it from being loaded.
    fn wanted(&self, modules: &[PathBuf], all_read: bool) -> BTreeMap<String, (Manifest, Option<Problem>)> {
        let written =
            self.files.values().flat_map(|file| file.manifests.iter().map(|it| (it.clone(), file.problem.clone())));
        // A manifest may put its module in shadow, so no module stands alone that a manifest may be naming.
        let is_bare = |path: &&PathBuf| !self.files.values().any(|file| file.names(path));
        let bare = modules.iter().filter(is_bare).map(|path| Manifest::bare(path));
        let is_safe =
            |bare: &Manifest| all_read || self.attempts.get(&bare.name).is_some_and(|it| it.manifest == *bare);
        let mut wanted = BTreeMap::<_, (Manifest, _)>::new();
        for (manifest, problem) in written.chain(bare.filter(is_safe).map(|manifest| (manifest, None))) {
            if let Some((first, problem)) = wanted.get_mut(&manifest.name) {
                let (a, b, name) = (first.path.display(), manifest.path.display(), &manifest.name);
                *problem =
                    Some(Problem::new(INVALID_SPEC, format!("{a} and {b} both define {name}; rename or remove one")));
            } else {
                wanted.insert(manifest.name.clone(), (manifest, problem));
            }
        }
        wanted
    }

    /// Loads a policy unless it is as it was last time. False if its module is being written.
    fn attempt(&mut self, name: &str, manifest: &Manifest, problem: Option<Problem>) -> bool {
        let file = manifest.module_file();
        let module = file.as_ref().map(|file| self.writers.stamp(file));
        if module == Some(Stamp::Unsettled) {
            return false;
        }
        let attempt = Attempt { manifest: manifest.clone(), module, problem };
        if self.attempts.get(name) == Some(&attempt) {
            return true;
        }
        let ticket = self.catalog.want(&Id::File(name.into()), Intent::of(&manifest.spec, None));
        if attempt.problem.is_none() && Source::of(&manifest.spec).is_ok_and(|source| source.is_remote()) {
            self.remote.send_modify(|remote| drop(remote.insert(name.into(), (ticket, manifest.spec.clone()))));
        } else {
            self.remote.send_if_modified(|remote| remote.remove(name).is_some());
            let link = match (&attempt.problem, &attempt.module, &file) {
                (Some(problem), ..) => Err(problem.clone()),
                (_, Some(Stamp::Special), Some(file)) => {
                    Err(manifest::Error::invalid(file, "this is no plain file").into())
                }
                _ => manifest.link(&self.engine).map_err(Problem::from),
            };
            self.catalog.settle(&ticket, link.map(|link| Version::new(link, &manifest.spec)));
        }
        self.attempts.insert(name.into(), attempt);
        true
    }

    fn report(&mut self, places: BTreeMap<PathBuf, Problem>) {
        let mut unknown = BTreeSet::new();
        for (path, problem) in places {
            let id = Id::Unknown(path.display().to_string());
            self.catalog.unknown(&id, None, problem);
            unknown.insert(id);
        }
        self.unknown.difference(&unknown).for_each(|id| self.catalog.remove(id));
        self.unknown = unknown;
    }
}

impl File {
    fn update(&mut self, path: &Path, stamp: Stamp) {
        let may_pass = self.problem.as_ref().is_some_and(Problem::may_pass);
        if matches!(stamp, Stamp::Unsettled | Stamp::Special) || (self.stamp.as_ref() == Some(&stamp) && !may_pass) {
            return;
        }
        self.stamp = Some(stamp);
        let parsed = manifest::read_text(path).and_then(|text| {
            self.text = text;
            // A failed download or `>` leaves this. Commenting a policy out, or deleting its file, removes it.
            if self.text.is_empty() && !self.manifests.is_empty() {
                return Err(manifest::Error::invalid(path, "the file is empty; delete it to remove its policies"));
            }
            manifest::parse(&self.text, path)
        });
        match parsed {
            Ok(manifests) => (self.manifests, self.problem, self.text) = (manifests, None, String::new()),
            Err(error) => self.problem = Some(error.into()),
        }
    }

    fn names(&self, module: &Path) -> bool {
        let same = |file: PathBuf| {
            file == module || file.canonicalize().is_ok_and(|it| Some(it) == module.canonicalize().ok())
        };
        self.manifests.iter().filter_map(Manifest::module_file).any(same)
            || module.file_name().is_some_and(|name| self.text.contains(&*name.to_string_lossy()))
    }
}
