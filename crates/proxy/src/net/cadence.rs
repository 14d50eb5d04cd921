//! Keeps a crowded worker's turns a little apart, as a network card does with its interrupts.
//!
//! A worker that keeps up with its clients wakes for every request, and so pays for a wake-up, an
//! `epoll_wait` and a backend write each time. The pause that makes batches of them is always a
//! small part of the time between one client's requests, and few clients get none.

use std::ops::Range;
use std::time::{Duration, Instant};

/// Clients are counted for this long, and the count sets the period for as long again.
const CENSUS: Duration = Duration::from_millis(16);
/// The period is at most this part of the time between two events of one client, on average over
/// all events.
const SHARE: u32 = 16;
/// A period in which fewer requests or events than this are expected is not worth anyone's wait.
const LEAST_BATCH: u32 = 3;
/// A shorter sleep costs more than the turn that it saves.
const LEAST_PAUSE: Duration = Duration::from_micros(20);

pub(super) struct Cadence {
    /// The longest period allowed.
    limit: Duration,
    /// The least time from the start of one turn to the start of the next.
    period: Duration,
    census_start: Instant,
    /// The worker's count of requests, then and now.
    requests: Range<u64>,
    events: u32,
    /// The square of each client's events, summed.
    squares: u64,
    /// Numbers the censuses.
    census: u16,
    /// One for each place of a client. A client that reconnects for each request gets the same
    /// place again, and so is no crowd.
    tallies: Vec<Tally>,
}

/// A client's events in the last census in which it had any.
#[derive(Clone, Copy, Default)]
struct Tally {
    census: u16,
    events: u16,
}

impl Cadence {
    pub(super) fn new(limit: Duration, now: Instant) -> Self {
        Self {
            limit,
            period: Duration::ZERO,
            census_start: now,
            requests: 0..0,
            events: 0,
            squares: 0,
            census: 0,
            tallies: Vec::new(),
        }
    }

    pub(super) fn set_limit(&mut self, limit: Duration) {
        self.limit = limit;
        self.period = self.period.min(limit);
    }

    /// Counts an event on the socket of the client in `place`.
    #[inline]
    pub(super) fn note_client(&mut self, place: usize) {
        if self.tallies.len() <= place {
            self.tallies.resize(place + 1, Tally::default());
        }
        let tally = &mut self.tallies[place];
        let earlier = if tally.census == self.census { tally.events } else { 0 };
        *tally = Tally { census: self.census, events: earlier.saturating_add(1) };
        self.events += 1;
        self.squares += 2 * u64::from(earlier) + 1;
    }

    /// Takes the worker's count of requests. One event may bring many, from a client that
    /// pipelines or speaks HTTP/2.
    #[inline]
    pub(super) fn note_requests(&mut self, count: u64) {
        self.requests.end = count;
    }

    /// How long to sleep after a turn that ran from `began` to `ended`.
    #[inline]
    pub(super) fn pause_after(&mut self, began: Instant, ended: Instant) -> Option<Duration> {
        if ended >= self.census_start + CENSUS {
            self.end_census(ended);
        }
        self.period.checked_sub(ended - began).filter(|&pause| pause >= LEAST_PAUSE)
    }

    fn end_census(&mut self, now: Instant) {
        let elapsed = now - self.census_start;
        let between_events = elapsed / self.events.max(1);
        // Equally busy clients count as one each. Many quiet ones beside a few busy ones add little,
        // since it is the busy ones that would do the waiting.
        let crowd = u64::from(self.events).pow(2).div_ceil(self.squares.max(1)) as u32;
        let period = (between_events * crowd / SHARE).min(self.limit);
        let requests = self.requests.end.wrapping_sub(self.requests.start);
        self.requests.start = self.requests.end;
        let between_arrivals = elapsed / self.events.max(requests as u32).max(1);
        // A census that ran long has a silence in it, and the crowd may have gone.
        let pays = elapsed < 2 * CENSUS && period >= between_arrivals * LEAST_BATCH;
        self.period = if pays { period } else { Duration::ZERO };
        (self.census_start, self.events, self.squares) = (now, 0, 0);
        self.census = self.census.wrapping_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_micros(200);

    /// Has `clients` take turns for 50 ms, at `rate` events a second in all. Gives the last pause.
    fn serve(cadence: &mut Cadence, now: &mut Instant, clients: usize, rate: u32) -> Option<u128> {
        let mut pause = None;
        for place in (0..clients).cycle().take(rate as usize / 20) {
            *now += Duration::from_secs(1) / rate;
            cadence.note_client(place);
            pause = cadence.pause_after(*now, *now);
        }
        pause.map(|pause| pause.as_micros())
    }

    #[test]
    fn only_many_busy_clients_are_made_to_wait_and_for_a_sixteenth_of_their_interval_at_most() {
        for (clients, rate, expected) in [
            (1, 100_000, None),
            (47, 100_000, None),
            (64, 100_000, Some(40)),
            (200, 100_000, Some(125)),
            (256, 40_000, Some(200)),
            (10_000, 40_000, Some(200)),
            (10_000, 10_000, None),
        ] {
            let mut now = Instant::now();
            let mut cadence = Cadence::new(LIMIT, now);
            assert_eq!(serve(&mut cadence, &mut now, clients, rate), expected, "{clients} {rate}");
        }
    }

    #[test]
    fn a_few_busy_clients_do_not_wait_because_thousands_are_nearly_idle() {
        let mut now = Instant::now();
        let mut cadence = Cadence::new(LIMIT, now);
        for event in 0..5_000 {
            now += Duration::from_micros(40);
            cadence.note_client(if event % 5 == 0 { 8 + event } else { event % 8 });
            assert_eq!(cadence.pause_after(now, now), None);
        }
    }

    #[test]
    fn clients_that_send_many_requests_at_once_count_for_all_of_them() {
        for (clients, depth, expected) in [(1, 32, None), (256, 1, None), (256, 16, Some(LIMIT))] {
            let mut now = Instant::now();
            let mut cadence = Cadence::new(LIMIT, now);
            let mut pause = None;
            for event in 0..200 {
                now += Duration::from_micros(250);
                cadence.note_client(event % clients);
                cadence.note_requests(event as u64 * depth);
                pause = cadence.pause_after(now, now);
            }
            assert_eq!(pause, expected, "{clients} {depth}");
        }
    }

    #[test]
    fn the_length_of_a_turn_counts_towards_the_period() {
        let mut now = Instant::now();
        let mut cadence = Cadence::new(LIMIT, now);
        serve(&mut cadence, &mut now, 256, 40_000);
        assert_eq!(cadence.pause_after(now, now + LIMIT / 4), Some(LIMIT * 3 / 4));
        assert_eq!(cadence.pause_after(now, now + LIMIT), None);
    }

    #[test]
    fn the_first_request_after_a_crowd_has_gone_waits_for_nothing() {
        let mut now = Instant::now();
        let mut cadence = Cadence::new(LIMIT, now);
        assert!(serve(&mut cadence, &mut now, 1000, 1_000_000).is_some());
        now += 2 * CENSUS;
        cadence.note_client(0);
        assert_eq!(cadence.pause_after(now, now), None);
    }

    #[test]
    fn a_limit_of_zero_ends_all_pauses_at_once() {
        let mut now = Instant::now();
        let mut cadence = Cadence::new(LIMIT, now);
        assert!(serve(&mut cadence, &mut now, 256, 40_000).is_some());
        cadence.set_limit(Duration::ZERO);
        assert_eq!(cadence.pause_after(now, now), None);
        assert_eq!(serve(&mut cadence, &mut now, 256, 40_000), None);
    }
}
