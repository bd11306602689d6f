//! Says when the directories are scanned.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio_util::sync::CancellationToken;

use super::Directories;
use super::files::SETTLE;

/// For what sends no event: a folder that is made later, a module elsewhere, a network file system.
const POLL: Duration = Duration::from_secs(1);
/// Saving a file may take several steps, one of which moves it away. A scan waits for this much quiet,
const QUIET: Duration = Duration::from_millis(100);
/// but no longer than this.
const LONGEST_DELAY: Duration = Duration::from_millis(500);

/// None ends the watch.
type Message = Option<Event>;

struct StopOnDrop(mpsc::Sender<Message>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.send(None).ok();
    }
}

impl Directories {
    /// Scans and compiles on a thread of its own, which a shutdown does not wait for.
    pub async fn watch(mut self, stop: CancellationToken) {
        if self.folders.is_empty() {
            return;
        }
        let (sender, messages) = mpsc::channel();
        let _stop = StopOnDrop(sender.clone());
        let watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            let is_read =
                |kind| matches!(kind, EventKind::Access(kind) if kind != AccessKind::Close(AccessMode::Write));
            if let Some(event) = event.ok().filter(|event| !is_read(event.kind)) {
                sender.send(Some(event)).ok();
            }
        });
        let watcher =
            watcher.inspect_err(|error| tracing::warn!("policy directories are polled, not watched: {error}"));
        std::thread::spawn(move || self.follow(watcher.ok(), &messages));
        stop.cancelled().await;
    }

    fn follow(&mut self, mut watcher: Option<RecommendedWatcher>, messages: &Receiver<Message>) -> Option<()> {
        let mut watched = vec![None; self.folders.len()];
        loop {
            if let Some(watcher) = &mut watcher {
                self.folders.iter().zip(&mut watched).for_each(|(folder, inode)| rewatch(watcher, folder, inode));
            }
            let mut wait = if self.scan() { POLL } else { SETTLE };
            let mut first = None;
            while first.is_none_or(|first: Instant| first.elapsed() < LONGEST_DELAY) {
                let event = match messages.recv_timeout(wait) {
                    Err(RecvTimeoutError::Timeout) => break,
                    message => message.ok()??,
                };
                // A folder that is made again may get its old inode, but not its old watch.
                for (_, inode) in self.folders.iter().zip(&mut watched).filter(|(it, _)| event.paths.contains(it)) {
                    *inode = None;
                }
                self.writers.observe(event);
                (wait, first) = (QUIET, first.or(Some(Instant::now())));
            }
        }
    }
}

/// Follows the folder's name to whichever folder has it now.
fn rewatch(watcher: &mut RecommendedWatcher, folder: &Path, watched: &mut Option<u64>) {
    let inode = folder.metadata().ok().map(|found| found.ino());
    if inode != std::mem::replace(watched, inode) {
        watcher.unwatch(folder).ok();
        if let (Some(_), Err(error)) = (inode, watcher.watch(folder, RecursiveMode::NonRecursive)) {
            tracing::warn!(folder = %folder.display(), "the policy directory is polled, not watched: {error}");
        }
    }
}
