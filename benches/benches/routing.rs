//! The route index with five routes and with 5,000, in short alternating rounds.
//!
//! Prints median nanoseconds per look-up. With 5,000 routes, the requests go either to five of them,
//! or to all in a shuffled order, which leaves the first level of the CPU's cache no use.

use std::hint::black_box;
use std::time::Instant;

use index::{Hosts, Index, Paths};

/// The index is no part of the proxy's interface, so it is compiled here.
#[path = "../../crates/proxy/src/route/index.rs"]
#[expect(dead_code, reason = "the proxy uses more of it")]
mod index;

const ROUNDS: usize = 101;
const REQUESTS: usize = 20_000;
/// How many routes there are, and how many of them get requests.
const SIZES: [(usize, usize); 3] = [(5, 5), (5_000, 5), (5_000, 5_000)];

/// Files one route, given a name and a path that no other has.
type Shape = for<'a> fn(&'a [u8], &'a [u8]) -> (Hosts<'a>, Paths<'a>);

fn main() {
    let shapes: [(&str, &str, Shape); 4] = [
        ("hosts", "", |name, _| (Hosts::Exact(name), Paths::Any)),
        ("wildcards", "www.", |name, _| (Hosts::Below(name), Paths::Any)),
        ("prefixes", "", |_, path| (Hosts::Any, Paths::Prefix(path))),
        ("host and prefix", "", |name, path| (Hosts::Exact(name), Paths::Prefix(path))),
    ];
    println!("{:<16}{:>12}{:>16}{:>16}", "ns", "5 routes", "5,000, 5 used", "5,000, all used");
    for (name, subdomain, shape) in shapes {
        let trials = SIZES.map(|(routes, used)| Trial::new(shape, subdomain, routes, used));
        let rounds: Vec<_> = (0..ROUNDS).map(|_| trials.each_ref().map(Trial::run)).collect();
        let [few, many, all] = std::array::from_fn(|trial| {
            let mut times: Vec<_> = rounds.iter().map(|round| round[trial]).collect();
            *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
        });
        println!("{name:<16}{few:>12.1}{many:>16.1}{all:>16.1}");
    }
}

struct Trial {
    index: Index,
    /// Hosts and paths, read in order as they would be from a socket's buffer.
    text: Vec<u8>,
    /// The lengths of each request's host and path, and its route.
    requests: Vec<(usize, usize, usize)>,
}

impl Trial {
    fn new(shape: Shape, subdomain: &str, routes: usize, used: usize) -> Self {
        let keys = |route| (format!("site-{route:04}.example.com"), format!("/app-{route:04}"));
        let mut trial = Self { index: Index::default(), text: Vec::new(), requests: Vec::new() };
        for route in 0..routes {
            let (name, path) = keys(route);
            let (hosts, paths) = shape(name.as_bytes(), path.as_bytes());
            trial.index.add(hosts, paths, route as u32, true);
        }
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..REQUESTS {
            let route = routes - 1 - random.usize(..used);
            let (name, path) = keys(route);
            let (host, path) = (format!("{subdomain}{name}"), format!("{path}/users/42"));
            trial.text.extend(host.bytes().chain(path.bytes()));
            trial.requests.push((host.len(), path.len(), route));
        }
        trial
    }

    fn run(&self) -> f64 {
        let start = Instant::now();
        let mut text = &self.text[..];
        for &(host, path, route) in &self.requests {
            let (request, rest) = text.split_at(host + path);
            let (host, path) = black_box(request.split_at(host));
            assert_eq!(self.index.find(host, path, |_| true), Some(route));
            text = rest;
        }
        start.elapsed().as_nanos() as f64 / REQUESTS as f64
    }
}
