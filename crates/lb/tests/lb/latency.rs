//! The latency estimate, and the policy that follows it.

use std::time::{Duration, Instant};

use throughline_lb::{Candidate, Load, PeakEwma, Policy, Share};

use crate::fleet::{Fleet, IDLE, busy};

const MS: Duration = Duration::from_millis(1);

fn measured(in_flight: u32, millis: u32) -> Candidate {
    Candidate::Ready(Load::new(in_flight).latency(MS * millis))
}

#[test]
fn the_estimate_jumps_to_a_peak_and_sinks_to_the_usual_latency() {
    let (mut ewma, start) = (PeakEwma::default(), Instant::now());
    ewma.observe(start, MS);
    ewma.observe(start, MS * 101);
    let mut after = |millis: std::ops::RangeInclusive<u32>| {
        millis.clone().for_each(|t| ewma.observe(start + MS * t, MS));
        ewma.get(start + MS * *millis.end()).as_micros()
    };
    assert_eq!(after(0..=0), 101_000);
    assert!(after(1..=3000).abs_diff(51_000) <= 1);
    assert!(after(3001..=60_000).abs_diff(1000) <= 1);
}

#[test]
fn only_an_absent_or_stale_estimate_is_zero() {
    let (mut ewma, now) = (PeakEwma::default(), Instant::now());
    assert_eq!(ewma.get(now), Duration::ZERO);
    ewma.observe(now, Duration::ZERO);
    assert_eq!(ewma.get(now), Duration::from_nanos(1));

    ewma.observe(now, Duration::MAX);
    assert!(ewma.get(now + MS * 14_999) > MS);
    let stale = now + MS * 15_000;
    assert_eq!(ewma.get(stale), Duration::ZERO);
    ewma.observe(stale, MS);
    assert_eq!(ewma.get(stale), MS);
}

#[test]
fn a_time_before_the_last_sample_counts_as_no_time() {
    let (mut ewma, early) = (PeakEwma::default(), Instant::now());
    let late = early + MS * 9000;
    ewma.observe(late, MS * 8);
    ewma.observe(early, MS);
    assert_eq!([ewma.get(early), ewma.get(late)], [MS * 8; 2]);
}

#[test]
fn the_faster_server_wins_until_its_queue_outweighs_its_speed() {
    let mut fleet = Fleet::new(Policy::Latency, &[1, 1]);
    fleet.states = vec![measured(0, 10), measured(8, 1)];
    assert_eq!(fleet.tally(5), [0, 5]);
    fleet.states[1] = measured(10, 1);
    assert_eq!(fleet.tally(5), [5, 0]);
}

#[test]
fn an_equally_fast_server_in_slow_start_gets_its_share() {
    let mut fleet = Fleet::new(Policy::Latency, &[1, 1]);
    let warming = Load::new(0).latency(MS).share(Share::from_percent(30));
    fleet.states = vec![measured(0, 1), Candidate::Ready(warming)];
    assert_eq!(fleet.tally(130), [100, 30]);
}

#[test]
fn an_unmeasured_server_is_tried_but_not_flooded() {
    let mut fleet = Fleet::new(Policy::Latency, &[1, 9]);
    fleet.states = vec![IDLE, measured(0, 1)];
    assert_eq!(fleet.pick(), Some(0));
    fleet.states[0] = busy(1);
    assert_eq!(fleet.tally(5), [0, 5]);
}

#[test]
fn one_long_stream_does_not_shut_an_unmeasured_server_out() {
    let mut fleet = Fleet::new(Policy::Latency, &[1, 1]);
    fleet.states = vec![busy(1), measured(3, 1)];
    assert_eq!(fleet.pick(), Some(0));
}

#[test]
fn a_slow_server_is_avoided_and_wins_traffic_back_once_it_is_fast() {
    for servers in [2, 20] {
        let mut fleet = Fleet::new(Policy::Latency, &vec![1; servers]);
        let mut estimates = vec![PeakEwma::default(); servers];
        let mut now = Instant::now();
        let mut half_a_minute = |latency_of_first: Duration| {
            let mut to_first = 0;
            for _ in 0..3000 {
                now += MS * 10;
                for (state, estimate) in fleet.states.iter_mut().zip(&estimates) {
                    *state = Candidate::Ready(Load::new(0).latency(estimate.get(now)));
                }
                let server = fleet.pick().unwrap();
                estimates[server].observe(now, if server == 0 { latency_of_first } else { MS });
                to_first += usize::from(server == 0);
            }
            to_first
        };
        assert_eq!(half_a_minute(MS * 5000), 2, "one try every 15 s");
        let recovered = half_a_minute(MS);
        assert!(recovered > 3000 / servers * 8 / 10, "{recovered} among {servers}");
    }
}
