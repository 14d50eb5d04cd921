//! The access log: where it goes, and how that is changed while the proxy runs.
//!
//! A worker keeps an [`Entry`] for each request, and at the request's end writes it as a line into
//! its own [`Outbox`]. Whole batches of lines pass through a bounded queue to a thread that writes
//! them out, so a full disk or a stuck pipe costs lines and never a worker's time.

mod clock;
mod entry;
mod escape;
mod line;
mod outbox;
mod writer;

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use tracing::{error, info};

pub(crate) use entry::Entry;
pub(crate) use line::Ending;
pub(crate) use outbox::Outbox;
use writer::Queue;

use crate::config;

/// One value for the life of a proxy. It has a thread only while there is somewhere to write.
#[derive(Default)]
pub(crate) struct AccessLog {
    queue: Mutex<Option<Arc<Queue>>>,
    tally: Arc<Tally>,
}

/// A destination that has been opened and is not in use yet.
pub(crate) struct LogFile {
    queue: Option<Arc<Queue>>,
    /// Takes over from the file that the queue's thread has, if the destination stays the same.
    reopened: Option<File>,
}

/// What has become of the lines so far.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LineCounts {
    pub(crate) written: u64,
    pub(crate) queue_full: u64,
    pub(crate) write_failed: u64,
}

/// Touched once for a batch, never for a line.
#[derive(Default)]
struct Tally {
    written: AtomicU64,
    queue_full: AtomicU64,
    write_failed: AtomicU64,
    /// Batches that are queued or being written.
    under_way: AtomicUsize,
}

impl AccessLog {
    /// The part of a change that can fail. The log goes on as before until [`Self::switch_to`].
    pub(crate) fn open(&self, settings: &config::Log) -> io::Result<LogFile> {
        let destination = &settings.access;
        let (queue, reopened) = match (writer::open(destination)?, self.current()) {
            (None, _) => (None, None),
            (file, Some(queue)) if queue.destination == *destination => (Some(queue), file),
            (Some(file), _) => (Some(Queue::start(destination, file, &self.tally)?), None),
        };
        Ok(LogFile { queue, reopened })
    }

    /// Each worker follows as it takes up its next configuration. The last destination gets the
    /// lines that were meant for it, and is then closed.
    pub(crate) fn switch_to(&self, LogFile { queue, reopened }: LogFile) {
        if let (Some(queue), Some(file)) = (&queue, reopened) {
            queue.replace_file(file);
        }
        *self.lock() = queue;
    }

    /// Opens the file again by its name, as is needed once it has been rotated.
    pub(crate) fn reopen(&self) {
        let Some(queue) = self.current() else { return };
        match writer::open(&queue.destination) {
            Ok(file) => {
                file.into_iter().for_each(|file| queue.replace_file(file));
                info!("reopened the access log");
            }
            Err(cause) => error!(%cause, "keeping the access log that is open"),
        }
    }

    /// Waits until what the workers have handed over is written. One that ends hands over all.
    pub(crate) fn flush(&self, timeout: Duration) {
        let end = Instant::now() + timeout;
        while self.tally.under_way.load(Acquire) > 0 && Instant::now() < end {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// A worker's way into the log; `None` while the log is off.
    pub(crate) fn outbox(&self, format: config::AccessFormat) -> Option<Outbox> {
        Some(Outbox::new(self.current()?, format))
    }

    pub(crate) fn counts(&self) -> LineCounts {
        LineCounts {
            written: self.tally.written.load(Relaxed),
            queue_full: self.tally.queue_full.load(Relaxed),
            write_failed: self.tally.write_failed.load(Relaxed),
        }
    }

    fn current(&self) -> Option<Arc<Queue>> {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Arc<Queue>>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
