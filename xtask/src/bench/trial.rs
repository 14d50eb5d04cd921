//! One contestant's turn at one scenario: new processes, a warm-up, and a measurement.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Options;
use super::clients::{Clients, Slow};
use super::contestant::{self, Contestant, Entrant};
use super::figure::{Figure, Sample};
use super::origin::{Origin, PATH};
use super::rig::Rig;
use super::scenario::{Scenario, Work};
use crate::h2load;
use crate::servers::Server;
use crate::servers::throughline::Proxy;
use crate::system::procfs;
use crate::wrk::{self, Tally};

const WARM_UP: Duration = Duration::from_secs(1);
/// How long a proxy has to find its number of backend connections.
const SETTLING: Duration = Duration::from_secs(2);

pub(super) fn run(
    scenario: &Scenario,
    entrant: &Entrant,
    rig: &Rig,
    options: &Options,
    label: &str,
) -> Result<Sample> {
    let origin = Origin::start(scenario, rig)?;
    let address = origin.server.address;
    let front = match entrant.contestant {
        Contestant::Direct => Front::Nothing,
        Contestant::Nginx => Front::Peer(contestant::start_nginx(scenario, address, rig)?),
        Contestant::Haproxy => Front::Peer(contestant::start_haproxy(scenario, address, rig)?),
        Contestant::Throughline | Contestant::Unlogged => {
            let proxy =
                contestant::start_throughline(scenario, address, rig, entrant, options, label);
            Front::Throughline(proxy?)
        }
    };
    let trial = Trial { scenario, rig, origin: &origin, front: &front, length: options.length() };
    let sample = match scenario.work {
        Work::File { cold, .. } => trial.fetch_file(cold),
        Work::Application { delay, slow } => trial.call_application(delay, slow),
    };
    let sample = sample.with_context(|| format!("the log ends:\n{}\n", trial.entrance().log()))?;
    if let (Front::Throughline(proxy), Some(_)) = (front, &options.wrap) {
        proxy.server.terminate()?;
    }
    Ok(sample)
}

/// What stands in front of the origin.
enum Front {
    Nothing,
    Peer(Server),
    Throughline(Proxy),
}

struct Trial<'a> {
    scenario: &'a Scenario,
    rig: &'a Rig,
    origin: &'a Origin,
    front: &'a Front,
    length: Duration,
}

