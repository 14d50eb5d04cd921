//! How fast a pool may grow, and when growing further would not help.

use std::mem;
use std::time::{Duration, Instant};

/// Spreads the opening of connections over time, so that the first responses of a burst can free
/// connections for the rest of it. Replacing a closed connection is never held up.
pub(super) struct Pacer {
    ceiling: usize,
    raised_at: Instant,
}

impl Pacer {
    /// No request waits longer than this for the pacing.
    pub(super) const PATIENCE: Duration = Duration::from_millis(45);
    const BURST: usize = 32;
    const STEP: Duration = Duration::from_micros(500);
    /// After this long without growth, the next growth is a new burst.
    const CALM: Duration = Duration::from_secs(1);

    pub(super) fn new(now: Instant) -> Self {
        Self { ceiling: Self::BURST, raised_at: now }
    }

    pub(super) fn allows_another(&mut self, open: usize, now: Instant) -> bool {
        let waited = now.saturating_duration_since(self.raised_at);
        if waited > Self::CALM || (open >= self.ceiling && waited >= Self::STEP) {
            self.ceiling = open + Self::BURST.min(waited.div_duration_f32(Self::STEP) as usize);
            self.raised_at = now;
        }
        open < self.ceiling
    }
}

/// How many connections fast requests are spread over before they queue deeper instead.
///
/// A long wait on every connection has two possible causes. Either the server works on each
/// connection in parallel, and more of them would help; or it is saturated, and more would only
/// lose the batching. Times alone cannot tell these apart, so this tries another width now and
/// then, and keeps it if the throughput says so.
pub(in crate::engine) struct Width {
    links: usize,
    /// Some request of this epoch had to queue deeper than it should.
    crowded: bool,
    epoch_start: Instant,
    answered: usize,
    /// The width before the one on trial, and the responses a second that it gave.
    trial: Option<(usize, f64)>,
    next_trial: Instant,
    widen_next: bool,
}

impl Width {
    const LEAST: usize = 8;
    const EPOCH: Duration = Duration::from_millis(50);
    /// An epoch lasts until the server has been through its whole load this many times.
    const ROUNDS: usize = 8;
    const REST: Duration = Duration::from_secs(1);
    /// Twice the connections must give this much more throughput to be worth having.
    const GAIN: f64 = 1.25;

    pub(super) fn new(now: Instant) -> Self {
        Self {
            links: Self::LEAST,
            crowded: false,
            epoch_start: now,
            answered: 0,
            trial: None,
            next_trial: now,
            widen_next: true,
        }
    }

    pub(super) fn links(&self) -> usize {
        self.links
    }

    pub(super) fn note_crowding(&mut self) {
        self.crowded = true;
    }

    /// Counts a response, with `load` requests in flight and `filling` links taking fast ones.
    #[inline]
    pub(in crate::engine) fn note_response(&mut self, load: usize, filling: usize, now: Instant) {
        self.answered += 1;
        if self.answered > Self::ROUNDS * load
            && self.answered.is_multiple_of(16)
            && now >= self.epoch_start + Self::EPOCH
        {
            self.end_epoch(filling, now);
        }
    }

    fn end_epoch(&mut self, filling: usize, now: Instant) {
        let elapsed = now - mem::replace(&mut self.epoch_start, now);
        let rate = mem::take(&mut self.answered) as f64 / elapsed.as_secs_f64();
        let trial = self.trial.take();
        if !mem::take(&mut self.crowded) {
            self.links = self.links.min(2 * filling).max(Self::LEAST);
            self.widen_next = true;
            return;
        }
        if let Some((links_before, rate_before)) = trial {
            let kept = if self.widen_next {
                rate >= rate_before * Self::GAIN
            } else {
                rate * Self::GAIN > rate_before
            };
            if !kept {
                self.links = links_before;
                self.widen_next = !self.widen_next;
                self.next_trial = now + Self::REST;
                return;
            }
        }
        if now < self.next_trial {
            return;
        }
        if self.links == Self::LEAST && !mem::replace(&mut self.widen_next, true) {
            self.next_trial = now + Self::REST;
            return;
        }
        self.trial = Some((self.links, rate));
        self.links = if self.widen_next { self.links * 2 } else { Self::LEAST.max(self.links / 2) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a crowded server whose throughput depends on the width, and gives the widths seen.
    fn widths(
        width: &mut Width,
        now: &mut Instant,
        seconds: u64,
        rate: impl Fn(usize) -> u32,
    ) -> Vec<usize> {
        let (end, mut seen) = (*now + Duration::from_secs(seconds), Vec::new());
        while *now < end {
            *now += Duration::from_secs(1) / rate(width.links());
            width.note_crowding();
            width.note_response(100, width.links(), *now);
            seen.push(width.links());
        }
        seen
    }

    #[test]
    fn widens_while_that_raises_throughput_and_narrows_when_it_stops() {
        let mut now = Instant::now();
        let mut width = Width::new(now);
        let parallel = widths(&mut width, &mut now, 1, |links| 500 * links.min(64) as u32);
        assert_eq!(parallel.last(), Some(&64));
        widths(&mut width, &mut now, 4, |_| 10_000);
        let saturated = widths(&mut width, &mut now, 5, |_| 10_000);
        assert_eq!(saturated.iter().max(), Some(&16));
        assert!(saturated.iter().filter(|&&links| links == 8).count() > saturated.len() * 9 / 10);
    }

    #[test]
    fn a_burst_opens_a_few_connections_at_once_and_then_two_a_millisecond() {
        let start = Instant::now();
        let (mut pacer, mut open) = (Pacer::new(start), 0);
        for (millis, expected) in [(0, 32), (5, 42), (6, 44)] {
            while pacer.allows_another(open, start + Duration::from_micros(millis * 1001)) {
                open += 1;
            }
            assert_eq!(open, expected);
        }
        assert!(pacer.allows_another(open - 1, start + Duration::from_millis(6)));
    }
}
