//! Every known policy, with its last good version. Sources write here, and judges select from here.
//!
//! A source first says what it [wants](Catalog::want), and later [settles](Catalog::settle) that with a version or a
//! problem. A version replaces the one before in one step. A problem leaves it in force.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use pacer_api::policy::Mode;
use pacer_api::{RunnerPolicySpec, Selector};
use pacer_core::decision::RunnerSet;
use pacer_core::guard::Origin;
use pacer_engine::{Link, STOCK};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use crate::metrics::Meter;
use crate::problem::{LOADING, Problem};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Id {
    /// A policy of a directory, by name.
    File(String),
    Resource {
        namespace: String,
        name: String,
    },
    /// A file, folder or namespace that cannot be read, and may hold any policy. It never has a version.
    Unknown(String),
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(name) | Self::Unknown(name) => f.write_str(name),
            Self::Resource { namespace, name } => write!(f, "{namespace}/{name}"),
        }
    }
}

/// Which sets a spec is meant for, whether it loads or not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Intent {
    /// None for a policy of the cluster.
    pub namespace: Option<String>,
    pub selector: Selector,
    pub mode: Mode,
}

impl Intent {
    pub fn of(spec: &RunnerPolicySpec, namespace: Option<String>) -> Self {
        // Nobody can tell which sets a malformed selector was meant for.
        let selector = spec.selector.clone().filter(|selector| selector.check().is_ok()).unwrap_or_default();
        Self { namespace, selector, mode: spec.mode }
    }
}

/// A policy that has passed its checks.
#[derive(Debug)]
pub struct Version {
    pub link: Link,
    pub selector: Selector,
    pub tally: Mutex<Tally>,
}

/// What this process has seen of a version's calls.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub failures: i64,
    pub disagreements: i64,
    pub last_failure: String,
}

impl Version {
    pub fn new(link: Link, spec: &RunnerPolicySpec) -> Self {
        Self { link, selector: spec.selector.clone().unwrap_or_default(), tally: Mutex::default() }
    }

    pub fn digest(&self) -> Option<&str> {
        self.link.module.as_ref().map(|module| module.digest())
    }
}

/// Whether both give the same answers at the same place of a chain.
pub fn same_link(a: &Link, b: &Link) -> bool {
    a.module.as_ref().map(|module| module.digest()) == b.module.as_ref().map(|module| module.digest())
        && (&a.name, &a.settings, a.origin, a.priority, a.mode) == (&b.name, &b.settings, b.origin, b.priority, b.mode)
}

/// The right to settle a policy. A later [`Catalog::want`] or a removal voids it.
#[derive(Clone, Debug, PartialEq)]
pub struct Ticket {
    id: Id,
    number: u64,
}

#[derive(Debug, Default)]
struct Record {
    ticket: u64,
    intent: Intent,
    good: Option<Arc<Version>>,
    problem: Option<Problem>,
    meter: Arc<Meter>,
}

/// A policy in force for a set.
pub struct Member {
    /// With the name by which logs and metrics know it, which is unique.
    pub link: Link,
    pub version: Arc<Version>,
    pub meter: Arc<Meter>,
}

/// A policy that is meant to be enforced on a set, and is not as its spec says.
pub struct Gap {
    pub name: String,
    pub message: String,
    pub has_good_version: bool,
}

#[derive(Debug, Default)]
pub struct Catalog {
    records: RwLock<BTreeMap<Id, Record>>,
    tickets: AtomicU64,
    revision: watch::Sender<u64>,
    pub stock_meter: Arc<Meter>,
}

