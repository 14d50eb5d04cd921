//! How the caller describes a server at the moment of a pick.

use std::time::Duration;

/// Whether a server can take a request now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Candidate {
    /// Out of service: its keys move, and backups serve once every primary is down.
    Down,
    /// In service but without room: it keeps its keys, and backups stay out.
    Full,
    /// Able to take the request.
    Ready(Load),
}

/// How busy a ready server is.
///
/// ```
/// use std::time::Duration;
/// use throughline_lb::{Load, Share};
///
/// let load = Load::new(12).latency(Duration::from_millis(3)).share(Share::from_percent(40));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    pub(crate) in_flight: u32,
    pub(crate) latency: Duration,
    pub(crate) share: Share,
}

impl Load {
    /// A server with this many unanswered requests, an unknown latency and its full share.
    #[inline]
    pub const fn new(in_flight: u32) -> Self {
        Self { in_flight, latency: Duration::ZERO, share: Share::FULL }
    }

    /// Sets the latency, as [`PeakEwma::get`](crate::PeakEwma::get) gives it; zero means unknown.
    /// Only [`Policy::Latency`](crate::Policy::Latency) reads it.
    #[inline]
    #[must_use]
    pub const fn latency(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    /// Sets how far slow start has come, as [`Health::share`](crate::Health::share) gives it.
    #[inline]
    #[must_use]
    pub const fn share(self, share: Share) -> Self {
        Self { share, ..self }
    }
}

/// The part of its weight that a server carries during slow start, from 1% to 100%.
///
/// ```
/// use throughline_lb::Share;
///
/// assert_eq!(Share::from_percent(250), Share::FULL);
/// assert_eq!(Share::from_percent(0).percent(), 1);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Share(u8);

impl Share {
    /// The whole weight.
    pub const FULL: Self = Self(100);

    /// The nearest share to `percent`. None is zero, so a server that is ready can always be picked.
    #[inline]
    pub const fn from_percent(percent: u32) -> Self {
        match percent {
            0 => Self(1),
            1..100 => Self(percent as u8),
            _ => Self::FULL,
        }
    }

    /// The share as a number from 1 to 100.
    #[inline]
    pub const fn percent(self) -> u32 {
        self.0 as u32
    }

    /// Whether slow start is over.
    #[inline]
    pub const fn is_full(self) -> bool {
        self.0 == Self::FULL.0
    }

    /// This share of `weight`, in hundredths.
    #[inline]
    pub(crate) fn of(self, weight: u32) -> i64 {
        i64::from(weight) * i64::from(self.0)
    }
}

impl Default for Share {
    fn default() -> Self {
        Self::FULL
    }
}
