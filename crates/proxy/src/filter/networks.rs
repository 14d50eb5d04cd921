//! A set of networks, in which an address is found by bisection.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

/// The families are kept apart, so that `::/0` does not take in IPv4.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Networks {
    v4: Ranges<u32>,
    v6: Ranges<u128>,
}

/// In order, and with no overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Ranges<T>(Box<[RangeInclusive<T>]>);

impl Networks {
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        match address.to_canonical() {
            IpAddr::V4(address) => self.v4.contains(address.to_bits()),
            IpAddr::V6(address) => self.v6.contains(address.to_bits()),
        }
    }
}

impl FromIterator<IpNet> for Networks {
    fn from_iter<I: IntoIterator<Item = IpNet>>(networks: I) -> Self {
        let (mut v4, mut v6) = (Vec::new(), Vec::new());
        for network in networks {
            match network {
                IpNet::V4(net) => v4.push(net.network().to_bits()..=net.broadcast().to_bits()),
                IpNet::V6(net) => v6.push(net.network().to_bits()..=net.broadcast().to_bits()),
            }
        }
        Self { v4: Ranges::new(v4), v6: Ranges::new(v6) }
    }
}

impl<T: Copy + Ord> Ranges<T> {
    fn new(mut ranges: Vec<RangeInclusive<T>>) -> Self {
        ranges.sort_unstable_by_key(|range| *range.start());
        ranges.dedup_by(|next, kept| {
            let overlaps = next.start() <= kept.end();
            if overlaps {
                *kept = *kept.start()..=*kept.end().max(next.end());
            }
            overlaps
        });
        Self(ranges.into())
    }

    fn contains(&self, value: T) -> bool {
        let first_to_reach = self.0.partition_point(|range| *range.end() < value);
        self.0.get(first_to_reach).is_some_and(|range| *range.start() <= value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_search_of_every_network() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut address = move || IpAddr::from([10, 0, random.u8(..16), random.u8(..)]);
        for size in [0, 1, 5, 60] {
            let networks: Vec<_> =
                (0..size).map(|n| IpNet::new(address(), 32 - n % 10).unwrap()).collect();
            let set: Networks = networks.iter().copied().collect();
            for address in (0..2000).map(|_| address()) {
                let is_listed = networks.iter().any(|network| network.contains(&address));
                assert_eq!(set.contains(address), is_listed, "{address} in {networks:?}");
            }
        }
    }

    #[test]
    fn a_mapped_address_is_ipv4_and_the_families_are_apart() {
        for (network, address, is_listed) in [
            ("10.0.0.0/8", "::ffff:10.1.2.3", true),
            ("::/0", "10.1.2.3", false),
            ("::/0", "2001:db8::1", true),
            ("::/80", "::1", true),
            ("0.0.0.0/0", "::1", false),
            ("0.0.0.0/0", "255.255.255.255", true),
        ] {
            let set = Networks::from_iter([network.parse().unwrap()]);
            assert_eq!(set.contains(address.parse().unwrap()), is_listed, "{address} {network}");
        }
    }
}
