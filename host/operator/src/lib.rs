//! Watches, listeners and the carrying out of effects.
//!
//! While it leads, the operator routes what it watches to two tasks for each set. The *keeper* looks after the set's
//! own resource and its link to GitHub. The *driver* steps the set's [`pacer_core::fleet::Fleet`] and carries out its
//! effects. Sets share only bounded pools of connections, so a broken one delays no other.

mod cluster;
mod crds;
mod deployment;
mod election;
mod github;
mod http;
pub mod inspect;
mod metrics;
mod options;
mod problem;
mod router;
mod runner;
mod scale_set;
mod set;
mod term;

use std::sync::Arc;

use anyhow::Context;
use pacer_policies::{Policies, Scope};
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use options::{LogFormat, LogLevel, Options};

use cluster::Cluster;
use election::Election;
use metrics::Metrics;
use term::{Operator, Term};

const USER_AGENT: &str = concat!("pacer/", env!("CARGO_PKG_VERSION"));

/// Runs the operator until `stop`. It then closes its GitHub sessions and gives up its lease.
pub async fn run(options: Options, stop: CancellationToken) -> anyhow::Result<()> {
    for flag in options.without_effect() {
        tracing::warn!("{flag} is accepted for ARC's sake, and has no effect");
    }
    let mut registry = Registry::default();
    let metrics = Metrics::new(&mut registry, options.max_metric_series);
    let policies = tokio::task::block_in_place(|| Policies::new(options.policies.clone(), &mut registry))?;
    let (readiness, ready) = watch::channel(Err("starting".to_owned()));
    http::serve(&options, registry, ready).await?;

    let cluster = Cluster::connect(metrics.clone(), options.kubernetes_concurrency.into()).await;
    let cluster = cluster.context("cannot find a cluster; set KUBECONFIG, or run in a pod")?;
    let namespace = options.namespace.clone().unwrap_or_else(|| cluster.client().default_namespace().to_owned());
    let operator = Arc::new(Operator::new(options, namespace, cluster, policies, metrics)?);
    let (leading, is_leading) = watch::channel(false);
    let serve = async {
        crds::wait(&operator, &readiness).await;
        let scope = Scope { own_namespace: operator.namespace.clone(), watched: operator.options.watched() };
        let (operator, stop) = (operator.clone(), stop.clone());
        tokio::spawn(async move { operator.policies.run(operator.cluster.client(), scope, is_leading, stop).await });
    };
    if stop.run_until_cancelled(serve).await.is_some() {
        lead(&operator, &readiness, &leading, &stop).await;
    }
    tokio::task::block_in_place(|| operator.policies.flush());
    Ok(())
}

/// Stands by, leads, and stands by again when the lease or the CRDs are lost.
async fn lead(
    operator: &Arc<Operator>,
    readiness: &http::Readiness,
    leading: &watch::Sender<bool>,
    stop: &CancellationToken,
) {
    let mut election = Election::new(operator.clone());
    loop {
        let elected = async {
            operator.policies.synced().await;
            crds::wait(operator, readiness).await;
            readiness.send_replace(Ok(())).ok();
            election.win().await;
        };
        if stop.run_until_cancelled(elected).await.is_none() {
            return;
        }
        let term = Term::new(operator.clone());
        let set_leading = |now: bool| {
            leading.send_replace(now);
            operator.metrics.leader.set(i64::from(now));
        };
        set_leading(true);
        term.spawn(router::run(term.clone()));
        let lost = tokio::select! {
            () = election.keep() => true,
            () = crds::until_lost(operator) => false,
            () = stop.cancelled() => false,
        };
        set_leading(false);
        if lost {
            term.abort();
        } else {
            term.wind_down().await;
            election.resign().await;
        }
    }
}
