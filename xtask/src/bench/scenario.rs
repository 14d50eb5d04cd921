//! The benchmark's scenarios and their targets, as data.

use std::time::Duration;

use super::clients::Slow;
use super::contestant::Contestant::{self, Haproxy, Nginx, Throughline, Unlogged};
use super::figure::Figure::{
    BackendConnections, CpuPerRequest, Duplicates, Errors, P99, Rate, Recovery,
};
use super::target::Target::{self, AtMost, Ratio};
use crate::h2load::Manner;
use crate::system::tool::{self, Tool};

pub(super) struct Scenario {
    pub(super) name: &'static str,
    pub(super) title: &'static str,
    pub(super) work: Work,
    pub(super) clients: usize,
    /// How h2load, in place of wrk, uses its connections if they are over TLS.
    pub(super) tls: Option<Manner>,
    pub(super) contestants: &'static [Contestant],
    /// The most backend connections that a proxy may hold.
    pub(super) max_connections: Option<usize>,
    /// Lines for Throughline's upstream table.
    pub(super) settings: &'static [&'static str],
    /// The format of Throughline's access log, if it writes one.
    pub(super) access_log: Option<&'static str>,
    pub(super) targets: &'static [Target],
}

#[derive(Clone, Copy)]
pub(super) enum Work {
    /// wrk fetches a file from nginx.
    File {
        bytes: usize,
        /// Whether the origin closes a connection after its default number of requests.
        origin_closes: bool,
        /// Whether the measurement starts with the proxy's first request.
        cold: bool,
    },
    /// Our own clients call a Go application, which serves each connection serially.
    Application {
        /// How long a request takes that is not slow.
        delay: Duration,
        slow: Option<Slow>,
    },
}

pub(super) const SCENARIOS: &[Scenario] = &[
    FILE,
    Scenario { name: "file-4096", clients: 4096, ..FILE },
    ONE_CONNECTION,
    Scenario { name: "one-connection-4096", clients: 4096, ..ONE_CONNECTION },
    Scenario {
        name: "app-10ms",
        title: "an application that takes 10 ms a request",
        work: Work::Application { delay: Duration::from_millis(10), slow: None },
        clients: 128,
        targets: &[Ratio(Rate, 0.95), FEW_DUPLICATES, NO_ERRORS],
        ..SLOW_PATH
    },
    SLOW_PATH,
    SLOW_ONE_IN_100,
    Scenario {
        name: "recovery-path",
        title: "16 clients on a 200 ms path stop, and the other 32 go on",
        contestants: &[Throughline],
        targets: RECOVERS,
        ..SLOW_PATH
    },
    Scenario {
        name: "recovery-1-in-100",
        title: "1 request in 100 takes 200 ms, and then none does",
        contestants: &[Throughline],
        targets: RECOVERS,
        ..SLOW_ONE_IN_100
    },
    Scenario {
        name: "closing-origin",
        title: "a 3-byte file from nginx at its default `keepalive_requests`, from a cold start",
        work: Work::File { bytes: 3, origin_closes: true, cold: true },
        clients: 4096,
        contestants: &[Nginx, Haproxy, Throughline],
        targets: &[AtMost(BackendConnections, 64.0), NO_ERRORS],
        ..FILE
    },
    ACCESS_LOG,
    Scenario {
        name: "access-log-json",
        title: "a 3-byte file, with and without a JSON access log on disk",
        access_log: Some("json"),
        ..ACCESS_LOG
    },
    Scenario {
        name: "h2-tls",
        title: "a 3-byte file over HTTP/2 and TLS 1.3, with 16 streams on each connection",
        clients: 16,
        tls: Some(Manner::Http2(16)),
        ..TLS
    },
    TLS,
    Scenario {
        name: "handshakes",
        title: "a full TLS 1.3 handshake for each request",
        clients: 32,
        tls: Some(Manner::Handshakes),
        // A handshake costs the client more than the server, so the client may set the rate.
        targets: &[Ratio(Rate, 1.0), Ratio(CpuPerRequest, 1.0), NO_ERRORS],
        ..TLS
    },
];

const FILE: Scenario = Scenario {
    name: "file-256",
    title: "a 3-byte file",
    work: Work::File { bytes: 3, origin_closes: false, cold: false },
    clients: 256,
    tls: None,
    contestants: Contestant::ALL,
    max_connections: None,
    settings: &[],
    access_log: None,
    targets: &[Ratio(Rate, 1.3), NO_ERRORS],
};

const ONE_CONNECTION: Scenario = Scenario {
    name: "one-connection-256",
    title: "a 3-byte file over one backend connection",
    // Open-source nginx cannot queue requests at a connection limit.
    contestants: &[Haproxy, Throughline],
    max_connections: Some(1),
    targets: &[Ratio(Rate, 2.0), NO_ERRORS],
    ..FILE
};

const ACCESS_LOG: Scenario = Scenario {
    name: "access-log-combined",
    title: "a 3-byte file, with and without a combined access log on disk",
    contestants: &[Unlogged, Throughline],
    access_log: Some("combined"),
    targets: &[Ratio(Rate, 0.9), NO_ERRORS],
    ..FILE
};

const TLS: Scenario = Scenario {
    name: "h1-tls",
    title: "a 3-byte file over HTTP/1.1 and TLS 1.3",
    tls: Some(Manner::Http1),
    contestants: &[Nginx, Haproxy, Throughline],
    ..FILE
};

const SLOW_PATH: Scenario = Scenario {
    name: "slow-path",
    title: "32 clients on an instant path beside 16 on a 200 ms path, counting the fast requests",
    work: Work::Application { delay: Duration::ZERO, slow: Some(Slow::Clients(16)) },
    clients: 48,
    tls: None,
    contestants: Contestant::ALL,
    max_connections: None,
    settings: &[r#"pipeline = "on""#],
    access_log: None,
    targets: &[Ratio(Rate, 0.95), Ratio(P99, 1.5), FEW_DUPLICATES, NO_ERRORS],
};

const SLOW_ONE_IN_100: Scenario = Scenario {
    name: "slow-1-in-100",
    title: "1 request in 100 on a single path takes 200 ms, counting the fast requests",
    work: Work::Application { delay: Duration::ZERO, slow: Some(Slow::OneIn(100)) },
    ..SLOW_PATH
};

const NO_ERRORS: Target = AtMost(Errors, 0.0);
const FEW_DUPLICATES: Target = AtMost(Duplicates, 0.5);
const RECOVERS: &[Target] = &[AtMost(Recovery, 10.0), NO_ERRORS];

impl Scenario {
    pub(super) fn tools(&self) -> Vec<Tool> {
        match self.work {
            Work::File { .. } if self.tls.is_some() => {
                vec![tool::NGINX, tool::H2LOAD, tool::OPENSSL]
            }
            Work::File { .. } => vec![tool::NGINX, tool::WRK],
            Work::Application { .. } => vec![tool::GO],
        }
    }

    pub(super) fn times_recovery(&self) -> bool {
        self.targets.iter().any(|it| it.figure() == Recovery)
    }

    /// Room for every client twice, since those of the warm-up may not all have been closed yet.
    pub(super) fn client_slots(&self) -> usize {
        let streams = match self.tls {
            Some(Manner::Http2(streams)) => streams,
            _ => 1,
        };
        2 * self.clients * streams + 64
    }
}