impl Catalog {
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.revision.subscribe()
    }

    /// Rises after a change, so read it before what it stands for.
    pub fn revision(&self) -> u64 {
        *self.revision.borrow()
    }

    fn announce(&self) {
        self.revision.send_modify(|revision| *revision += 1);
    }

    pub fn want(&self, id: &Id, intent: Intent) -> Ticket {
        let number = self.tickets.fetch_add(1, Ordering::Relaxed);
        let mut records = self.records.write();
        let record = records.entry(id.clone()).or_default();
        let gaps_moved = record.problem.is_some() && record.intent != intent;
        (record.ticket, record.intent) = (number, intent);
        drop(records);
        if gaps_moved {
            self.announce();
        }
        Ticket { id: id.clone(), number }
    }

    /// Returns the version in force afterwards, or None if there is none or the ticket is void.
    pub fn settle(&self, ticket: &Ticket, outcome: Result<Version, Problem>) -> Option<Arc<Version>> {
        match outcome {
            Ok(version) => self.update(ticket, Some(version), None),
            Err(problem) => self.update(ticket, None, Some(problem)),
        }
    }

    /// Puts a version in force, if one is given, and says what keeps the spec from being so, if anything.
    pub fn update(&self, ticket: &Ticket, version: Option<Version>, problem: Option<Problem>) -> Option<Arc<Version>> {
        let mut records = self.records.write();
        let record = records.get_mut(&ticket.id).filter(|record| record.ticket == ticket.number)?;
        let is_known = |new: &Version| {
            record.good.as_ref().is_some_and(|good| same_link(&good.link, &new.link) && good.selector == new.selector)
        };
        let version = version.filter(|version| !is_known(version)).map(Arc::new);
        if version.is_none() && problem == record.problem {
            return record.good.clone();
        }
        let _freed_outside_the_lock = version.map(|version| record.good.replace(version));
        record.problem.clone_from(&problem);
        let good = record.good.clone();
        drop(records);
        self.announce();
        let (policy, digest) = (&ticket.id, good.as_ref().and_then(|good| good.digest()));
        match (problem, &good) {
            (Some(Problem { reason: LOADING, .. }), _) | (None, None) => {}
            (None, Some(good)) => tracing::info!(%policy, digest, mode = ?good.link.mode, "policy loaded"),
            (Some(problem), Some(_)) => {
                tracing::warn!(%policy, "policy not loaded, its last good version stays in force: {}", problem.message);
            }
            (Some(problem), None) => tracing::warn!(%policy, "policy not loaded: {}", problem.message),
        }
        good
    }

    /// Says that `place` may hold policies that are not known, for the sets of `namespace` or else for all.
    pub fn unknown(&self, place: &Id, namespace: Option<String>, problem: Problem) {
        self.settle(&self.want(place, Intent { namespace, ..Intent::default() }), Err(problem));
    }

    pub fn remove(&self, id: &Id) {
        let Some(record) = self.records.write().remove(id) else { return };
        self.announce();
        if record.good.is_some() {
            tracing::info!(policy = %id, "policy removed");
        }
    }

    pub fn select(&self, set: &RunnerSet) -> (Vec<Member>, Vec<Gap>) {
        let records = self.records.read();
        let (mut members, mut gaps) = (Vec::new(), Vec::new());
        for (id, Record { intent, good, problem, meter, .. }) in &*records {
            if intent.namespace.as_ref().is_some_and(|namespace| *namespace != set.namespace) {
                continue;
            }
            let name = || name(&records, id, intent);
            let in_force = good.as_ref().filter(|good| good.selector.matches(&set.labels));
            if let Some(version) = in_force {
                let origin = if intent.namespace.is_some() { Origin::Namespace } else { Origin::Cluster };
                let link = Link { name: name(), origin, ..version.link.clone() };
                members.push(Member { link, version: version.clone(), meter: meter.clone() });
            }
            let enforced = in_force.is_some_and(|good| good.link.mode == pacer_engine::Mode::Enforce)
                || (intent.mode == Mode::Enforce && intent.selector.matches(&set.labels));
            // While a restored version serves, the loading of its spec is no news.
            let is_news = |problem: &&Problem| enforced && (problem.reason != LOADING || good.is_none());
            if let Some(problem) = problem.as_ref().filter(is_news) {
                gaps.push(Gap { name: name(), message: problem.message.clone(), has_good_version: good.is_some() });
            }
        }
        (members, gaps)
    }

    /// The name of each policy, whether its spec is in force, and its counts.
    pub fn meters(&self) -> Vec<(String, bool, Arc<Meter>)> {
        let records = self.records.read();
        let policies = records.iter().map(|(id, record)| {
            (
                name(&records, id, &record.intent),
                record.good.is_some() && record.problem.is_none(),
                record.meter.clone(),
            )
        });
        [(STOCK.into(), true, self.stock_meter.clone())].into_iter().chain(policies).collect()
    }
}

/// A cluster's policy goes by its plain name, unless that is taken.
fn name(records: &BTreeMap<Id, Record>, id: &Id, intent: &Intent) -> String {
    match id {
        Id::File(name) if name == STOCK => format!("file:{name}"),
        Id::Resource { name, .. }
            if intent.namespace.is_none() && name != STOCK && !records.contains_key(&Id::File(name.clone())) =>
        {
            name.clone()
        }
        _ => id.to_string(),
    }
}
