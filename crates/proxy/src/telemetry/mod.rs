//! What the proxy counts and logs, and how it shows the counts.

mod access;
mod cell;
mod exposition;
mod failure;
mod histogram;
mod stats;
mod throttle;

use std::time::SystemTime;

pub(crate) use access::{AccessLog, Ending, Entry, Outbox};
pub(crate) use cell::{Own, PerWorker};
pub(crate) use exposition::{METRICS_TYPE, render_metrics};
pub(crate) use failure::{Departure, Failure, Phase};
pub(crate) use histogram::Distribution;
pub(crate) use stats::{Resend, RouteStats, ServerStats, Statuses, UpstreamStats, WorkerStats};
pub(crate) use throttle::Throttle;

/// One value for the life of a proxy, shared by all of its snapshots.
pub(crate) struct Telemetry {
    pub(crate) started: SystemTime,
    pub(crate) access_log: AccessLog,
}

impl Telemetry {
    pub(crate) fn new() -> Self {
        Self {
            started: SystemTime::now(),
            access_log: AccessLog::default(),
        }
    }
}
