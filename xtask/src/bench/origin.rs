//! Starts a scenario's origin, and counts there what the proxy cannot be trusted to report.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Pid;

use super::rig::Rig;
use super::scenario::{Scenario, Work};
use crate::http;
use crate::servers::{Server, Site, nginx};
use crate::system::{procfs, tool, wait_for};

/// The path of the file, and of the application's requests unless they have a slow path.
pub(super) const PATH: &str = "/item";

pub(super) struct Origin {
    pub(super) server: Server,
    pids: Vec<Pid>,
    idle_descriptors: u64,
}

impl Origin {
    pub(super) fn start(scenario: &Scenario, rig: &Rig) -> Result<Self> {
        let site = Site::new()?;
        let server = match scenario.work {
            Work::File { bytes, origin_closes, .. } => {
                site.scratch.write(&PATH[1..], "x".repeat(bytes))?;
                let slots = scenario.client_slots();
                let config = nginx::Config {
                    events: &format!("worker_connections {}; multi_accept on;", 2 * slots),
                    http: "open_file_cache max=16 inactive=1h; open_file_cache_valid 1h;",
                    listen: "",
                    server: match origin_closes {
                        true => "",
                        false => "keepalive_requests 1000000000;",
                    },
                };
                nginx::start(tool::NGINX.command()?, site, &config)?
            }
            Work::Application { .. } => {
                site.start_program(rig.application.as_ref().context("no Go origin")?)?
            }
        };
        // After one request the origin has opened all that it keeps open.
        http::get(server.address, PATH)?;
        let pids = server.pids()?;
        Ok(Self { server, idle_descriptors: procfs::descriptors(&pids)?, pids })
    }

    /// Runs `load`, and returns with its result the most connections that the origin held from
    /// `delay` on. Counting descriptors sends no request and stops no process.
    pub(super) fn watch_connections<T>(
        &self,
        delay: Duration,
        load: impl FnOnce() -> Result<T>,
    ) -> Result<(T, u64)> {
        let (running, ended) = mpsc::channel::<()>();
        let sample_until_ended = move || -> Result<u64> {
            let (mut peak, mut pause) = (0, delay);
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                peak = peak.max(procfs::descriptors(&self.pids)?);
                // An older kernel makes us list the descriptors: pause longer the more that costs.
                pause = (began.elapsed() * 200)
                    .clamp(Duration::from_millis(20), Duration::from_millis(500));
            }
            Ok(peak.saturating_sub(self.idle_descriptors))
        };
        thread::scope(|scope| {
            let sampler = scope.spawn(sample_until_ended);
            let outcome = load();
            drop(running);
            Ok((outcome?, sampler.join().expect("the sampler panicked")?))
        })
    }

    /// How many requests the application has executed, once it has no more to do. Requests that the
    /// proxy has resent may still be waiting on the connection where it first wrote them.
    pub(super) fn executed(&self) -> Result<u64> {
        let mut previous = None;
        wait_for("the origin to go idle", Duration::from_secs(60), || {
            let counts = http::get(self.server.address, "/executed")?;
            let (started, finished) = counts.split_once(' ').context("no counts")?;
            let (started, finished): (u64, u64) = (started.parse()?, finished.parse()?);
            Ok((previous.replace(finished) == Some(started)).then_some(started))
        })
    }
}
