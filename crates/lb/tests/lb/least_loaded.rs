//! Least-loaded follows requests in flight, in short lists and long ones.

use throughline_lb::Candidate::Down;
use throughline_lb::Policy::LeastLoaded;

use crate::fleet::{Fleet, assert_about, busy, warming, weight_lists};

/// Each server's requests in flight, after sending these and answering none.
fn pile_up(weights: &[u32], requests: u32) -> Vec<u32> {
    let mut fleet = Fleet::new(LeastLoaded, weights);
    let mut in_flight = vec![0; weights.len()];
    for _ in 0..requests {
        let server = fleet.pick().unwrap();
        in_flight[server] += 1;
        fleet.states[server] = busy(in_flight[server]);
    }
    in_flight
}

#[test]
fn load_is_counted_per_unit_of_weight() {
    let mut fleet = Fleet::new(LeastLoaded, &[1, 4, 2]);
    fleet.states = vec![busy(2), busy(7), busy(4)];
    assert_eq!(fleet.tally(10), [0, 10, 0]);
}

#[test]
fn requests_one_at_a_time_are_shared_exactly_by_weight() {
    for weights in weight_lists(40, 16).chain(weight_lists(20, 400)) {
        assert_eq!(Fleet::new(LeastLoaded, &weights).tally(weights.iter().sum()), weights);
    }
}

#[test]
fn a_long_list_does_not_give_a_heavy_server_its_turns_in_a_row() {
    let weights = [vec![100], vec![1; 100]].concat();
    let mut fleet = Fleet::new(LeastLoaded, &weights);
    for _ in 0..40 {
        assert!((3..=7).contains(&fleet.tally(10)[0]));
    }
}

#[test]
fn the_idle_share_by_weight_beside_a_busy_server() {
    let mut fleet = Fleet::new(LeastLoaded, &[5, 1, 3]);
    fleet.states[0] = busy(1);
    assert_eq!(fleet.tally(400), [0, 100, 300]);
}

#[test]
fn unanswered_requests_pile_up_by_weight() {
    assert_eq!(pile_up(&[1, 2, 5], 80), [10, 20, 50]);

    let weights = [1, 2, 5].repeat(100);
    for (in_flight, weight) in pile_up(&weights, 800 * 20).into_iter().zip(weights) {
        assert!(in_flight <= weight * 22, "{in_flight} at weight {weight}");
    }
}

#[test]
fn a_stuck_server_among_hundreds_gets_nothing() {
    for down in [0, 290] {
        let mut fleet = Fleet::new(LeastLoaded, &[1; 300]);
        fleet.states.fill(busy(2));
        fleet.states[..down].fill(Down);
        fleet.states[295] = busy(50);
        assert_eq!(fleet.tally(3000)[295], 0);
    }
}

#[test]
fn a_pick_among_hundreds_looks_at_four_servers_at_most() {
    let mut fleet = Fleet::new(LeastLoaded, &[1; 500]);
    for random in 0..1000 {
        let mut views = 0;
        fleet.balancer.pick(None, random, |_| {
            views += 1;
            busy(3)
        });
        assert!((2..=4).contains(&views));
    }
}

#[test]
fn a_server_in_slow_start_holds_only_its_share_of_the_load() {
    let mut fleet = Fleet::new(LeastLoaded, &[1, 1]);
    fleet.states = vec![busy(40), warming(5, 10)];
    assert_eq!(fleet.tally(1100)[1], 0);
    fleet.states[1] = warming(3, 10);
    assert_about(fleet.tally(1100)[1], 100.0, "below its share");
}
