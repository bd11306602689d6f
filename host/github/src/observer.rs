//! A hook for metrics.

use std::time::Duration;

use jiff::Timestamp;

/// Told of every request that is attempted, retries and authentication included. It must not block.
pub trait Observer: Send + Sync + 'static {
    fn observe(&self, exchange: &Exchange<'_>);
}

impl<F: Fn(&Exchange<'_>) + Send + Sync + 'static> Observer for F {
    fn observe(&self, exchange: &Exchange<'_>) {
        self(exchange);
    }
}

#[derive(Clone, Debug)]
pub struct Exchange<'a> {
    /// One of a small fixed set, such as `poll` or `remove_runner`.
    pub operation: &'static str,
    /// The client's [`ConfigUrl::scope_key`](crate::ConfigUrl::scope_key).
    pub scope: &'a str,
    /// `None` when no whole reply came.
    pub status: Option<u16>,
    pub duration: Duration,
    pub rate_limit: Option<RateLimit>,
}

/// The `x-ratelimit-*` headers of a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RateLimit {
    pub remaining: u64,
    pub limit: Option<u64>,
    pub reset: Option<Timestamp>,
    /// The budget that the figures are of, such as `core` or `actions_runner_registration`.
    pub resource: Option<String>,
}
