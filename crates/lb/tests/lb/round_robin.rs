//! Round robin is exact and smooth.

use throughline_lb::Candidate::Down;
use throughline_lb::Policy::RoundRobin;

use crate::fleet::{Fleet, IDLE, busy, weight_lists};

#[test]
fn a_heavy_server_is_interleaved_with_the_light_ones() {
    let mut fleet = Fleet::new(RoundRobin, &[5, 1, 1]);
    assert_eq!([(); 7].map(|()| fleet.pick().unwrap()), [0, 0, 1, 0, 2, 0, 0]);
}

#[test]
fn every_round_gives_each_server_exactly_its_weight() {
    for weights in weight_lists(50, 30) {
        let mut fleet = Fleet::new(RoundRobin, &weights);
        fleet.states[0] = busy(1000);
        for _ in 0..3 {
            assert_eq!(fleet.tally(weights.iter().sum()), weights);
        }
    }
}

#[test]
fn no_server_ever_strays_two_requests_from_its_share() {
    for weights in weight_lists(50, 30) {
        let mut fleet = Fleet::new(RoundRobin, &weights);
        let round: u32 = weights.iter().sum();
        let mut counts = vec![0_u32; weights.len()];
        for requests in 1..=round {
            counts[fleet.pick().unwrap()] += 1;
            for (count, weight) in counts.iter().zip(&weights) {
                assert!((count * round).abs_diff(requests * weight) < 2 * round, "{weights:?}");
            }
        }
    }
}

#[test]
fn a_server_that_was_down_does_not_catch_up() {
    let mut fleet = Fleet::new(RoundRobin, &[1, 1, 1]);
    fleet.states[0] = Down;
    assert_eq!(fleet.tally(1000), [0, 500, 500]);
    fleet.states[0] = IDLE;
    assert_eq!(fleet.tally(6), [2, 2, 2]);
}

#[test]
fn light_servers_soon_alternate_when_the_heavy_one_goes_down() {
    let mut fleet = Fleet::new(RoundRobin, &[1000, 1, 1]);
    while fleet.pick() == Some(0) {}
    fleet.states[0] = Down;
    fleet.tally(10);
    assert_eq!(fleet.tally(10), [0, 5, 5]);
}
