//! Reads `[[route]]`, and gives each route what it inherits.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use throughline_parser::Rules;

use super::limits::body_limit;
use super::quantity::{GIB, buffer_size, timeout};
use super::setting::{Result, Setting, keys};
use super::{PathPattern, Route, Upstream, filter, words};

/// The settings that an upstream gives its routes, and that a route may replace.
#[derive(Clone, Copy)]
pub(super) struct Forwarding {
    forward_timeout: Duration,
    stream_timeout: Duration,
    request_buffer: usize,
}

impl Forwarding {
    pub(super) const DEFAULT: Self = Self {
        forward_timeout: Duration::from_secs(60),
        stream_timeout: Duration::from_secs(3_600),
        request_buffer: 64 << 10,
    };

    pub(super) fn with(
        self,
        forward: &Setting,
        stream: &Setting,
        buffer: &Setting,
    ) -> Result<Self> {
        Ok(Self {
            forward_timeout: forward.or(self.forward_timeout, timeout)?,
            stream_timeout: stream.or(self.stream_timeout, timeout)?,
            request_buffer: buffer.or(self.request_buffer, |s| buffer_size(s, 0..=GIB))?,
        })
    }

    fn catch_all(self, name: String, upstream: usize, max_body: u64) -> Route {
        Route {
            name,
            hosts: Vec::new(),
            path: PathPattern::Any,
            methods: Vec::new(),
            upstream,
            filter: None,
            max_body,
            forward_timeout: self.forward_timeout,
            stream_timeout: self.stream_timeout,
            request_buffer: self.request_buffer,
        }
    }
}

pub(super) fn routes(
    list: &Setting,
    upstreams: &[(Upstream, Forwarding)],
    parser: &Rules,
    max_body: u64,
) -> Result<Vec<Route>> {
    let names = upstreams.iter().map(|(upstream, _)| upstream.name.as_str());
    let mut reader = Reader {
        upstreams,
        indexes: names.zip(0..).collect(),
        parser,
        max_body,
        names: HashSet::new(),
    };
    let mut routes = list.list(|table| reader.route(table))?;
    for (route, position) in routes.iter_mut().zip(1..) {
        if route.name.is_empty() {
            route.name = reader.unused_name(position);
        }
    }
    match upstreams {
        _ if !routes.is_empty() => Ok(routes),
        [(_, only)] => Ok(vec![only.catch_all("default".into(), 0, max_body)]),
        _ => Err(list.error(format_args!(
            "missing; with {} upstreams, expected a [[route]] to say which gets which requests",
            upstreams.len()
        ))),
    }
}

struct Reader<'a> {
    upstreams: &'a [(Upstream, Forwarding)],
    indexes: HashMap<&'a str, usize>,
    parser: &'a Rules,
    max_body: u64,
    /// The names that the file has given to routes so far.
    names: HashSet<String>,
}

impl Reader<'_> {
    /// Leaves the name empty if the file gives none.
    fn route(&mut self, table: &Setting) -> Result<Route> {
        keys!(table =>
            name, host, prefix, exact, methods, upstream, strip_prefix, cache,
            max_body, forward_timeout, stream_timeout, request_buffer,
            access, alphabets, per_client;
            unsupported regex, redirect, respond, request_headers, response_headers
        );
        if strip_prefix.or(false, Setting::boolean)? {
            return Err(strip_prefix.unsupported("rewriting the path"));
        }
        if cache.or(false, Setting::boolean)? {
            return Err(cache.unsupported("caching"));
        }
        let name = name.or(String::new(), |s| self.name(s))?;
        let upstream = self.upstream(&upstream)?;
        let (_, inherited) = self.upstreams[upstream];
        let forwarding = inherited.with(&forward_timeout, &stream_timeout, &request_buffer)?;
        Ok(Route {
            hosts: any_of(&host, words::host_pattern)?,
            path: path_pattern(&prefix, &exact)?,
            methods: any_of(&methods, words::method)?,
            filter: filter::of_route([access, alphabets, per_client], self.parser)?,
            ..forwarding.catch_all(name, upstream, max_body.or(self.max_body, body_limit)?)
        })
    }

    fn name(&mut self, setting: &Setting) -> Result<String> {
        let name = setting.text(words::NAME, |text| words::is_name(text).then_some(text))?;
        if !self.names.insert(name.to_owned()) {
            return Err(setting.expected("a name that no other route has"));
        }
        Ok(name.to_owned())
    }

    fn unused_name(&self, position: usize) -> String {
        let mut name = format!("route-{position}");
        while self.names.contains(&name) {
            name.push('_');
        }
        name
    }

    fn upstream(&self, setting: &Setting) -> Result<usize> {
        if !setting.is_given() && self.upstreams.len() == 1 {
            return Ok(0);
        }
        setting.as_text().and_then(|name| self.indexes.get(name).copied()).ok_or_else(|| {
            let names: Vec<_> =
                self.upstreams.iter().map(|(upstream, _)| &*upstream.name).collect();
            setting.expected_one_of("the NAME of an [upstream.NAME]", &names)
        })
    }
}

/// The values that a route accepts for something; none if it does not care.
fn any_of<T>(setting: &Setting, read: fn(&Setting) -> Result<T>) -> Result<Vec<T>> {
    setting.or(Vec::new(), |s| s.one_or_more()?.iter().map(read).collect())
}

fn path_pattern(prefix: &Setting, exact: &Setting) -> Result<PathPattern> {
    match (prefix.optional(words::path)?, exact.optional(words::path)?) {
        (Some(_), Some(_)) => Err(exact.error("expected either `prefix` or `exact`, not both")),
        (Some(path), None) if path.ends_with(b"*") => {
            Err(prefix.expected("a path with no `*`, since a prefix covers all that is below it"))
        }
        (Some(path), None) => Ok(match path.strip_suffix(b"/").unwrap_or(&path) {
            [] => PathPattern::Any,
            segments => PathPattern::Prefix(segments.to_vec()),
        }),
        (None, Some(path)) => Ok(PathPattern::Exact(path)),
        (None, None) => Ok(PathPattern::Any),
    }
}
