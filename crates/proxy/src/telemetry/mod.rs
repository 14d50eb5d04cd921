//! What the proxy counts, and how it shows the counts.

mod cell;
mod exposition;
mod stats;
mod throttle;

pub(crate) use cell::{Own, PerWorker};
pub(crate) use exposition::render_metrics;
pub(crate) use stats::{Resend, RouteStats, ServerStats, UpstreamStats, WorkerStats};
pub(crate) use throttle::Throttle;
