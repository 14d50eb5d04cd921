//! Hashed keys have a fixed home, and as few as possible ever move.

use fastrand::Rng;
use throughline_lb::Candidate::{Down, Full};
use throughline_lb::Policy::Hash;
use throughline_lb::{Balancer, Server, hash_key};

use crate::fleet::{Fleet, IDLE, assert_about, busy, warming, weight_lists};

const KEYS: u64 = 1000;

fn homes(fleet: &mut Fleet) -> Vec<usize> {
    (0..KEYS).map(|key| fleet.pick_for(Some(key)).unwrap()).collect()
}

/// The old and new home of each key that moved.
fn moves(before: &[usize], after: &[usize]) -> Vec<(usize, usize)> {
    before.iter().copied().zip(after.iter().copied()).filter(|(from, to)| from != to).collect()
}

// The values in the next two tests come from a separate implementation, over the reference xxHash
// library. If they change, a rolling upgrade sends one key to two servers.

#[test]
fn key_hashes_never_change() {
    assert_eq!(hash_key(b""), 0xef46_db37_51d8_e999);
    assert_eq!(hash_key(b"/"), 0xe89c_d672_89ed_daea);
    assert_eq!(hash_key(b"/images/logo.png"), 0x5539_dddb_c7a6_f990);
    assert_eq!(
        hash_key(b"/a/path/of/more/than/thirty-two/bytes?with=query"),
        0x39d3_445b_7118_f9d7
    );
}

#[test]
fn the_homes_of_keys_never_change() {
    let servers = [
        ("10.0.0.1:80", 1),
        ("10.0.0.2:80", 3),
        ("app.internal:8080", 2),
        ("unix:/run/app.sock", 1),
    ];
    let mut balancer =
        Balancer::new(Hash, servers.map(|(name, weight)| Server::new(name).weight(weight)));
    let homes: String = (0..10_000)
        .map(|item| hash_key(format!("/item/{item}").as_bytes()))
        .map(|key| balancer.pick(Some(key), 0, |_| IDLE).unwrap().to_string())
        .collect();
    assert_eq!(&homes[..60], "110232211112322110223222131121212213111302231123101230121000");
    assert_eq!(
        ['0', '1', '2', '3'].map(|home| homes.matches(home).count()),
        [1398, 4294, 2862, 1446]
    );
}

#[test]
fn neither_list_order_nor_load_nor_chance_moves_a_key() {
    let mut rng = Rng::with_seed(3);
    let mut servers = [("a", 1), ("b", 4), ("c", 1), ("c", 2), ("d", 2), ("e", 1)];
    let mut shuffled_homes = || -> Vec<_> {
        rng.shuffle(&mut servers);
        let mut balancer =
            Balancer::new(Hash, servers.map(|(name, weight)| Server::new(name).weight(weight)));
        let home = |key| balancer.pick(Some(key), rng.u64(..), |_| busy(rng.u32(..))).unwrap();
        (0..KEYS).map(home).map(|home| servers[home]).collect()
    };
    let first = shuffled_homes();
    (0..10).for_each(|_| assert_eq!(shuffled_homes(), first));
}

#[test]
fn a_down_server_loses_its_keys_as_if_removed_and_no_other_key_moves() {
    for mut weights in weight_lists(15, 30) {
        let mut fleet = Fleet::new(Hash, &weights);
        let before = homes(&mut fleet);
        fleet.states[0] = Down;
        let during = homes(&mut fleet);
        assert!(!during.contains(&0));
        assert!(moves(&before, &during).iter().all(|&(from, _)| from == 0));

        fleet.states[0] = IDLE;
        assert_eq!(homes(&mut fleet), before);
        weights[0] = 0;
        assert_eq!(homes(&mut Fleet::new(Hash, &weights)), during);
    }
}

#[test]
fn the_keys_of_a_down_server_spread_over_the_rest_by_weight() {
    let mut fleet = Fleet::new(Hash, &[4, 1, 3]);
    let before = homes(&mut fleet);
    fleet.states[0] = Down;
    let moved = moves(&before, &homes(&mut fleet));
    let to_light = moved.iter().filter(|&&(_, to)| to == 1).count();
    assert_about(to_light as u32, moved.len() as f64 / 4.0, "to the lighter");
}

#[test]
fn a_new_or_heavier_server_takes_its_due_and_no_other_key_moves() {
    for mut weights in weight_lists(10, 12) {
        let newcomer = weights.len();
        let others = f64::from(weights.iter().sum::<u32>());
        let due = |weight: u32| KEYS as f64 * f64::from(weight) / (others + f64::from(weight));
        let mut before = homes(&mut Fleet::new(Hash, &weights));
        weights.push(0);
        for weight in [3, 9] {
            let gain = due(weight) - due(weights[newcomer]);
            weights[newcomer] = weight;
            let after = homes(&mut Fleet::new(Hash, &weights));
            let moved = moves(&before, &after);
            assert!(moved.iter().all(|&(_, to)| to == newcomer));
            assert_about(moved.len() as u32, gain, &weights);
            before = after;
        }
    }
}

#[test]
fn a_full_server_keeps_its_keys() {
    let mut fleet = Fleet::with_backups(Hash, &[1, 2, 1], &[1]);
    let before = homes(&mut fleet);
    for server in 0..3 {
        fleet.states[server] = Full;
        assert_eq!(homes(&mut fleet), before);
    }
}

#[test]
fn slow_start_brings_keys_home_gradually_and_none_leaves_again() {
    let mut fleet = Fleet::new(Hash, &[1, 1, 1]);
    let at_rest = homes(&mut fleet);
    fleet.states[1] = Down;
    let mut before = homes(&mut fleet);
    for percent in (10..=100).step_by(10) {
        fleet.states[1] = warming(0, percent);
        let after = homes(&mut fleet);
        let moved = moves(&before, &after);
        assert!(!moved.is_empty() && moved.iter().all(|&(_, to)| to == 1));
        before = after;
    }
    assert_eq!(before, at_rest);
}

#[test]
fn filling_up_during_slow_start_brings_no_more_keys() {
    let mut fleet = Fleet::new(Hash, &[1, 1, 1]);
    fleet.states[1] = warming(0, 10);
    let before = homes(&mut fleet);
    fleet.states[1] = Full;
    assert_eq!(homes(&mut fleet), before);
}

#[test]
fn a_request_without_a_key_goes_to_the_least_loaded() {
    let mut fleet = Fleet::new(Hash, &[1, 1, 1]);
    fleet.states = vec![busy(3), busy(2), Full];
    assert_eq!([(); 5].map(|()| fleet.pick_for(None)), [Some(1); 5]);
}

#[test]
fn a_server_listed_twice_gets_both_weights() {
    let mut balancer = Balancer::new(Hash, ["a", "a", "b"].map(Server::new));
    let to_b = (0..9000).filter(|&key| balancer.pick(Some(key), 0, |_| IDLE) == Some(2)).count();
    assert_about(to_b as u32, 3000.0, "to b");
}
