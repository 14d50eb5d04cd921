//! An estimate of a server's latency that rises at once and falls gradually.

use std::time::{Duration, Instant};

const HALF_LIFE: Duration = Duration::from_secs(3);
/// Decay without end would make a silent server look infinitely fast.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(15);
/// Zero stands for unknown, so no estimate is below this.
const LEAST: Duration = Duration::from_nanos(1);

/// A moving average of latency that jumps to any higher sample, for
/// [`Policy::Latency`](crate::Policy::Latency).
///
/// Without samples it halves every 3 s and after 15 s is unknown again, so a server that was once slow
/// gets another try.
///
/// ```
/// use std::time::{Duration, Instant};
/// use throughline_lb::PeakEwma;
///
/// let (mut latency, now) = (PeakEwma::default(), Instant::now());
/// latency.observe(now, Duration::from_millis(2));
/// latency.observe(now, Duration::from_millis(500));
/// assert_eq!(latency.get(now), Duration::from_millis(500));
/// assert_eq!(latency.get(now + Duration::from_secs(3)), Duration::from_millis(250));
/// ```
#[derive(Clone, Debug, Default)]
pub struct PeakEwma {
    nanos: f64,
    observed_at: Option<Instant>,
}

impl PeakEwma {
    /// Records how long a response took. Record a timeout too, and leave out a quick failure: it would
    /// make a broken server look attractive.
    pub fn observe(&mut self, now: Instant, latency: Duration) {
        let sample = latency.as_secs_f64() * 1e9;
        self.nanos = match self.retained(now) {
            Some(retained) if sample < self.nanos => sample + (self.nanos - sample) * retained,
            _ => sample,
        };
        self.observed_at = self.observed_at.max(Some(now));
    }

    /// The estimate, or zero when there is none. The balancer takes zero as unknown, not as fast.
    pub fn get(&self, now: Instant) -> Duration {
        self.retained(now).map_or(Duration::ZERO, |retained| {
            Duration::from_nanos((self.nanos * retained + 0.5) as u64).max(LEAST)
        })
    }

    /// How much of the estimate still counts, if it is recent enough to count at all.
    fn retained(&self, now: Instant) -> Option<f64> {
        let age = now.saturating_duration_since(self.observed_at?);
        (age < FORGOTTEN_AFTER).then(|| (-age.div_duration_f64(HALF_LIFE)).exp2())
    }
}
