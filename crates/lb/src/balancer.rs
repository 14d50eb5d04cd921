//! Picks a server for a request: among the primaries, or among the backups when those are all down.

mod cost;
mod rendezvous;
mod rotation;
mod tier;
mod wheel;

pub use rendezvous::hash_key;

use crate::{Candidate, Server};
use tier::Tier;

/// How a [`Balancer`] chooses. Every policy honours weights, backups and slow start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// Turns in proportion to weight, interleaved: weights 5, 1 and 1 give `a a b a c a a`.
    RoundRobin,
    /// The fewest requests in flight per unit of weight. Ties go in weighted rotation, so requests that
    /// come one at a time are shared out by weight.
    ///
    /// With more than 16 servers, the next in the rotation is compared with three drawn at random.
    #[default]
    LeastLoaded,
    /// The lowest `latency × (in_flight + 1) / weight`, sampled like `LeastLoaded` in a long list.
    ///
    /// A server of unknown latency is tried when idle, and otherwise counts as equal to the fastest.
    Latency,
    /// Weighted rendezvous hashing of the key; `LeastLoaded` for a request without one.
    ///
    /// A key's server depends on the identities and weights alone. Adding, removing, reweighting or losing
    /// a server moves keys only to or from that server. In slow start it takes its keys back gradually.
    Hash,
}

/// Chooses among a fixed list of servers. Build a new one when the list changes.
///
/// ```
/// use throughline_lb::{Balancer, Candidate, Load, Policy, Server};
///
/// let servers = [Server::new("a").weight(2), Server::new("b"), Server::new("spare").backup(true)];
/// let mut balancer = Balancer::new(Policy::RoundRobin, servers);
/// let ready = Candidate::Ready(Load::new(0));
///
/// let turns = [(); 3].map(|()| balancer.pick(None, 0, |_| ready));
/// assert_eq!(turns, [Some(0), Some(1), Some(0)]);
///
/// let outage = [Candidate::Down, Candidate::Down, ready];
/// assert_eq!(balancer.pick(None, 0, |server| outage[server]), Some(2));
///
/// let rush = [Candidate::Down, Candidate::Full, ready];
/// assert_eq!(balancer.pick(None, 0, |server| rush[server]), None);
/// ```
#[derive(Clone, Debug)]
pub struct Balancer {
    policy: Policy,
    /// The position of the only server, when there is nothing to choose.
    only: Option<usize>,
    primaries: Tier,
    backups: Tier,
}

/// Why a tier gave no server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Refusal {
    Full,
    Down,
}

impl Balancer {
    /// A balancer that knows each server by its position in `servers`.
    pub fn new<'a>(policy: Policy, servers: impl IntoIterator<Item = Server<'a>>) -> Self {
        let (backups, primaries): (Vec<_>, Vec<_>) = servers
            .into_iter()
            .enumerate()
            .filter(|(_, server)| server.weight > 0)
            .partition(|(_, server)| server.backup);
        let only = match (&primaries[..], &backups[..]) {
            ([(position, _)], []) | ([], [(position, _)]) => Some(*position),
            _ => None,
        };
        Self { policy, only, primaries: Tier::new(&primaries), backups: Tier::new(&backups) }
    }

    /// The policy that this balancer was built with.
    pub fn policy(&self) -> Policy {
        self.policy
    }

    /// The position of the server that should take the next request, or `None` if all that may serve are
    /// down or full. Never allocates.
    ///
    /// - `key` comes from [`hash_key`] and matters only to [`Policy::Hash`], which returns the key's server
    ///   even when that is [`Candidate::Full`]: the request should wait for it.
    /// - `random` is a fresh random number; it need not be unpredictable.
    /// - `view` describes the server at a position. It is asked only about those that matter, in no fixed
    ///   order and perhaps more than once. To keep a retry off a server, describe that one as full or down.
    #[inline]
    pub fn pick(
        &mut self,
        key: Option<u64>,
        random: u64,
        mut view: impl FnMut(usize) -> Candidate,
    ) -> Option<usize> {
        let Some(only) = self.only else {
            return self.pick_among_many(key, random, &mut view);
        };
        match view(only) {
            Candidate::Ready(_) => Some(only),
            Candidate::Full if self.policy == Policy::Hash && key.is_some() => Some(only),
            Candidate::Full | Candidate::Down => None,
        }
    }

    fn pick_among_many(
        &mut self,
        key: Option<u64>,
        random: u64,
        view: &mut impl FnMut(usize) -> Candidate,
    ) -> Option<usize> {
        match self.primaries.pick(self.policy, key, random, view) {
            Err(Refusal::Down) => self.backups.pick(self.policy, key, random, view).ok(),
            outcome => outcome.ok(),
        }
    }
}
