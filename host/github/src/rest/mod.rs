//! The REST API, which persistent runners use.

pub(crate) mod jobs;
mod pages;
pub(crate) mod runners;

use parking_lot::Mutex;
use tokio::time::Instant;

use self::pages::PageCache;

#[derive(Default)]
pub(crate) struct RestState {
    runners: PageCache<runners::RestRunner>,
    runs: PageCache<jobs::Run>,
    jobs: PageCache<jobs::ListedJob>,
    /// When the credential last proved that it can see the scope's runners.
    runners_seen: Mutex<Option<Instant>>,
}
