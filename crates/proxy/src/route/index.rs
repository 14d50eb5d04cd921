//! Finds the first route that matches, in time that does not depend on how many routes there are.
//!
//! Routes are filed by host and then by path. A request looks up its host and each parent domain,
//! and under each of those its path and each parent path; the lowest route number found wins.

use foldhash::HashMap;

use crate::config::{HostPattern, PathPattern, Route};

#[derive(Clone, Debug, Default)]
pub(super) struct Index {
    exact: Table<Paths>,
    below: Table<Paths>,
    any: Paths,
}

impl Index {
    pub(super) fn new(routes: &[Route]) -> Self {
        let mut index = Self::default();
        for (number, route) in routes.iter().enumerate() {
            if route.hosts.is_empty() {
                index.any.add(&route.path, number);
            }
            for host in &route.hosts {
                let paths = match host {
                    HostPattern::Exact(name) => index.exact.entry(name),
                    HostPattern::Below(name) => index.below.entry(name),
                };
                paths.add(&route.path, number);
            }
        }
        index
    }

    pub(super) fn has_hosts(&self) -> bool {
        !self.exact.entries.is_empty() || !self.below.entries.is_empty()
    }

    /// The first route for a normalised `host` and `path` that `accepts` also lets through.
    pub(super) fn find(
        &self,
        host: &[u8],
        path: &[u8],
        accepts: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let mut first: Option<usize> = None;
        let mut consider = |routes: &[usize]| {
            if let Some(&found) = routes.iter().find(|&&route| accepts(route)) {
                first = Some(first.map_or(found, |earlier| earlier.min(found)));
            }
        };
        self.any.visit(path, &mut consider);
        if let Some(paths) = self.exact.get(host) {
            paths.visit(path, &mut consider);
        }
        let earliest_dot = host.len().saturating_sub(self.below.longest + 1).max(1);
        for dot in (earliest_dot..host.len()).filter(|&index| host[index] == b'.') {
            if let Some(paths) = self.below.get(&host[dot + 1..]) {
                paths.visit(path, &mut consider);
            }
        }
        first
    }
}

/// The routes of one host pattern. Each list is in the order of the file.
#[derive(Clone, Debug, Default)]
struct Paths {
    exact: Table<Vec<usize>>,
    prefixes: Table<Vec<usize>>,
    any: Vec<usize>,
}

impl Paths {
    fn add(&mut self, pattern: &PathPattern, route: usize) {
        let routes = match pattern {
            PathPattern::Any => &mut self.any,
            PathPattern::Prefix(path) => self.prefixes.entry(path),
            PathPattern::Exact(path) => self.exact.entry(path),
        };
        routes.push(route);
    }

    fn visit(&self, path: &[u8], consider: &mut impl FnMut(&[usize])) {
        consider(&self.any);
        if let Some(routes) = self.exact.get(path) {
            consider(routes);
        }
        let ends_segment = |&end: &usize| path.get(end).is_none_or(|&byte| byte == b'/');
        for end in (1..=path.len().min(self.prefixes.longest)).filter(ends_segment) {
            if let Some(routes) = self.prefixes.get(&path[..end]) {
                consider(routes);
            }
        }
    }
}

/// A map that knows its longest key, so that the configuration, and not the request, bounds how
/// much is hashed.
#[derive(Clone, Debug, Default)]
struct Table<T> {
    entries: HashMap<Box<[u8]>, T>,
    longest: usize,
}

impl<T: Default> Table<T> {
    fn entry(&mut self, key: &[u8]) -> &mut T {
        self.longest = self.longest.max(key.len());
        self.entries.entry(key.into()).or_default()
    }

    fn get(&self, key: &[u8]) -> Option<&T> {
        if key.len() > self.longest { None } else { self.entries.get(key) }
    }
}
