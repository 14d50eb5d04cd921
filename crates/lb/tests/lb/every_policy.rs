//! What holds whatever the policy: weights, backups, full servers and slow start.

use std::time::Duration;

use fastrand::Rng;
use throughline_lb::Candidate::{self, Down, Full, Ready};
use throughline_lb::{Load, Policy, Share};

use crate::fleet::{Fleet, IDLE, POLICIES, assert_about, busy, warming};

#[test]
fn idle_servers_share_requests_by_weight() {
    for policy in POLICIES {
        for servers in [3, 30] {
            let weights: Vec<u32> = [1, 2, 5].into_iter().cycle().take(servers).collect();
            let counts = Fleet::new(policy, &weights).tally(weights.iter().sum::<u32>() * 300);
            for (count, weight) in counts.into_iter().zip(weights) {
                assert_about(count, f64::from(weight * 300), policy);
            }
        }
    }
}

#[test]
fn backups_serve_only_while_every_primary_is_down() {
    for policy in POLICIES {
        let mut fleet = Fleet::with_backups(policy, &[1, 1], &[1, 3]);
        fleet.states[..2].copy_from_slice(&[Down, warming(5000, 10)]);
        assert_eq!(fleet.tally(50), [0, 50, 0, 0], "{policy:?}");

        fleet.states[1] = Full;
        assert_eq!(fleet.pick_for(None), None, "{policy:?}");

        fleet.states[1] = Down;
        let counts = fleet.tally(2000);
        assert_about(counts[2], 500.0, policy);
        assert_about(counts[3], 1500.0, policy);

        fleet.states[0] = IDLE;
        assert_eq!(fleet.tally(50), [50, 0, 0, 0], "{policy:?}");
    }
}

#[test]
fn a_server_in_slow_start_gets_its_share_even_as_the_idlest() {
    for policy in POLICIES {
        for (servers, others, percent) in
            [(3, 0, 10), (3, 4, 10), (3, 4, 60), (20, 0, 10), (20, 4, 50)]
        {
            let mut fleet = Fleet::new(policy, &vec![1; servers]);
            fleet.states.fill(busy(others));
            fleet.states[1] = warming(0, percent);
            let requests = 10 * (100 * (servers as u32 - 1) + percent);
            assert_about(
                fleet.tally(requests)[1],
                f64::from(10 * percent),
                (policy, servers, others),
            );
        }
    }
}

#[test]
fn servers_that_start_slowly_together_take_all_the_traffic() {
    for policy in POLICIES {
        let mut fleet = Fleet::new(policy, &[1, 3]);
        fleet.states.fill(warming(0, 10));
        assert_about(fleet.tally(2000)[0], 500.0, policy);
    }
}

#[test]
fn the_last_ready_server_of_hundreds_is_always_found() {
    for policy in POLICIES {
        let mut fleet = Fleet::new(policy, &[1; 300]);
        fleet.states.fill(Down);
        fleet.states[217] = warming(3, 1);
        assert_eq!(fleet.tally(100)[217], 100, "{policy:?}");
    }
}

#[test]
fn the_largest_weights_keep_their_proportions() {
    for policy in POLICIES {
        for servers in [2, 20] {
            let weights: Vec<u32> = (0..servers).map(|i| u32::MAX - i).collect();
            for count in Fleet::new(policy, &weights).tally(servers * 200) {
                assert_about(count, 200.0, policy);
            }
        }
    }
}

fn any_weights(rng: &mut Rng) -> Vec<u32> {
    let servers = rng.choice([0, 1, 1, 2, 5, 16, 17, 40]).unwrap();
    (0..servers).map(|_| rng.choice([0, 1, 1, 7, u32::MAX]).unwrap()).collect()
}

pub(crate) fn any_state(rng: &mut Rng, down_percent: u32) -> Candidate {
    let load = Load::new(rng.choice([0, 1, 50, u32::MAX]).unwrap())
        .latency(rng.choice([Duration::ZERO, Duration::from_nanos(1), Duration::MAX]).unwrap())
        .share(Share::from_percent(rng.u32(0..200)));
    match (rng.u32(0..100) < down_percent, rng.bool()) {
        (true, _) => Down,
        (false, true) => Full,
        (false, false) => Ready(load),
    }
}

#[test]
fn a_pick_is_an_eligible_server_whenever_there_is_one() {
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let policy = rng.choice(POLICIES).unwrap();
        let (primaries, backups) = (any_weights(&mut rng), any_weights(&mut rng));
        let weights = [&primaries[..], &backups[..]].concat();
        let mut fleet = Fleet::with_backups(policy, &primaries, &backups);
        for _ in 0..30 {
            let down_percent = rng.choice([0, 50, 95]).unwrap();
            fleet.states.fill_with(|| any_state(&mut rng, down_percent));
            let key = rng.bool().then(|| rng.u64(..));
            let picked = fleet.pick_for(key);

            let in_service = |&server: &usize| weights[server] > 0 && fleet.states[server] != Down;
            let mut eligible: Vec<_> = (0..primaries.len()).filter(in_service).collect();
            if eligible.is_empty() {
                eligible.extend((0..weights.len()).filter(in_service));
            }
            if policy != Policy::Hash || key.is_none() {
                eligible.retain(|&server| fleet.states[server] != Full);
            }
            let is_right = picked.map_or(eligible.is_empty(), |server| eligible.contains(&server));
            assert!(is_right, "seed {seed}: {picked:?} is not among {eligible:?}");
        }
    }
}
