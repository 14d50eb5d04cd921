//! Checks that a server given by name follows a change of `/etc/hosts`.
//!
//! The check runs this program again in namespaces of its own, where `/etc/hosts` is a scratch file
//! and no DNS query can leave.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Result, ensure};

use super::exchange::Exchange;
use super::{Lab, Outcome};
use crate::http::Connection;
use crate::servers::{Site, free_address};
use crate::system::{Scratch, tool, wait_for};

const NAME: &str = "app.test";

pub(super) fn run(lab: &Lab) -> Result<Outcome> {
    let scratch = Scratch::new()?;
    let hosts = scratch.write("hosts", "")?;
    if let Err(error) = tool::output(isolated(&hosts)?.arg("true")) {
        let reason = error.to_string().trim().replace('\n', " ");
        return Ok(Outcome::Skipped(format!("no private namespaces: {reason}")));
    }
    let mut xtask = isolated(&hosts)?;
    xtask.arg(env::current_exe()?).args(["interop", "hosts"]);
    xtask.arg("--binary").arg(&lab.throughline);
    let detail = tool::output(xtask.arg("--private-hosts").arg(&hosts))?;
    Ok(Outcome::Passed(detail.trim().to_owned()))
}

/// A command that runs its arguments with only loopback, and with `hosts` on `/etc/hosts`.
fn isolated(hosts: &Path) -> Result<Command> {
    const SCRIPT: &str =
        r#""$1" link set lo up && mount --bind "$2" /etc/hosts && shift 2 && exec "$@""#;
    let mut unshare = tool::UNSHARE.command()?;
    if !rustix::process::geteuid().is_root() {
        unshare.arg("--map-root-user");
    }
    unshare.args(["--mount", "--propagation=private", "--net"]);
    unshare.args(["sh", "-c", SCRIPT, "isolated"]);
    unshare.arg(tool::IP.path()?).arg(hosts);
    Ok(unshare)
}

pub(super) fn run_inside(lab: &Lab, hosts: &Path) -> Result<()> {
    let port = free_address()?.port();
    let [old, new] = [2, 3].map(|host| SocketAddr::from((Ipv4Addr::new(127, 0, 0, host), port)));
    let _backends = [lab.start_go_app(Site::at(old)?)?, lab.start_go_app(Site::at(new)?)?];
    let point_at = |address: SocketAddr| fs::write(hosts, format!("{} {NAME}\n", address.ip()));

    point_at(old)?;
    lab.with_proxy(&[format!("{NAME}:{port}")], &[], |proxy| {
        let mut connection = Connection::open(proxy.server.address)?;
        let mut served_by = |backend: SocketAddr| -> Result<bool> {
            let exchange = Exchange::page("hosts", 1, 0);
            connection.send(&exchange.request)?;
            let head = exchange.receive(&mut connection)?;
            Ok(head.field("X-Served-By") == Some(&backend.to_string()))
        };
        ensure!(served_by(old)?, "the first request did not go to {old}");

        point_at(new)?;
        let (began, mut in_a_row) = (Instant::now(), 0);
        // The old backend stays up, and its connections warm: only the name can move the traffic.
        wait_for("the name to move", Duration::from_secs(60), || {
            in_a_row = if served_by(new)? { in_a_row + 1 } else { 0 };
            Ok((in_a_row == 20).then_some(()))
        })?;
        println!("moved after {:.1?} with no failed request", began.elapsed());
        Ok(())
    })
}
