//! Keeps one policy loaded: tries its spec, falls back on the last good version, and reports.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::DynamicObject;
use pacer_api::{RunnerPolicySpec, RunnerPolicyStatus};
use serde::Deserialize;
use tokio::sync::{mpsc, watch};

use super::Cluster;
use super::fetch::{Fetched, Fetcher};
use super::status::{self, Good, Report};
use crate::catalog::{Id, Ticket};
use crate::manifest::Source;
use crate::problem::Problem;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// What a policy should be.
#[derive(Clone)]
pub struct Order {
    /// New with each spec. None if the policy's namespace may have none.
    pub ticket: Option<Ticket>,
    pub spec: Result<RunnerPolicySpec, Problem>,
    /// None for a policy of a directory.
    pub resource: Option<Resource>,
}

/// A RunnerPolicy, as last seen.
#[derive(Clone)]
pub struct Resource {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub resource_version: u64,
    pub status: RunnerPolicyStatus,
}

impl Resource {
    pub fn of(object: &DynamicObject) -> Self {
        Self {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            generation: object.metadata.generation.unwrap_or_default(),
            resource_version: object.resource_version().and_then(|version| version.parse().ok()).unwrap_or_default(),
            status: RunnerPolicyStatus::deserialize(&object.data["status"]).unwrap_or_default(),
        }
    }
}

impl Order {
    fn generation(&self) -> i64 {
        self.resource.as_ref().map_or(0, |resource| resource.generation)
    }

    /// Whether `self` asks for more than `earlier` did, and is not only an echo of a status.
    fn supersedes(&self, earlier: &Self) -> bool {
        self.ticket != earlier.ticket || self.generation() != earlier.generation()
    }
}

pub struct Keeper {
    cluster: Arc<Cluster>,
    orders: watch::Receiver<Order>,
    fetcher: Fetcher,
    good: Option<Good>,
    /// So that a tag which still names a broken module does not have it compiled at every check.
    refused: Option<(Fetched, Problem)>,
    reports: watch::Sender<Option<Report>>,
    starting: Option<mpsc::Sender<()>>,
}

impl Keeper {
    pub fn new(
        cluster: Arc<Cluster>,
        id: &Id,
        orders: watch::Receiver<Order>,
        starting: Option<mpsc::Sender<()>>,
    ) -> Self {
        let fetcher = match id {
            Id::Resource { namespace, name } => Fetcher::new(cluster.clone(), namespace.clone(), name.clone()),
            _ => Fetcher::new(cluster.clone(), cluster.own_namespace.clone(), id.to_string()),
        };
        Self { cluster, orders, fetcher, good: None, refused: None, reports: watch::Sender::default(), starting }
    }

    pub async fn run(self) {
        let reporter = status::report(self.cluster.clone(), self.orders.clone(), self.reports.subscribe());
        tokio::join!(self.keep(), reporter);
    }

    async fn keep(mut self) {
        let (mut retry, mut leading) = (FIRST_RETRY, self.cluster.leading.clone());
        let first = self.orders.borrow().clone();
        let source = first.spec.as_ref().ok().and_then(|spec| Source::of(spec).ok());
        // A registry may take minutes to fail, and no set should wait for that.
        if matches!(source, Some(Source::Oci(_))) && self.restore(&first, &Problem::loading()).await == Ok(true) {
            self.starting = None;
        }
        loop {
            let order = self.orders.borrow().clone();
            let Some(outcome) = self.attempt(&order).await else { continue };
            let mut problem = outcome.err();
            let mut may_pass = problem.as_ref().is_some_and(Problem::may_pass);
            if let Some(problem) = &mut problem {
                if let Err(second) = self.restore(&order, problem).await {
                    may_pass |= second.may_pass();
                    let message = format!("{}; nor does the stored version load: {}", problem.message, second.message);
                    *problem = Problem::new(problem.reason, message);
                }
                order.ticket.as_ref().map(|ticket| self.cluster.shared.catalog.settle(ticket, Err(problem.clone())));
            }
            self.starting = None;
            let failed = problem.is_some();
            self.reports.send_replace(Some(Report {
                generation: order.generation(),
                good: self.good.clone(),
                problem,
            }));

            let wait = [may_pass.then_some(retry), self.tag_refresh(&order)].into_iter().flatten().min();
            retry = if may_pass { LONGEST_RETRY.min(retry * 2) } else { FIRST_RETRY };
            tokio::select! {
                _ = self.orders.wait_for(|newer| newer.supersedes(&order)) => retry = FIRST_RETRY,
                () = self.fetcher.source_changed() => {}
                () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => {}
                // The leader before may have loaded a version that this standby missed.
                Ok(()) = leading.changed(), if failed => {}
            }
        }
    }

    fn tag_refresh(&self, order: &Order) -> Option<Duration> {
        let source = Source::of(order.spec.as_ref().ok()?).ok()?;
        let interval = FIRST_RETRY.max(self.cluster.shared.options.policy_tag_refresh.into());
        matches!(source, Source::Oci(reference) if !reference.is_pinned()).then_some(interval)
    }

    /// Puts the order's spec in force. None if a newer order came before its module did.
    async fn attempt(&mut self, order: &Order) -> Option<Result<(), Problem>> {
        let spec = match &order.spec {
            Ok(spec) => spec,
            Err(problem) => return Some(Err(problem.clone())),
        };
        let fetched = tokio::select! {
            biased;
            fetched = self.fetcher.fetch(spec) => fetched,
            Ok(_) = self.orders.wait_for(|newer| newer.supersedes(order)) => return None,
        };
        Some(match fetched {
            Ok(fetched) => self.install(fetched, order.generation(), None, order).await,
            Err(problem) => Err(problem),
        })
    }

    /// Puts the version that the status names in force, unless the one in memory is as recent. True if it did.
    async fn restore(&mut self, order: &Order, problem: &Problem) -> Result<bool, Problem> {
        let Some(policy) = self.orders.borrow().resource.clone().filter(|_| order.ticket.is_some()) else {
            return Ok(false);
        };
        let is_newer = |stored| self.good.as_ref().is_none_or(|good| good.generation < stored);
        let Some(active) = policy.status.active.as_ref().filter(|active| is_newer(active.generation)) else {
            return Ok(false);
        };
        let fetched = self.fetcher.fetch_stored(&policy, active).await?;
        self.install(fetched, active.generation, Some(problem.clone()), order).await.map(|()| true)
    }

    async fn install(
        &mut self,
        fetched: Fetched,
        generation: i64,
        problem: Option<Problem>,
        order: &Order,
    ) -> Result<(), Problem> {
        if let Some((_, problem)) = self.refused.as_ref().filter(|(refused, _)| *refused == fetched) {
            return Err(problem.clone());
        }
        let checked = self.fetcher.check(&fetched).await;
        self.refused = checked.as_ref().err().map(|problem| (fetched.clone(), problem.clone()));
        let (catalog, version) = (&self.cluster.shared.catalog, checked?);
        if let Some(version) = order.ticket.as_ref().and_then(|ticket| catalog.update(ticket, Some(version), problem)) {
            self.good = Some(Good { generation, fetched, version });
        }
        Ok(())
    }
}
