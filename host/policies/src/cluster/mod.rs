//! Policies from the cluster: RunnerPolicies, and the modules that they keep in ConfigMaps and registries.
//!
//! One supervisor watches the resources. Each policy has a task of its own, a [`keeper`], so that a slow registry
//! holds up no other.

mod config_map;
mod copies;
mod fetch;
mod keeper;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use pacer_api::{RunnerPolicy, RunnerPolicySpec};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::catalog::{Id, Intent, Ticket};
use crate::problem::{INVALID_SPEC, NAMESPACE_NOT_ALLOWED, Problem, SOURCE_UNAVAILABLE};
use crate::{Scope, Shared, directory, manifest, oci};
use keeper::{Keeper, Order, Resource};

/// What every task of this source uses.
struct Cluster {
    shared: Arc<Shared>,
    client: kube::Client,
    own_namespace: String,
    leading: watch::Receiver<bool>,
    registry: oci::Client,
    /// The engine compiles one module at a time. Those that wait should not each hold a thread.
    compiler: Arc<Semaphore>,
    census: watch::Sender<copies::Census>,
}

/// A namespace, or None for all.
type Area = Option<String>;

struct Supervisor {
    cluster: Arc<Cluster>,
    kept: BTreeMap<Id, Kept>,
    /// Areas whose first list has neither come nor failed.
    awaited: BTreeSet<Area>,
    listed: BTreeSet<Area>,
    /// What each list that is under way has shown so far.
    listing: BTreeMap<Area, BTreeSet<Id>>,
    /// Each keeper that starts before the first lists are in has a clone, and drops it after its first attempt.
    starting: Option<mpsc::Sender<()>>,
}

struct Kept {
    uid: Option<String>,
    orders: watch::Sender<Order>,
    _task: AbortOnDropHandle<()>,
}

pub async fn run(shared: Arc<Shared>, client: kube::Client, scope: Scope, leading: watch::Receiver<bool>) {
    let Scope { own_namespace, watched } = scope;
    let areas: BTreeSet<Area> = match watched {
        Some(watched) => watched.into_iter().chain([own_namespace.clone()]).map(Some).collect(),
        None => [None].into(),
    };
    // As plain JSON, so that one unreadable object cannot stall the watch.
    let kind = ApiResource::erase::<RunnerPolicy>(&());
    let mut events = futures::stream::select_all(areas.iter().cloned().map(|area| {
        let api = match &area {
            Some(namespace) => Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &kind),
            None => Api::all_with(client.clone(), &kind),
        };
        watcher::watcher(api, watcher::Config::default())
            .default_backoff()
            .map(move |event| (area.clone(), event))
            .boxed()
    }));
    let (registry, compiler) = (oci::Client::new(shared.options.access()), Arc::new(Semaphore::new(1)));
    let (mut remote, census) = (shared.remote.clone(), watch::Sender::default());
    let cluster =
        Arc::new(Cluster { shared: shared.clone(), client, own_namespace, leading, registry, compiler, census });
    let _sweeper = AbortOnDropHandle::new(tokio::spawn(copies::sweep(cluster.clone())));
    let (starting, mut started) = mpsc::channel(1);
    let (kept, listed, listing) = Default::default();
    let mut supervisor = Supervisor { cluster, kept, awaited: areas, listed, listing, starting: Some(starting) };
    supervisor.awaited.iter().for_each(|area| supervisor.blind(area, Problem::loading()));
    supervisor.follow_directories(&remote.borrow_and_update().clone());
    loop {
        tokio::select! {
            Some((area, event)) = events.next() => supervisor.handle(area, event),
            Ok(()) = remote.changed() => supervisor.follow_directories(&remote.borrow_and_update().clone()),
            None = started.recv(), if !*shared.synced.borrow() => drop(shared.synced.send_replace(true)),
            else => return,
        }
    }
}

fn id_of(object: &DynamicObject) -> Id {
    Id::Resource { namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
}

fn place(area: &Area) -> Id {
    Id::Unknown(format!("{}/*", area.as_deref().unwrap_or("*")))
}

/// The API server's own words, without the client's wrapping.
fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    let mut chain = std::iter::successors(Some(error), |error| error.source());
    match chain.find_map(|error| error.downcast_ref::<kube::Error>()) {
        Some(kube::Error::Api(status)) => status.message.trim().into(),
        _ => oci::root_cause(error),
    }
}

