//! Starts each contestant on the proxy's core: Throughline as it comes, and its peers tuned.
//!
//! The peers log nothing, keep every backend connection, and add no forwarding fields, which
//! Throughline does. Over TLS all have one certificate and issue tickets, as they do by default.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::{fmt, io};

use anyhow::{Context, Result};

use super::Options;
use super::rig::Rig;
use super::scenario::{Scenario, Work};
use crate::certificate::Certificate;
use crate::h2load::Manner;
use crate::servers::throughline::Proxy;
use crate::servers::{Server, Site, nginx};
use crate::system::tool::{self, Tool};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Contestant {
    /// No proxy at all
    Direct,
    Nginx,
    Haproxy,
    Throughline,
    /// Throughline without the access log that the scenario gives it
    Unlogged,
}

/// A row of the tables. Throughline has one for each binary.
pub(super) struct Entrant {
    pub(super) contestant: Contestant,
    pub(super) name: String,
    pub(super) binary: Option<PathBuf>,
}

impl Contestant {
    /// Those who run in a scenario that has no reason to choose.
    pub(super) const ALL: &[Self] = &[Self::Direct, Self::Nginx, Self::Haproxy, Self::Throughline];

    pub(super) fn is_peer(self) -> bool {
        !matches!(self, Self::Direct | Self::Throughline)
    }

    pub(super) fn tool(self) -> Option<Tool> {
        match self {
            Self::Nginx => Some(tool::NGINX),
            Self::Haproxy => Some(tool::HAPROXY),
            Self::Direct | Self::Throughline | Self::Unlogged => None,
        }
    }
}

impl fmt::Display for Contestant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Direct => "direct",
            Self::Nginx => "nginx",
            Self::Haproxy => "HAProxy",
            Self::Throughline => "Throughline",
            Self::Unlogged => "unlogged",
        })
    }
}

pub(super) fn start_nginx(scenario: &Scenario, origin: SocketAddr, rig: &Rig) -> Result<Server> {
    let slots = scenario.client_slots();
    let buffer = buffer_size(scenario);
    let certificate = rig.certificate_for(scenario);
    let tls = certificate.map_or_else(String::new, |it| {
        let (chain, key) = (it.chain(), it.key());
        format!("ssl_protocols TLSv1.3; ssl_certificate {chain:?}; ssl_certificate_key {key:?};")
    });
    let config = nginx::Config {
        listen: certificate.map_or("", |_| "ssl http2"),
        events: &format!("worker_connections {}; multi_accept on;", 2 * slots),
        http: &format!(
            "keepalive_requests 1000000000;
            {tls}
            upstream origin {{
                server {origin};
                keepalive {slots};
                keepalive_requests 1000000000;
            }}"
        ),
        server: &format!(
            "location / {{
                proxy_pass http://origin;
                proxy_http_version 1.1;
                proxy_set_header Connection '';
                proxy_redirect off;
                proxy_buffer_size {buffer};
                proxy_buffers 8 {buffer};
                proxy_max_temp_file_size 0;
            }}"
        ),
    };
    let command = rig.on_proxy_core(tool::NGINX.path()?)?;
    nginx::start(command, Site::new()?, &config)
}

pub(super) fn start_haproxy(scenario: &Scenario, origin: SocketAddr, rig: &Rig) -> Result<Server> {
    let site = Site::new()?;
    let address = site.address;
    let slots = scenario.client_slots();
    let certificate = rig.certificate_for(scenario);
    let tls = certificate
        .map_or_else(String::new, |it| format!("ssl crt {:?} alpn h2,http/1.1", it.chain()));
    // HTTP/2 does not work with buffers smaller than a frame.
    let buffer = match scenario.tls {
        Some(Manner::Http2(_)) => buffer_size(scenario).max(16_384),
        _ => buffer_size(scenario),
    };
    let limit = (scenario.max_connections)
        .map(|limit| format!("maxconn {limit} pool-max-conn {limit}"))
        .unwrap_or_default();
    // At its default ratios HAProxy closes idle backend connections once they hold a quarter of its
    // descriptors, and with thousands of clients then connects anew for most requests.
    let text = format!(
        "global
            nbthread 1
            maxconn {slots}
            tune.bufsize {buffer}
            tune.maxaccept -1
            tune.pool-low-fd-ratio 90
            tune.pool-high-fd-ratio 95
        listen proxy
            bind {address} backlog 65535 {tls}
            mode http
            option http-keep-alive
            http-reuse always
            timeout connect 5s
            timeout client 60s
            timeout server 60s
            timeout queue 60s
            server origin {origin} pool-purge-delay 60s {limit}\n"
    );
    let file = site.scratch.write("haproxy.cfg", text)?;
    let mut command = rig.on_proxy_core(tool::HAPROXY.path()?)?;
    site.start(command.args(["-db", "-f"]).arg(file))
}

pub(super) fn start_throughline(
    scenario: &Scenario,
    origin: SocketAddr,
    rig: &Rig,
    entrant: &Entrant,
    options: &Options,
    label: &str,
) -> Result<Proxy> {
    let binary = entrant.binary.as_ref().context("no binary")?;
    // The file is in the proxy's own directory, and goes with it.
    let log = (scenario.access_log)
        .filter(|_| entrant.contestant != Contestant::Unlogged)
        .map(|format| format!("[log]\naccess = 'access.log'\naccess_format = '{format}'"));
    let limit = (scenario.max_connections).map(|limit| format!("max_connections = {limit}"));
    let is_overridden = |line: &str| options.settings.iter().any(|it| key(it) == key(line));
    let settings: Vec<_> = (scenario.settings.iter().copied())
        .chain(limit.as_deref())
        .filter(|line| !is_overridden(line))
        .chain(options.settings.iter().map(String::as_str))
        .chain(log.as_deref())
        .collect();
    let tls = rig.certificate_for(scenario).map_or_else(String::new, Certificate::setting);
    let Some(wrapper) = &options.wrap else {
        return Proxy::launch_with(
            &tls,
            rig.on_proxy_core(binary)?,
            &[origin],
            &settings,
            Site::start,
        );
    };
    let script = format!(r#"{} "$@""#, wrapper.replace("{}", label));
    let mut shell = rig.on_proxy_core("sh")?;
    shell.args(["-c", &script, "wrap"]).arg(binary);
    shell.stdout(io::stderr());
    Proxy::launch_with(&tls, shell, &[origin], &settings, Site::start_attached)
}

fn key(setting: &str) -> Option<&str> {
    setting.split('=').next().map(str::trim)
}

/// A buffer that takes a whole response if it is small, and wastes no cache on it.
fn buffer_size(scenario: &Scenario) -> usize {
    const ROOM_FOR_HEAD: usize = 4096;
    match scenario.work {
        Work::File { bytes, .. } if bytes > 1024 => (bytes + ROOM_FOR_HEAD).min(256 * 1024),
        _ => ROOM_FOR_HEAD,
    }
}
