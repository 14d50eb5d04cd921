//! A worker's own copy of the configuration, and the change from one snapshot to the next.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::upstream::{Upstream, UpstreamId};
use crate::config::{self, Config};
use crate::filter::Policy;
use crate::snapshot::Snapshot;
use crate::store::Slab;
use crate::telemetry::{Own, PerWorker, RouteStats};

pub(super) struct Plan {
    pub(super) config: Arc<Config>,
    /// In the order of the configuration's routes.
    pub(super) routes: Vec<Rc<Terms>>,
    /// For exchanges that are answered without a route. They never reach its upstream.
    pub(super) unrouted: Rc<Terms>,
    /// In the order of the configuration's upstreams.
    upstreams: Vec<UpstreamId>,
}

/// The settings that an exchange begins with, and keeps whatever is reloaded meanwhile.
pub(super) struct Terms {
    /// The route's name.
    pub(super) route: Option<String>,
    pub(super) upstream: UpstreamId,
    pub(super) settings: Rc<config::Upstream>,
    pub(super) filter: Option<Arc<Policy>>,
    pub(super) max_body: u64,
    pub(super) request_buffer: usize,
    pub(super) forward_timeout: Duration,
    pub(super) stream_timeout: Duration,
    pub(super) stats: Own<RouteStats>,
    /// Keeps the upstream's servers in use even if a later configuration drops the upstream.
    _lease: Rc<()>,
}

impl Plan {
    pub(super) fn new(worker: usize, snapshot: &Snapshot, known: &mut Slab<Upstream>) -> Self {
        let mut upstreams = Vec::new();
        for (settings, state) in snapshot.upstreams() {
            let fresh = Upstream::new(Rc::new(settings.clone()), state.stats.own(worker));
            let before = known.iter().find(|(_, upstream)| upstream.settings.name == settings.name);
            upstreams.push(match before {
                Some((id, _)) => {
                    known[id].take_settings_of(fresh);
                    id
                }
                None => known.insert(fresh),
            });
        }
        let terms = |route: &config::Route, name, stats: &PerWorker<RouteStats>| {
            let upstream = upstreams[route.upstream];
            Rc::new(Terms {
                route: name,
                upstream,
                settings: Rc::clone(&known[upstream].settings),
                filter: route.filter.clone(),
                max_body: route.max_body,
                request_buffer: route.request_buffer,
                forward_timeout: route.forward_timeout,
                stream_timeout: route.stream_timeout,
                stats: stats.own(worker),
                _lease: Rc::clone(&known[upstream].lease),
            })
        };
        let config = Arc::clone(&snapshot.config);
        Self {
            routes: config
                .routes
                .iter()
                .zip(&snapshot.routes)
                .map(|(route, stats)| terms(route, Some(route.name.clone()), stats))
                .collect(),
            unrouted: terms(&config.routes[0], None, &snapshot.unrouted),
            upstreams,
            config,
        }
    }

    pub(super) fn lists(&self, upstream: UpstreamId) -> bool {
        self.upstreams.contains(&upstream)
    }
}

impl Engine {
    /// Takes up a snapshot. A server that stays keeps its connections and its health.
    pub(crate) fn configure(&mut self, snapshot: &Snapshot) {
        if !Arc::ptr_eq(&self.plan.config, &snapshot.config) {
            self.plan = Plan::new(self.worker, snapshot, &mut self.upstreams);
            self.follow_access_log(snapshot);
            self.follow_filter(snapshot);
        }
        for (index, (_, state)) in snapshot.upstreams().enumerate() {
            self.set_members(self.plan.upstreams[index], &state.members);
        }
        for (upstream, _) in self.upstreams.iter() {
            self.upstream_alarms.set(upstream.index(), self.now);
        }
    }

    pub(super) fn follow_access_log(&mut self, snapshot: &Snapshot) {
        let format = snapshot.config.log.access_format;
        self.journal.outbox = snapshot.telemetry.access_log.outbox(format);
    }
}
