//! Back-off, ejection, probes and the slow start after each.

use std::time::{Duration, Instant};

use throughline_lb::{Health, RiseFall, Share, may_eject};

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

fn healthy() -> (Health, Instant) {
    (Health::default(), Instant::now())
}

#[track_caller]
fn assert_ramp_begins(health: &Health, at: Instant) {
    let shares =
        [0, 1, 2, 3, 4, 5, 86_400].map(|seconds| health.share(at + SECOND * seconds).percent());
    assert_eq!(shares, [10, 28, 46, 64, 82, 100, 100]);
    assert!(health.is_available(at));
}

#[test]
fn good_news_about_a_healthy_server_starts_no_slow_start() {
    let (mut health, now) = healthy();
    health.connected(now);
    health.set_probed(now, true);
    assert!(health.is_available(now) && !health.is_failing());
    assert_eq!((health.retry_at(), health.last_failure()), (None, None));
    assert_eq!(health.share(now), Share::FULL);
}

#[test]
fn the_back_off_doubles_from_20_ms_to_2_s() {
    let (mut health, mut now) = healthy();
    let ceilings = [20, 40, 80, 160, 320, 640, 1280].into_iter().chain([2000; 100]);
    for (ceiling, random) in ceilings.zip(0..) {
        health.connect_failed(now, random);
        let retry_at = health.retry_at().unwrap();
        assert!((MS * ceiling / 2..=MS * ceiling).contains(&(retry_at - now)));
        assert!(!health.is_available(retry_at - MS));
        assert!(health.is_available(retry_at) && health.is_failing());
        now = retry_at;
    }
}

#[test]
fn jitter_spreads_back_offs_over_their_whole_range() {
    let now = Instant::now();
    let millis = |random| {
        let mut health = Health::default();
        health.connect_failed(now, random);
        (health.retry_at().unwrap() - now).as_millis()
    };
    let seen: std::collections::BTreeSet<_> = (0..200).map(millis).collect();
    assert!(seen.into_iter().eq(10..20));
}

#[test]
fn a_burst_of_failed_connects_counts_once() {
    let (mut health, now) = healthy();
    health.connect_failed(now, 0);
    let retry_at = health.retry_at().unwrap();
    (1..500).for_each(|random| health.connect_failed(now + MS, random));
    assert_eq!((health.retry_at(), health.last_failure()), (Some(retry_at), Some(now + MS)));

    health.connect_failed(retry_at, 0);
    assert!(health.retry_at().unwrap() <= retry_at + MS * 40);
}

#[test]
fn a_connect_ends_the_back_off_and_begins_slow_start() {
    let (mut health, start) = healthy();
    (0..10).for_each(|attempt| health.connect_failed(start + SECOND * 2 * attempt, 0));
    let now = start + SECOND * 18;
    assert_eq!(health.share(now).percent(), 10);

    health.connected(now);
    health.connected(now + SECOND);
    assert_eq!((health.is_failing(), health.retry_at()), (false, None));
    assert_ramp_begins(&health, now);

    health.connect_failed(now + SECOND, 0);
    assert!(health.retry_at().unwrap() <= now + SECOND + MS * 20);
}

#[test]
fn five_gateway_errors_in_a_row_call_for_ejection_until_it_happens() {
    let (mut health, now) = healthy();
    let calls = [502, 503, 504, 502, 503, 504].map(|status| health.response(now, status));
    assert_eq!(calls, [false, false, false, false, true, true]);
    assert!(health.is_available(now));
}

#[test]
fn any_other_status_ends_a_run() {
    let (mut health, now) = healthy();
    for other in (100..600).filter(|status| !(502..=504).contains(status)) {
        assert_eq!(
            [503, 503, 503, 503, other].map(|status| health.response(now, status)),
            [false; 5]
        );
    }
}

#[test]
fn stragglers_during_an_ejection_change_nothing() {
    let (mut health, now) = healthy();
    health.eject(now);
    assert!((0..20).all(|_| !health.response(now + SECOND, 502)));
    health.eject(now + SECOND);
    health.connected(now + SECOND);
    assert_eq!(health.ejected_until(now), Some(now + SECOND * 2));
    assert!(!health.response(now + SECOND * 2, 502));
}

#[test]
fn ejections_lengthen_to_30_s_and_a_quiet_minute_forgives_them() {
    let (mut health, mut now) = healthy();
    for seconds in [2, 4, 8, 16].into_iter().chain([30; 50]) {
        assert_eq!(
            [503; 5].map(|status| health.response(now, status)),
            [false, false, false, false, true]
        );
        health.eject(now);
        now += SECOND * seconds;
        assert!(health.is_ejected(now - MS) && !health.is_available(now - MS));
        assert_ramp_begins(&health, now);
    }
    now += SECOND * 60;
    health.eject(now);
    assert_eq!(health.ejected_until(now), Some(now + SECOND * 2));
}

#[test]
fn only_probes_bring_back_a_server_that_probes_took_out() {
    let (mut health, start) = healthy();
    health.set_probed(start, false);
    let now = start + SECOND * 600;
    health.connected(now);
    assert!(health.is_probed_down() && !health.is_available(now));

    health.set_probed(now, true);
    health.set_probed(now + SECOND, true);
    assert_ramp_begins(&health, now);
}

#[test]
fn a_passing_probe_neither_ends_an_ejection_nor_shortens_its_slow_start() {
    let (mut health, now) = healthy();
    health.set_probed(now, false);
    health.eject(now);
    health.set_probed(now, true);
    assert!(!health.is_available(now));
    assert_ramp_begins(&health, now + SECOND * 2);
}

#[test]
fn ejection_stops_at_half_and_spares_the_last_usable_server() {
    let ejectable = |servers: usize, down: usize| {
        (0..).take_while(|&ejected| may_eject(servers, ejected, servers - down - ejected)).count()
    };
    assert_eq!([0, 1, 2, 3, 4, 5, 10].map(|servers| ejectable(servers, 0)), [0, 0, 1, 1, 2, 2, 5]);
    assert_eq!([4, 7, 9, 10].map(|down| ejectable(10, down)), [5, 2, 0, 0]);
}

/// Takes results as `+` and `-`, and shows a change of verdict as `U` or `D`.
fn verdicts(mut probes: RiseFall, results: &str) -> String {
    let verdict = |result| {
        let was_up = probes.is_up();
        let change = probes.record(result == '+');
        assert_eq!(probes.is_up(), change.unwrap_or(was_up));
        change.map_or('.', |up| if up { 'U' } else { 'D' })
    };
    results.chars().map(verdict).collect()
}

#[test]
fn a_verdict_changes_only_after_an_unbroken_run() {
    assert_eq!(verdicts(RiseFall::new(2, 3), "++--+----+-+++---"), ".......D....U...D");
}

#[test]
fn a_threshold_of_zero_acts_as_one() {
    assert_eq!(verdicts(RiseFall::new(0, 0), "+--++"), ".D.U.");
}
