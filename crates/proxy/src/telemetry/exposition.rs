//! The counts of all workers in the OpenMetrics text format, which Prometheus scrapes.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::{PerWorker, Resend, ServerStats};
use crate::message::Refusal;
use crate::snapshot::Snapshot;

pub(crate) fn render_metrics(snapshot: Arc<Snapshot>) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("throughline");
    registry.register_collector(Box::new(Scrape(snapshot)));
    let mut page = String::new();
    text::encode(&mut page, &registry)?;
    Ok(page)
}

struct Scrape(Arc<Snapshot>);

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        self.requests(&mut encoder)?;
        self.upstreams(&mut encoder)?;
        self.servers(&mut encoder)
    }
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Scrape {
    fn requests(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let Snapshot {
            config,
            routes,
            unrouted,
            workers,
            ..
        } = &*self.0;
        let help = "Final responses sent to clients, by class of status.";
        let mut metric = encoder.encode_descriptor("requests", help, None, MetricType::Counter)?;
        let names = config
            .routes
            .iter()
            .map(|route| (&*route.name, &*config.upstreams[route.upstream].name));
        for ((route, upstream), stats) in names.zip(routes).chain([(("", ""), unrouted)]) {
            for (class, status) in ["1xx", "2xx", "3xx", "4xx", "5xx"].into_iter().enumerate() {
                let labels = [("route", route), ("upstream", upstream), ("status", status)];
                counter(
                    &mut metric,
                    &labels,
                    stats.sum(|stats| &stats.responses[class]),
                )?;
            }
        }

        let help = "Requests that the proxy refused or could not get a response to.";
        let mut metric = encoder.encode_descriptor("refusals", help, None, MetricType::Counter)?;
        for (index, reason) in Refusal::REASONS.into_iter().enumerate() {
            counter(
                &mut metric,
                &[("reason", reason)],
                workers.sum(|stats| &stats.refusals[index]),
            )?;
        }

        let help = "Open client connections.";
        let mut metric =
            encoder.encode_descriptor("client_connections", help, None, MetricType::Gauge)?;
        metric.encode_gauge(&(workers.sum(|stats| &stats.clients) as i64))
    }

    fn upstreams(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let upstreams = || {
            self.0
                .upstreams()
                .map(|(config, state)| (&*config.name, &state.stats))
        };

        let help = "Requests that were sent again, rescues apart.";
        let mut metric = encoder.encode_descriptor("retries", help, None, MetricType::Counter)?;
        for (upstream, stats) in upstreams() {
            for cause in Resend::ALL
                .into_iter()
                .filter(|&cause| cause != Resend::Rescued)
            {
                let labels = [("upstream", upstream), ("reason", cause.label())];
                counter(
                    &mut metric,
                    &labels,
                    stats.sum(|stats| &stats.resends[cause as usize]),
                )?;
            }
        }

        let help = "Requests that were sent again from behind a slow, large or endless response.";
        let mut metric = encoder.encode_descriptor("rescues", help, None, MetricType::Counter)?;
        for (upstream, stats) in upstreams() {
            let rescues = stats.sum(|stats| &stats.resends[Resend::Rescued as usize]);
            counter(&mut metric, &[("upstream", upstream)], rescues)?;
        }

        let help = "Requests waiting for a backend connection.";
        let mut metric =
            encoder.encode_descriptor("queue_length", help, None, MetricType::Gauge)?;
        for (upstream, stats) in upstreams() {
            gauge(
                &mut metric,
                &[("upstream", upstream)],
                stats.sum(|stats| &stats.queued),
            )?;
        }
        Ok(())
    }

    fn servers(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        type Reading = fn(&PerWorker<ServerStats>) -> u64;
        let servers = || {
            self.0.upstreams().flat_map(|(config, state)| {
                state.members.iter().map(|member| {
                    let labels = [
                        ("upstream", &*config.name),
                        ("server", &*member.server.label),
                    ];
                    (labels, &member.server.stats)
                })
            })
        };
        let gauges: [(&str, &str, Reading); 3] = [
            (
                "backend_connections",
                "Open connections to the server, tunnels included.",
                |stats| stats.sum(|stats| &stats.connections),
            ),
            (
                "backend_requests_in_flight",
                "Requests on connections to the server.",
                |stats| stats.sum(|stats| &stats.in_flight),
            ),
            (
                "server_up",
                "1 unless some worker holds the server to be down.",
                |stats| u64::from(stats.sum(|stats| &stats.down) == 0),
            ),
        ];
        for (name, help, read) in gauges {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, stats) in servers() {
                gauge(&mut metric, &labels, read(stats))?;
            }
            for (config, state) in self.0.upstreams() {
                for name in &state.unresolved {
                    gauge(
                        &mut metric,
                        &[("upstream", &*config.name), ("server", name)],
                        0,
                    )?;
                }
            }
        }

        let help = "Requests on a backend connection as each one is written, itself included.";
        let mut metric =
            encoder.encode_descriptor("pipeline_depth", help, None, MetricType::Histogram)?;
        for (labels, stats) in servers() {
            let mut buckets = ServerStats::default().depths.map(|_| (f64::INFINITY, 0));
            let last = buckets.len() - 1;
            for (index, (end, count)) in buckets.iter_mut().enumerate() {
                *count = stats.sum(|stats| &stats.depths[index]);
                if index < last {
                    *end = f64::from(1 << index);
                }
            }
            let sum = stats.sum(|stats| &stats.depth_sum) as f64;
            let count = buckets.iter().map(|(_, count)| count).sum();
            metric
                .encode_family(&labels)?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }
}

fn counter<const N: usize>(
    metric: &mut MetricEncoder<'_>,
    labels: &[(&str, &str); N],
    value: u64,
) -> fmt::Result {
    metric
        .encode_family(labels)?
        .encode_counter::<NoLabelSet, _, u64>(&value, None)
}

fn gauge<const N: usize>(
    metric: &mut MetricEncoder<'_>,
    labels: &[(&str, &str); N],
    value: u64,
) -> fmt::Result {
    metric.encode_family(labels)?.encode_gauge(&(value as i64))
}
