//! Writes the log on a thread of its own. When the output cannot keep up, entries are dropped and counted.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;

use super::Entry;

const MAX_QUEUED_BYTES: usize = 16 << 20;
const LONGEST_FLUSH: Duration = Duration::from_secs(2);

enum Message {
    Line(Vec<u8>),
    Flush(mpsc::Sender<()>),
}

pub struct Writer {
    queue: mpsc::Sender<Message>,
    queued_bytes: Arc<AtomicUsize>,
    dropped: Counter,
}

impl Writer {
    /// `-` is standard output.
    pub fn open(path: &Path, max_bytes: usize, registry: &mut Registry) -> io::Result<Self> {
        let mut file = (path != Path::new("-")).then(|| CappedFile::open(path, max_bytes as u64)).transpose()?;
        let (queue, messages) = mpsc::channel();
        let (queued_bytes, dropped) = (Arc::<AtomicUsize>::default(), Counter::default());
        registry.register("pacer_decision_log_dropped", "Decisions that could not be logged", dropped.clone());
        let writer = Self { queue, queued_bytes: queued_bytes.clone(), dropped: dropped.clone() };
        let mut was_failing = false;
        let mut handle = move |message| match message {
            Message::Flush(done) => drop(done),
            Message::Line(line) => {
                let written = file.as_mut().map_or_else(|| io::stdout().write_all(&line), |file| file.append(&line));
                queued_bytes.fetch_sub(line.len(), Ordering::Relaxed);
                if let (Err(error), false) = (&written, was_failing) {
                    tracing::warn!("cannot write the decision log, so entries are dropped: {error}");
                }
                was_failing = written.is_err();
                dropped.inc_by(was_failing.into());
            }
        };
        std::thread::Builder::new().name("decision-log".into()).spawn(move || messages.iter().for_each(&mut handle))?;
        Ok(writer)
    }

    /// Never waits.
    pub fn write(&self, entry: &Entry) {
        let has_room = self.queued_bytes.load(Ordering::Relaxed) < MAX_QUEUED_BYTES;
        let queued = has_room.then(|| serde_json::to_vec(entry).ok()).flatten().is_some_and(|mut line| {
            line.push(b'\n');
            self.queued_bytes.fetch_add(line.len(), Ordering::Relaxed);
            self.queue.send(Message::Line(line)).is_ok()
        });
        self.dropped.inc_by((!queued).into());
    }

    pub fn flush(&self) {
        let (done, wait) = mpsc::channel();
        if self.queue.send(Message::Flush(done)).is_ok()
            && wait.recv_timeout(LONGEST_FLUSH) == Err(mpsc::RecvTimeoutError::Timeout)
        {
            tracing::warn!("the decision log is not written in full after {LONGEST_FLUSH:?}");
        }
    }
}

/// Becomes `PATH.1` before it would pass its cap, so the two together stay within twice that.
struct CappedFile {
    path: PathBuf,
    max_bytes: u64,
    /// None after an error, so that the next line opens it anew.
    file: Option<File>,
}

impl CappedFile {
    fn open(path: &Path, max_bytes: u64) -> io::Result<Self> {
        Ok(Self { path: path.into(), max_bytes, file: Some(open_at_a_new_line(path)?) })
    }

    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let length = line.len() as u64;
        // Looking at the path, not the handle, notices a log that somebody moved, emptied or deleted.
        let mut file = self.file.take();
        match fs::metadata(&self.path) {
            Ok(found) if found.is_file() && !self.is_a_stream() && found.len() + length > self.max_bytes => {
                if length > self.max_bytes {
                    return Err(io::Error::other("an entry is larger than --decision-log-max-size"));
                }
                let path = self.path.canonicalize()?;
                fs::rename(&path, path.with_added_extension("1"))?;
                file = None;
            }
            Ok(_) => {}
            Err(_) => file = None,
        }
        let mut file = file.map_or_else(|| open_at_a_new_line(&self.path), Ok)?;
        file.write_all(line)?;
        self.file = Some(file);
        Ok(())
    }

    /// `/dev/stdout` may lead to a plain file, which is not ours to move.
    fn is_a_stream(&self) -> bool {
        ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|place| self.path.starts_with(place))
    }
}

/// A crash or a full disk may have left half a line, which must not spoil the next.
fn open_at_a_new_line(path: &Path) -> io::Result<File> {
    let mut file = OpenOptions::new().append(true).create(true).open(path)?;
    if file.metadata().is_ok_and(|found| found.is_file() && found.len() > 0) {
        let (mut reader, mut last) = (File::open(path)?, [0]);
        reader.seek(SeekFrom::End(-1))?;
        reader.read_exact(&mut last)?;
        if last != *b"\n" {
            file.write_all(b"\n")?;
        }
    }
    Ok(file)
}
