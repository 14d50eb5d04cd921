//! A balancer with servers whose state a test sets.

use fastrand::Rng;
use throughline_lb::{Balancer, Candidate, Load, Policy, Server, Share};

pub(crate) const POLICIES: [Policy; 4] =
    [Policy::RoundRobin, Policy::LeastLoaded, Policy::Latency, Policy::Hash];
pub(crate) const IDLE: Candidate = busy(0);

pub(crate) const fn busy(in_flight: u32) -> Candidate {
    Candidate::Ready(Load::new(in_flight))
}

pub(crate) const fn warming(in_flight: u32, percent: u32) -> Candidate {
    Candidate::Ready(Load::new(in_flight).share(Share::from_percent(percent)))
}

pub(crate) struct Fleet {
    pub(crate) balancer: Balancer,
    pub(crate) states: Vec<Candidate>,
    rng: Rng,
}

impl Fleet {
    /// Idle primary servers.
    pub(crate) fn new(policy: Policy, weights: &[u32]) -> Self {
        Self::with_backups(policy, weights, &[])
    }

    /// Idle servers, with the backups last.
    pub(crate) fn with_backups(policy: Policy, primaries: &[u32], backups: &[u32]) -> Self {
        let weights = [primaries, backups].concat();
        let names: Vec<_> = (0..weights.len()).map(|i| format!("app-{i}:80")).collect();
        let server =
            |i: usize| Server::new(&names[i]).weight(weights[i]).backup(i >= primaries.len());
        Self {
            balancer: Balancer::new(policy, (0..weights.len()).map(server)),
            states: vec![IDLE; weights.len()],
            rng: Rng::with_seed(1),
        }
    }

    /// Picks for a request with a key of its own.
    pub(crate) fn pick(&mut self) -> Option<usize> {
        let key = self.rng.u64(..);
        self.pick_for(Some(key))
    }

    pub(crate) fn pick_for(&mut self, key: Option<u64>) -> Option<usize> {
        self.balancer.pick(key, self.rng.u64(..), |server| self.states[server])
    }

    /// How many of these requests each server gets, while the states stay as they are.
    pub(crate) fn tally(&mut self, requests: u32) -> Vec<u32> {
        let mut counts = vec![0; self.states.len()];
        (0..requests).for_each(|_| counts[self.pick().unwrap()] += 1);
        counts
    }
}

/// The same assorted weight lists on every run.
pub(crate) fn weight_lists(lists: usize, most_servers: usize) -> impl Iterator<Item = Vec<u32>> {
    let mut rng = Rng::with_seed(2);
    (0..lists).map(move |_| (0..rng.usize(2..=most_servers)).map(|_| rng.u32(1..=9)).collect())
}

/// Allows four standard deviations of a count of independent events.
#[track_caller]
pub(crate) fn assert_about(count: u32, expected: f64, what: impl std::fmt::Debug) {
    let slack = 4.0 * expected.sqrt();
    assert!(
        (f64::from(count) - expected).abs() <= slack,
        "{what:?}: {count}, expected {expected:.0} ± {slack:.0}"
    );
}
