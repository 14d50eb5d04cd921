//! Chooses a request's route and its kind, and the target to forward.

mod index;
mod kind;
pub(crate) mod normal;
#[cfg(test)]
mod tests;

use throughline_parser::Method;

use index::Index;
pub(crate) use kind::Kind;
use normal::Reading;

use crate::config::{Config, PathPattern, Route, Upstream};

/// Where a request goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Routed<'a> {
    /// An index into `Config::routes`.
    pub(crate) route: usize,
    pub(crate) kind: Kind,
    /// What to forward: the client's own bytes, unless a backend could take them for a path that
    /// belongs to another route or kind.
    pub(crate) target: &'a [u8],
}

/// The routes of a configuration, arranged for look-up.
#[derive(Clone, Debug)]
pub(crate) struct Router {
    /// The first route takes every request, and no rule applies to it.
    is_trivial: bool,
    has_paths: bool,
    has_rules: bool,
    index: Index,
}

impl Router {
    pub(crate) fn new(routes: &[Route], upstreams: &[Upstream]) -> Self {
        let has_path = |route: &Route| route.path != PathPattern::Any;
        let has_rules = |route: &Route| {
            let upstream = &upstreams[route.upstream];
            !upstream.safe.is_empty() || !upstream.non_idempotent.is_empty()
        };
        Self {
            is_trivial: routes.first().is_some_and(|first| {
                first.hosts.is_empty()
                    && first.methods.is_empty()
                    && !has_path(first)
                    && !has_rules(first)
            }),
            has_paths: routes.iter().any(has_path),
            has_rules: routes.iter().any(has_rules),
            index: Index::new(routes),
        }
    }
}

impl Config {
    /// Routes a request by its `Host` value, method and `target` (path and query, or `*`).
    ///
    /// `scratch` is overwritten; nothing is allocated once it has grown to fit.
    #[inline]
    pub(crate) fn route<'a>(
        &self,
        host: &[u8],
        method: Method,
        method_text: &[u8],
        target: &'a [u8],
        scratch: &'a mut Vec<u8>,
    ) -> Option<Routed<'a>> {
        if self.router.is_trivial {
            return Some(Routed { route: 0, kind: Kind::of_method(method), target });
        }
        Lookup { config: self, method, method_text }.run(host, target, scratch)
    }
}

/// The parts of a request that have only one spelling.
struct Lookup<'r> {
    config: &'r Config,
    method: Method,
    method_text: &'r [u8],
}

impl Lookup<'_> {
    fn run<'a>(
        &self,
        host: &[u8],
        target: &'a [u8],
        scratch: &'a mut Vec<u8>,
    ) -> Option<Routed<'a>> {
        let router = &self.config.router;
        scratch.clear();
        if router.index.has_hosts() {
            scratch.extend(normal::host_name(host).iter().map(u8::to_ascii_lowercase));
        }
        // Only what some route or rule looks at is worth a scan.
        let examined = match (router.has_rules, router.has_paths) {
            (true, _) => target,
            (false, true) => normal::split_query(target).0,
            (false, false) => b"",
        };
        if normal::is_plainly_normal(examined) {
            let (route, kind) = self.decide(scratch, examined)?;
            return Some(Routed { route, kind, target });
        }

        // `scratch` gets the host, then the normal path and query, then the raw path and that query.
        let (path, query) = normal::split_query(examined);
        let host_end = scratch.len();
        let reading = normal::push_path(path, scratch);
        let path_end = scratch.len();
        normal::push_escapes(query, scratch);
        let query_end = scratch.len();
        scratch.extend_from_slice(path);
        scratch.extend_from_within(path_end..query_end);

        let host = &scratch[..host_end];
        let (route, kind) = self.decide(host, &scratch[host_end..query_end])?;
        let as_written = self.decide(host, &scratch[query_end..]);
        if as_written == Some((route, kind)) && reading == Reading::Agreed {
            return Some(Routed { route, kind, target });
        }
        scratch.truncate(path_end);
        scratch.extend_from_slice(&target[path.len()..]);
        Some(Routed { route, kind, target: &scratch[host_end..] })
    }

    fn decide(&self, host: &[u8], target: &[u8]) -> Option<(usize, Kind)> {
        let Config { routes, upstreams, router, .. } = self.config;
        let (path, _) = normal::split_query(target);
        let route = router.index.find(host, path, |route| {
            let methods = &routes[route].methods;
            methods.is_empty() || methods.iter().any(|own| own.as_bytes() == self.method_text)
        })?;
        let upstream = &upstreams[routes[route].upstream];
        Some((route, Kind::under(upstream, self.method, self.method_text, target)))
    }
}