impl Trial<'_> {
    fn fetch_file(&self, cold: bool) -> Result<Sample> {
        let (server, clients) = (self.entrance(), self.scenario.clients);
        let load = |length| match self.scenario.tls {
            Some(manner) => h2load::run(server.address, PATH, manner, clients, length),
            None => wrk::run(&server.url(PATH), clients, length),
        };
        if cold {
            let length = self.length.max(SETTLING + Duration::from_secs(1));
            return self.measure(SETTLING, || load(length));
        }
        let warm_up = load(WARM_UP)?;
        let mut sample = self.measure(SETTLING.min(self.length / 2), || load(self.length))?;
        *sample.entry(Figure::Errors).or_default() += warm_up.errors as f64;
        Ok(sample)
    }

    fn call_application(&self, delay: Duration, slow: Option<Slow>) -> Result<Sample> {
        let executed_before = self.origin.executed()?;
        let address = self.entrance().address;
        let mut clients = Clients::connect(address, self.scenario.clients, delay, slow)?;
        let mut errors = clients.run(WARM_UP)?.errors;
        let settling = (SETTLING - WARM_UP).min(self.length / 2);
        let mut sample = self.measure(settling, || clients.run(self.length))?;
        if let Some(proxy) = self.throughline()
            && self.scenario.times_recovery()
        {
            let seconds = time_recovery(proxy, &mut clients, &mut errors)?;
            sample.insert(Figure::Recovery, seconds);
        }
        let (sent, last_errors) = clients.finish()?;
        *sample.entry(Figure::Errors).or_default() += (errors + last_errors) as f64;

        // Over the proxy's whole life, so that what it costs to learn is included.
        let duplicates = (self.origin.executed()? - executed_before).saturating_sub(sent);
        sample.insert(Figure::Duplicates, 100.0 * duplicates as f64 / sent as f64);
        Ok(sample)
    }

    /// Reads the counters before and after `load`. Nothing touches the proxy in between.
    fn measure(&self, settling: Duration, load: impl FnOnce() -> Result<Tally>) -> Result<Sample> {
        let pids = self.proxy().map(Server::pids).transpose()?;
        let pids = pids.unwrap_or_default();
        let metrics = || self.throughline().map(Proxy::metrics).transpose();
        let clocks = || -> Result<_> {
            let origin_idle = procfs::idle_time(self.rig.origin_core)?;
            let proxy_idle = procfs::idle_time(self.rig.proxy_core)?;
            Ok([procfs::cpu_time(&pids)?, origin_idle, proxy_idle].map(|it| it.as_secs_f64()))
        };

        let metrics_before = metrics()?;
        let (began, before) = (Instant::now(), clocks()?);
        let (tally, connections) = self.origin.watch_connections(settling, load)?;
        let (elapsed, after) = (began.elapsed().as_secs_f64(), clocks()?);
        let [cpu, origin_idle, proxy_idle] = [0, 1, 2].map(|it| after[it] - before[it]);
        let busy_percent = |idle: f64| 100.0 * (1.0 - idle / elapsed).max(0.0);

        let mut sample = Sample::from([
            (Figure::Rate, tally.rate),
            (Figure::Errors, tally.errors as f64),
            (Figure::BackendConnections, connections as f64),
            (Figure::OriginCore, busy_percent(origin_idle)),
        ]);
        sample.extend(tally.p99.map(|p99| (Figure::P99, p99.as_secs_f64() * 1e3)));
        if self.proxy().is_some() {
            sample.extend([
                (Figure::CpuPerRequest, cpu * 1e6 / tally.responses as f64),
                (Figure::Memory, procfs::peak_memory(&pids)?),
                (Figure::ProxyCore, busy_percent(proxy_idle)),
            ]);
        }
        if let Some((after, before)) = metrics()?.zip(metrics_before) {
            let during = after - before;
            // A log must not be cheap by leaving lines out.
            *sample.entry(Figure::Errors).or_default() += during.dropped_lines;
            sample.extend([
                (Figure::Pipelined, during.pipelined_percent()),
                (Figure::Retries, during.retries),
                (Figure::Rescues, during.rescues),
            ]);
        }
        Ok(sample)
    }

    /// The server that the clients connect to.
    fn entrance(&self) -> &Server {
        self.proxy().unwrap_or(&self.origin.server)
    }

    fn proxy(&self) -> Option<&Server> {
        match self.front {
            Front::Nothing => None,
            Front::Peer(server) => Some(server),
            Front::Throughline(proxy) => Some(&proxy.server),
        }
    }

    fn throughline(&self) -> Option<&Proxy> {
        match self.front {
            Front::Throughline(proxy) => Some(proxy),
            _ => None,
        }
    }
}

/// The seconds from the last slow request until most requests in a tenth of a second are pipelined.
/// Infinite if that takes over 15 s.
fn time_recovery(proxy: &Proxy, clients: &mut Clients, errors: &mut u64) -> Result<f64> {
    clients.end_slow_traffic();
    let began = Instant::now();
    let mut before = proxy.metrics()?;
    while began.elapsed() < Duration::from_secs(15) {
        *errors += clients.run(Duration::from_millis(100))?.errors;
        let after = proxy.metrics()?;
        if (after - before).pipelined_percent() > 50.0 {
            return Ok(began.elapsed().as_secs_f64());
        }
        before = after;
    }
    Ok(f64::INFINITY)
}
