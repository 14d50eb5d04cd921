//! Runs the `throughline` binary in front of one upstream.

use std::fmt::Display;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Result, anyhow};

use super::{Server, Site, free_address};
use crate::metrics::Metrics;

pub(crate) struct Proxy {
    pub(crate) server: Server,
    pub(crate) admin: SocketAddr,
}

impl Proxy {
    /// Starts `throughline`, a command that lacks only its arguments. `settings` are lines for the
    /// upstream's table, and `start` is `Site::start` or `Site::start_attached`.
    pub(crate) fn launch(
        mut throughline: Command,
        servers: &[impl Display],
        settings: &[&str],
        start: fn(Site, &mut Command) -> Result<Server>,
    ) -> Result<Self> {
        let site = Site::new()?;
        let admin = free_address()?;
        let servers: Vec<_> = servers.iter().map(ToString::to_string).collect();
        let text = format!(
            "[admin]\naddress = \"{admin}\"\n\n\
             [[listener]]\naddress = \"{}\"\n\n\
             [upstream.app]\nservers = {servers:?}\n{}\n",
            site.address,
            settings.join("\n"),
        );
        let file = site.scratch.write("proxy.toml", text)?;
        let mut server = start(site, throughline.arg("--config").arg(file))?;
        server.wait_until_listening(admin)?;
        Ok(Self { server, admin })
    }

    /// Adds the end of the proxy's log to an error.
    pub(crate) fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome
            .map_err(|error| anyhow!("{error:#}\nThroughline's log ends:\n{}", self.server.log()))
    }

    pub(crate) fn metrics(&self) -> Result<Metrics> {
        Metrics::scrape(self.admin)
    }
}
