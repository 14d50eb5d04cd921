//! What each worker counts about itself, its routes, its upstreams and their servers.

use super::cell::Cell;
use crate::message::Refusal;

#[derive(Default)]
pub(crate) struct WorkerStats {
    pub(crate) clients: Cell,
    /// In the order of [`Refusal::REASONS`].
    pub(crate) refusals: [Cell; Refusal::REASONS.len()],
}

#[derive(Default)]
pub(crate) struct RouteStats {
    /// Final responses, from 1xx (a switch of protocols) to 5xx.
    pub(crate) responses: [Cell; 5],
}

impl RouteStats {
    pub(crate) fn count_response(&self, status: u16) {
        self.responses[usize::from(status / 100).clamp(1, 5) - 1].add(1);
    }
}

#[derive(Default)]
pub(crate) struct UpstreamStats {
    pub(crate) queued: Cell,
    /// In the order of [`Resend::ALL`].
    pub(crate) resends: [Cell; Resend::ALL.len()],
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
    pub(crate) depths: [Cell; 12],
    pub(crate) depth_sum: Cell,
}

impl ServerStats {
    #[inline]
    pub(crate) fn count_depth(&self, depth: usize) {
        let bucket = depth.next_power_of_two().ilog2() as usize;
        self.depths[bucket.min(self.depths.len() - 1)].add(1);
        self.depth_sum.add(depth as u64);
    }
}
