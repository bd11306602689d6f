//! The harness of the end-to-end tests. A test takes a [`World`], and states only what differs from the defaults.
//!
//! Fixtures panic on failure, with the cause. A failing test prints its operator's last output and its world's state.

pub mod charts;
mod cluster;
mod fixtures;
mod kinds;
mod metrics;
mod operator;
mod proxy;
mod world;

use std::time::Duration;

pub use anyhow::{Context, Result, bail, ensure};
pub use pacer_testbed::{
    control_plane::AuditEvent,
    github::{Backend, GitHub, JobCounts, JobSpec, Op, Outcome, Scope, Settings},
    node::NodeSpec,
};
pub use serde_json::{Value, json};

pub use self::{
    cluster::{Cluster, repository_root},
    fixtures::{Policy, RunnerSet},
    kinds::{Condition, Kind, Object},
    metrics::Metrics,
    operator::{Operator, isolated_command},
    proxy::{Proxy, ProxyRequest},
    world::{ACCOUNT, CREDENTIALS, World, WorldBuilder},
};

/// Long enough for anything that should happen at once, on a loaded machine.
pub const SOON: Duration = Duration::from_secs(60);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Tries until the check succeeds, and returns its value. Panics with the last complaint when time is up.
pub async fn eventually<T>(what: &str, patience: Duration, check: impl AsyncFnMut() -> Result<T>) -> T {
    pacer_testbed::wait_for(what, patience, check).await.or_fail("a wait")
}

/// Checks again and again for this long, and panics at the first complaint.
pub async fn holds_for(what: &str, duration: Duration, mut check: impl AsyncFnMut() -> Result<()>) {
    let start = tokio::time::Instant::now();
    loop {
        let elapsed = start.elapsed();
        if let Err(complaint) = check().await {
            panic!("after {elapsed:.1?} it no longer held that {what}: {complaint:#}");
        }
        if elapsed >= duration {
            return;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Like `expect`, with the chain of causes on one line.
trait OrFail<T> {
    fn or_fail(self, doing: &str) -> T;
}

impl<T, E: Into<anyhow::Error>> OrFail<T> for Result<T, E> {
    #[track_caller]
    fn or_fail(self, doing: &str) -> T {
        self.unwrap_or_else(|error| panic!("{doing} failed: {:#}", error.into()))
    }
}
