//! What each worker counts about itself, its routes, its upstreams and their servers.

use super::Departure;
use super::cell::Cell;
use super::handshakes::HandshakeStats;
use super::histogram::{Durations, FineDurations};
use crate::cache::Outcome;
use crate::message::Refusal;

#[derive(Default)]
pub(crate) struct WorkerStats {
    pub(crate) clients: Cell,
    pub(crate) accepted: Cell,
    pub(crate) requests: Cell,
    pub(crate) busy_nanos: Cell,
    /// Bytes of bodies that have gone through a pipe.
    pub(crate) spliced: Cell,
    /// In the order of [`Refusal::REASONS`].
    pub(crate) refusals: [Cell; Refusal::REASONS.len()],
    pub(crate) departures: [Cell; Departure::ALL.len()],
    pub(crate) handshakes: HandshakeStats,
    pub(crate) cache_waiters: Cell,
    pub(crate) steering: SteeringStats,
}

impl WorkerStats {
    pub(crate) fn busy_seconds(&self) -> f64 {
        self.busy_nanos.get() as f64 / 1e9
    }
}

#[derive(Default)]
pub(crate) struct SteeringStats {
    /// Connections that this worker serves, by where the kernel received them.
    pub(crate) on_own_cpu: Cell,
    pub(crate) on_other_cpu: Cell,
    /// Connections that it accepted for another worker, by whether that could take them.
    pub(crate) handed_over: Cell,
    pub(crate) kept: Cell,
}

#[derive(Default)]
pub(crate) struct RouteStats {
    pub(crate) responses: Statuses,
    /// Bytes of bodies and tunnels, from clients and to them.
    pub(crate) received: Cell,
    pub(crate) sent: Cell,
    pub(crate) durations: Durations,
    pub(crate) cache: [Cell; Outcome::ALL.len()],
}

/// Final responses, from 1xx (a switch of protocols) to 5xx.
#[derive(Default)]
pub(crate) struct Statuses(pub(crate) [Cell; 5]);

impl Statuses {
    /// The index and the name of each.
    pub(crate) fn classes() -> impl Iterator<Item = (usize, &'static str)> {
        ["1xx", "2xx", "3xx", "4xx", "5xx"].into_iter().enumerate()
    }

    #[inline]
    pub(crate) fn count(&self, status: u16) {
        self.0[usize::from(status / 100).clamp(1, 5) - 1].add(1);
    }
}

#[derive(Default)]
pub(crate) struct UpstreamStats {
    pub(crate) queued: Cell,
    /// In the order of [`Resend::ALL`].
    pub(crate) resends: [Cell; Resend::ALL.len()],
    pub(crate) queue_waits: Durations,
}

/// Why a request is sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resend {
    /// It was the oldest on a connection that ended unannounced. Only this spends a retry.
    ConnectionLost,
    /// It was behind the request that a connection ended over.
    NeighbourFailed,
    AnnouncedClose,
    ConnectFailed,
    /// What came back could not be trusted to be its own response.
    Misframed,
    /// Its response was taking up a connection before its client could use it.
    Cancelled,
    /// It was behind a slow, large or endless response.
    Rescued,
}

impl Resend {
    pub(crate) const ALL: [Self; 7] = [
        Self::ConnectionLost,
        Self::NeighbourFailed,
        Self::AnnouncedClose,
        Self::ConnectFailed,
        Self::Misframed,
        Self::Cancelled,
        Self::Rescued,
    ];

    /// Every cause but a rescue, which is counted apart.
    pub(crate) fn retries() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|&cause| cause != Self::Rescued)
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::ConnectionLost => "connection_lost",
            Self::NeighbourFailed => "neighbour_failed",
            Self::AnnouncedClose => "announced_close",
            Self::ConnectFailed => "connect_failed",
            Self::Misframed => "misframed",
            Self::Cancelled => "cancelled",
            Self::Rescued => "rescued",
        }
    }
}

#[derive(Default)]
pub(crate) struct ServerStats {
    pub(crate) connections: Cell,
    pub(crate) in_flight: Cell,
    /// 1 while this worker gives the server no requests if it can help it.
    pub(crate) down: Cell,
    /// How many requests were on the connection, itself included, as each request was written.
    /// Bucket `n` ends at 2 to the power of `n`; the last has no end.
    pub(crate) depths: [Cell; Self::DEPTHS],
    pub(crate) depth_sum: Cell,
    pub(crate) connects: Cell,
    pub(crate) connect_failures: Cell,
    /// Bytes on the wire.
    pub(crate) sent: Cell,
    pub(crate) received: Cell,
    pub(crate) responses: Statuses,
    /// From the write of a request to the head of its response.
    pub(crate) latencies: FineDurations,
    /// Responses to requests that were written behind another.
    pub(crate) pipelined: Cell,
}

impl ServerStats {
    pub(crate) const DEPTHS: usize = 12;

    #[inline]
    pub(crate) fn count_depth(&self, depth: usize) {
        let bucket = depth.next_power_of_two().ilog2() as usize;
        self.depths[bucket.min(self.depths.len() - 1)].add(1);
        self.depth_sum.add(depth as u64);
    }
}
