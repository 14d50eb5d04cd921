//! Nothing that runs for a request allocates.

use std::hint::black_box;
use std::time::{Duration, Instant};

use allocation_counter::measure;
use fastrand::Rng;
use throughline_lb::{Health, PeakEwma, RetryBudget, Sticky, hash_key};

use crate::every_policy::any_state;
use crate::fleet::{Fleet, POLICIES};

#[test]
fn a_pick_allocates_nothing_even_as_the_first_of_a_clone() {
    let mut rng = Rng::with_seed(4);
    for policy in POLICIES {
        for servers in [1, 3, 100] {
            let mut fleet = Fleet::with_backups(policy, &vec![2; servers], &vec![1; servers / 2]);
            for mut balancer in [fleet.balancer.clone(), fleet.balancer] {
                let heap = measure(|| {
                    for down_percent in 0..=100 {
                        fleet.states.fill_with(|| any_state(&mut rng, down_percent));
                        let key = rng.bool().then(|| hash_key(b"/"));
                        black_box(balancer.pick(key, rng.u64(..), |server| fleet.states[server]));
                    }
                });
                assert_eq!(heap.count_total, 0, "{policy:?} among {servers}");
            }
        }
    }
}

#[test]
fn keeping_track_of_a_server_allocates_nothing() {
    let (mut health, mut latency) = (Health::default(), PeakEwma::default());
    let (mut budget, sticky) = (RetryBudget::new(20), Sticky::new(b"secret"));
    let heap = measure(|| {
        let now = Instant::now();
        health.connect_failed(now, 0);
        health.connected(now);
        health.eject(now);
        latency.observe(now, Duration::from_millis(1));
        budget.record_request(now);
        black_box((health.response(now, 502), health.share(now), latency.get(now)));
        black_box((budget.try_retry(now), sticky.token("10.0.0.1:80").as_str().len()));
    });
    assert_eq!(heap.count_total, 0);
}
