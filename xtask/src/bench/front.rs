//! What stands in front of the origin in a run, and what can be read from it.

use anyhow::Result;
use rustix::process::Pid;

use super::contestant::{self, Contestant};
use super::origin::Origin;
use super::rig::Rig;
use super::schedule::Run;
use super::{Options, peers};
use crate::metrics::Metrics;
use crate::servers::Server;
use crate::servers::throughline::Proxy;

pub(super) enum Front {
    Nothing,
    Peer(Server),
    Throughline(Proxy),
}

impl Front {
    pub(super) fn start(
        run: &Run,
        origin: &Origin,
        rig: &Rig,
        options: &Options,
        label: &str,
    ) -> Result<Self> {
        let (setup, address) = (&run.setup, origin.server.address);
        Ok(match run.contestant {
            Contestant::Direct => Self::Nothing,
            Contestant::Nginx => Self::Peer(peers::start_nginx(setup, address, rig)?),
            Contestant::Haproxy => Self::Peer(peers::start_haproxy(setup, address, rig)?),
            Contestant::H2o => Self::Peer(peers::start_h2o(setup, address, rig)?),
            Contestant::Varnish => Self::Peer(peers::start_varnish(setup, address, rig)?),
            Contestant::Throughline | Contestant::Baseline => {
                let binary = &rig.binaries[run.binary];
                let proxy =
                    contestant::start_throughline(setup, address, rig, binary, options, label);
                Self::Throughline(proxy?)
            }
        })
    }

    /// All of a peer's processes, and Throughline's without any profiler around it.
    pub(super) fn pids(&self) -> Result<Vec<Pid>> {
        match self {
            Self::Nothing => Ok(Vec::new()),
            Self::Peer(server) => server.processes(),
            Self::Throughline(proxy) => proxy.server.pids(),
        }
    }

    /// The server that the clients connect to.
    pub(super) fn entrance<'a>(&'a self, origin: &'a Origin) -> &'a Server {
        match self {
            Self::Nothing => &origin.server,
            Self::Peer(server) => server,
            Self::Throughline(proxy) => &proxy.server,
        }
    }

    pub(super) fn throughline(&self) -> Option<&Proxy> {
        match self {
            Self::Throughline(proxy) => Some(proxy),
            _ => None,
        }
    }

    /// `None` for any but Throughline.
    pub(super) fn metrics(&self) -> Result<Option<Metrics>> {
        self.throughline().map(Proxy::metrics).transpose()
    }
}
