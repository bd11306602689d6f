//! The task that keeps a scale set at GitHub, holds its session and passes its messages to the driver.

mod connect;
mod poll;
mod repeats;

use std::sync::Arc;
use std::time::Duration;

use pacer_github::{ErrorKind, ScaleSet, Session};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::github::{Access, Hub};
use crate::metrics::SetMetrics;
use crate::problem::Problem;
use crate::set::{Set, Stored};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// The scale set as the resource describes it.
#[derive(Clone, PartialEq)]
pub struct Wanted {
    pub access: Access,
    pub name: String,
    /// Empty for the default group, or the one that the scale set is in.
    pub group: String,
    pub labels: Vec<String>,
    /// If so, nothing is created.
    pub deleting: bool,
}

/// How the link to GitHub stands.
#[derive(Clone, Default, PartialEq)]
pub struct Link {
    /// Whether GitHub has been asked about the stored scale set and session, so that these fields replace them.
    pub settled: bool,
    pub scope: String,
    pub scale_set: Option<ScaleSet>,
    pub session_id: Option<String>,
    /// False while there are no credentials that GitHub accepts.
    pub usable: bool,
    pub problem: Option<Problem>,
}

/// Dropping it closes the session.
pub struct Listener {
    wanted: watch::Sender<Option<Wanted>>,
    link: watch::Receiver<Link>,
    stop: Option<DropGuard>,
}

impl Listener {
    /// `id` and `name` are those of the scale set as the resource's annotations have them.
    pub fn start(
        set: Arc<Set>,
        metrics: Arc<SetMetrics>,
        stored: Stored,
        id: Option<i64>,
        name: Option<String>,
    ) -> Self {
        let (wanted, link) = (watch::Sender::new(None), watch::Sender::new(Link::default()));
        let (stop, receiver) = (set.term.ending.child_token(), link.subscribe());
        let inherited =
            id.map(|id| connect::Inherited { id, name, scope: stored.scope, session_id: stored.session_id });
        let task = Task {
            set: set.clone(),
            metrics,
            link,
            inherited,
            hub: None,
            session: None,
            inbox: Default::default(),
            verified: None,
        };
        set.term.spawn_closing(task.run(wanted.subscribe(), stop.clone()));
        Self { wanted, link: receiver, stop: Some(stop.drop_guard()) }
    }

    pub fn want(&self, wanted: Option<Wanted>) {
        if *self.wanted.borrow() != wanted {
            self.wanted.send_replace(wanted);
        }
    }

    pub fn link(&mut self) -> Link {
        self.link.borrow_and_update().clone()
    }

    pub async fn changed(&mut self) {
        if self.link.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Closes the session, and returns how the link stood in the end.
    pub async fn stop(&mut self) -> Link {
        self.stop = None;
        while self.link.changed().await.is_ok() {}
        self.link()
    }
}

struct Task {
    set: Arc<Set>,
    metrics: Arc<SetMetrics>,
    link: watch::Sender<Link>,
    /// What a predecessor stored, until it has been dealt with.
    inherited: Option<connect::Inherited>,
    hub: Option<Arc<Hub>>,
    session: Option<Session>,
    inbox: parking_lot::Mutex<poll::Inbox>,
    /// What the scale set was last brought in line with.
    verified: Option<Wanted>,
}

/// Why the listener has to start over.
enum Fault {
    GitHub(pacer_github::Error),
    Local(Problem),
}

impl From<pacer_github::Error> for Fault {
    fn from(error: pacer_github::Error) -> Self {
        Self::GitHub(error)
    }
}

impl Task {
    async fn run(mut self, mut wishes: watch::Receiver<Option<Wanted>>, stop: CancellationToken) {
        let mut failures = 0u32;
        while !stop.is_cancelled() {
            let Some(wanted) = wishes.borrow_and_update().clone() else {
                self.close().await;
                self.update(|link| link.usable = false);
                stop.run_until_cancelled(wishes.changed()).await;
                continue;
            };
            // Never interrupted: a session that is opened and not kept would block the next one.
            let mut result = self.connect(&wanted).await;
            if let Ok(session) = &result {
                let (session, began) = (session.clone(), tokio::time::Instant::now());
                tokio::select! {
                    ended = self.listen(&session, &wanted) => result = ended.map(|()| session.clone()),
                    () = self.set.doubt.notified() => self.verified = None,
                    _ = wishes.changed() => {}
                    () = stop.cancelled() => {}
                }
                failures *= u32::from(result.is_err() && began.elapsed() < LONGEST_PAUSE);
            }
            let Err(fault) = result else { continue };
            failures += 1;
            let pause = Duration::from_millis(125 << failures.min(7)).min(LONGEST_PAUSE);
            let pause =
                self.recover(fault, &wanted, failures).await.unwrap_or(pause.mul_f64(0.75 + fastrand::f64() / 4.0));
            stop.run_until_cancelled(tokio::time::timeout(pause, wishes.changed())).await;
        }
        self.close().await;
    }

    /// Notes what a fault means. Returns how long GitHub wants to be left alone, if it said.
    async fn recover(&mut self, fault: Fault, wanted: &Wanted, failures: u32) -> Option<Duration> {
        let error = match fault {
            Fault::GitHub(error) => error,
            Fault::Local(problem) => {
                self.update(|link| (link.usable, link.problem) = (false, Some(problem)));
                return None;
            }
        };
        tracing::info!(set = %self.set.key, "{error}");
        let kind = error.kind();
        let refused = matches!(kind, ErrorKind::Unauthorized | ErrorKind::Forbidden | ErrorKind::NotFound);
        if refused {
            self.set.keyring.doubt(&wanted.access).await;
        }
        if refused || kind == ErrorKind::ScaleSetNotFound {
            self.verified = None;
        }
        if matches!(kind, ErrorKind::SessionLost | ErrorKind::ScaleSetNotFound) {
            self.close().await;
        }
        // These mend themselves at the next try, and so are news only if they do not.
        let routine = matches!(kind, ErrorKind::SessionLost | ErrorKind::ScaleSetNotFound | ErrorKind::Unavailable);
        if !routine || failures > 1 {
            self.update(|link| (link.usable, link.problem) = (link.usable && !refused, Some(Problem::from(&error))));
        }
        // A new credential has a limit of its own, and the client keeps the pause meanwhile.
        error.retry_after().map(|pause| pause.min(LONGEST_PAUSE))
    }

    fn update(&self, change: impl FnOnce(&mut Link)) {
        self.link.send_if_modified(|link| {
            let before = link.clone();
            change(link);
            *link != before
        });
    }

    /// A session that cannot be closed now is closed by its id before the next one is opened.
    async fn close(&mut self) {
        let Some(session) = self.session.take() else { return };
        match session.close().await {
            Ok(()) => self.update(|link| link.session_id = None),
            Err(error) => tracing::warn!(set = %self.set.key, "{error}"),
        }
    }
}
