//! What the proxy counts and logs, and how it shows the counts.

mod access;
mod cell;
mod exposition;
mod failure;
mod handshakes;
mod histogram;
mod recent;
mod stats;
mod throttle;

use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::Semaphore;

pub(crate) use access::{AccessLog, Ending, Entry, LogFile, Outbox};
pub(crate) use cell::{Cell, Own, PerWorker};
pub(crate) use exposition::{METRICS_TYPE, render_metrics};
pub(crate) use failure::{Departure, Failure, Phase};
pub(crate) use handshakes::Handshake;
pub(crate) use histogram::Distribution;
pub(crate) use recent::{Answers, Recent};
pub(crate) use stats::{Resend, RouteStats, ServerStats, Statuses, UpstreamStats, WorkerStats};
pub(crate) use throttle::Throttle;

/// One value for the life of a proxy, shared by all of its snapshots.
pub(crate) struct Telemetry {
    pub(crate) started: SystemTime,
    pub(crate) access_log: AccessLog,
    /// For each worker, the places for questions that it has not answered yet.
    pub(crate) surveys: Box<[Arc<Semaphore>]>,
}

impl Telemetry {
    /// More than can be asking at once, so that only a stuck worker runs out of places.
    pub(crate) const SURVEYS: usize = 128;

    pub(crate) fn new(workers: usize) -> Self {
        let places = |_| Arc::new(Semaphore::new(Self::SURVEYS));
        Self {
            started: SystemTime::now(),
            access_log: AccessLog::default(),
            surveys: (0..workers).map(places).collect(),
        }
    }
}