impl Supervisor {
    fn handle(&mut self, area: Area, event: watcher::Result<Event<DynamicObject>>) {
        match event {
            Ok(Event::Init) => drop(self.listing.insert(area, BTreeSet::new())),
            Ok(Event::InitApply(object)) => {
                self.listing.entry(area).or_default().insert(id_of(&object));
                self.apply(&object);
            }
            Ok(Event::InitDone) => {
                let seen = self.listing.remove(&area).unwrap_or_default();
                let is_here =
                    |id: &&Id| matches!(id, Id::Resource { namespace, .. } if copies::covers(&area, namespace));
                let gone: Vec<_> = self.kept.keys().filter(is_here).filter(|id| !seen.contains(id)).cloned().collect();
                gone.iter().for_each(|id| self.remove(id));
                self.cluster.shared.catalog.remove(&place(&area));
                self.awaited.remove(&area);
                self.listed.insert(area.clone());
                self.cluster.census.send_modify(|census| census.areas.clone_from(&self.listed));
            }
            Ok(Event::Apply(object)) => self.apply(&object),
            Ok(Event::Delete(object)) => self.remove(&id_of(&object)),
            // What was listed stays in force. The operator's own watches report an API server that is away.
            Err(error) if self.listed.contains(&area) => tracing::debug!("watching RunnerPolicies: {}", cause(&error)),
            Err(error) => {
                let remedy = "check that Pacer's CRDs are applied, and the operator's rights";
                let message = format!("cannot list RunnerPolicies: {}; {remedy}", cause(&error));
                self.blind(&area, Problem::new(SOURCE_UNAVAILABLE, message));
                self.awaited.remove(&area);
            }
        }
        self.starting.take_if(|_| self.awaited.is_empty());
    }

    /// Whose sets a namespace's policies are for: Ok(None) for all, and an error for none.
    fn reach(&self, namespace: &str) -> Result<Option<String>, Problem> {
        let Cluster { own_namespace, shared, .. } = &*self.cluster;
        if namespace == own_namespace {
            Ok(None)
        } else if shared.options.policy_namespace.iter().any(|allowed| allowed == namespace) {
            Ok(Some(namespace.into()))
        } else {
            let remedy =
                format!("start the operator with --policy-namespace {namespace}, or move it to {own_namespace}");
            Err(Problem::new(NAMESPACE_NOT_ALLOWED, format!("policies in this namespace have no effect; {remedy}")))
        }
    }

    fn blind(&self, area: &Area, problem: Problem) {
        if let Ok(reach) = area.as_ref().map_or(Ok(None), |namespace| self.reach(namespace)) {
            self.cluster.shared.catalog.unknown(&place(area), reach, problem);
        }
    }

    fn apply(&mut self, object: &DynamicObject) {
        let (id, resource) = (id_of(object), Resource::of(object));
        if self.kept.get(&id).is_some_and(|kept| kept.uid.as_ref() != Some(&resource.uid)) {
            self.remove(&id);
        }
        let is_same = |order: &Order| order.resource.as_ref().is_some_and(|it| it.generation == resource.generation);
        if let Some(kept) = self.kept.get(&id).filter(|kept| is_same(&kept.orders.borrow())) {
            return kept.orders.send_modify(|order| order.resource = Some(resource));
        }
        let spec = manifest::typed::<RunnerPolicySpec>(&object.data["spec"]);
        let spec = spec.map_err(|cause| Problem::new(INVALID_SPEC, format!("spec: {cause}")));
        let (ticket, spec) = match self.reach(&resource.namespace) {
            Ok(reach) => {
                let intent = Intent::of(spec.as_ref().unwrap_or(&RunnerPolicySpec::default()), reach);
                (Some(self.cluster.shared.catalog.want(&id, intent)), spec)
            }
            Err(problem) => (None, Err(problem)),
        };
        self.cluster.census.send_if_modified(|census| census.uids.insert(resource.uid.clone()));
        self.order(id, Order { ticket, spec, resource: Some(resource) });
    }

    fn follow_directories(&mut self, remote: &directory::Remote) {
        self.kept.retain(|id, _| !matches!(id, Id::File(name) if !remote.contains_key(name)));
        for (name, (ticket, spec)) in remote {
            self.order(
                Id::File(name.clone()),
                Order { ticket: Some(ticket.clone()), spec: Ok(spec.clone()), resource: None },
            );
        }
    }

    fn order(&mut self, id: Id, order: Order) {
        if let Some(kept) = self.kept.get(&id) {
            return drop(kept.orders.send_replace(order));
        }
        // It may have been in force before this process, so sets must not go on as if it were not there.
        let was_there = self.starting.is_some() || order.resource.as_ref().is_some_and(|it| it.status.active.is_some());
        let mark = |ticket: &Ticket| self.cluster.shared.catalog.settle(ticket, Err(Problem::loading()));
        order.ticket.as_ref().filter(|_| was_there).and_then(mark);
        let uid = order.resource.as_ref().map(|resource| resource.uid.clone());
        let (orders, receiver) = watch::channel(order);
        let keeper = Keeper::new(self.cluster.clone(), &id, receiver, self.starting.clone());
        self.kept.insert(id, Kept { uid, orders, _task: AbortOnDropHandle::new(tokio::spawn(keeper.run())) });
    }

    fn remove(&mut self, id: &Id) {
        if let Some(uid) = self.kept.remove(id).and_then(|kept| kept.uid) {
            self.cluster.census.send_if_modified(|census| census.uids.remove(&uid));
        }
        self.cluster.shared.catalog.remove(id);
    }
}
