//! The retry budget follows recent requests.

use std::time::{Duration, Instant};

use fastrand::Rng;
use throughline_lb::RetryBudget;

const SECOND: Duration = Duration::from_secs(1);

fn after_requests(percent: u32, requests: u32) -> (RetryBudget, Instant) {
    let (mut budget, now) = (RetryBudget::new(percent), Instant::now());
    (0..requests).for_each(|_| budget.record_request(now));
    (budget, now)
}

fn spend_all(budget: &mut RetryBudget, now: Instant) -> usize {
    (0..10_000).filter(|_| budget.try_retry(now)).count()
}

#[test]
fn the_allowance_is_the_percentage_or_the_floor_of_ten() {
    for (percent, requests, allowed) in
        [(20, 0, 10), (20, 54, 10), (20, 55, 11), (0, 1000, 10), (150, 1000, 1500)]
    {
        let (mut budget, now) = after_requests(percent, requests);
        assert_eq!(spend_all(&mut budget, now), allowed, "{percent}% of {requests}");
    }
}

#[test]
fn requests_count_for_ten_seconds() {
    for (seconds, allowed) in [(9, 200), (10, 10), (u32::MAX / 4, 10)] {
        let (mut budget, now) = after_requests(20, 1000);
        assert_eq!(spend_all(&mut budget, now + SECOND * seconds), allowed);
    }
}

#[test]
fn spent_retries_return_after_ten_seconds() {
    let (mut budget, now) = after_requests(20, 0);
    let allowed =
        [0, 5, 9, 10, 19, 20].map(|seconds| spend_all(&mut budget, now + SECOND * seconds));
    assert_eq!(allowed, [10, 0, 0, 10, 0, 10]);
}

#[test]
fn a_new_percentage_applies_to_the_counts_so_far() {
    let (mut budget, now) = after_requests(10, 1000);
    assert_eq!(spend_all(&mut budget, now), 100);
    budget.set_percent(25);
    assert_eq!(spend_all(&mut budget, now), 150);
}

#[test]
fn an_earlier_time_refills_nothing() {
    let (mut budget, now) = after_requests(20, 0);
    assert_eq!(spend_all(&mut budget, now + SECOND * 60), 10);
    assert_eq!(spend_all(&mut budget, now), 0);
}

#[test]
fn a_long_outage_adds_the_percentage_to_the_load_and_no_more() {
    for seed in 0..10 {
        let mut rng = Rng::with_seed(seed);
        let percent = rng.u32(5..=60);
        let (mut budget, mut now) = after_requests(percent, 0);
        let mut retries = 0_u32;
        for _ in 0..10_000 {
            now += Duration::from_millis(rng.u64(0..20));
            budget.record_request(now);
            retries += u32::from(budget.try_retry(now));
        }
        let due = percent * 100;
        assert!(retries.abs_diff(due) <= due / 50 + 10, "seed {seed}: {retries} for {due}");
    }
}
