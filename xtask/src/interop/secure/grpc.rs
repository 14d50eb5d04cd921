//! Checks that grpc-go's client and server complete every kind of call through the proxy.

use std::ffi::OsStr;
use std::process::Command;

use anyhow::Result;

use super::with_tls;
use crate::certificate::Certificate;
use crate::interop::{Lab, Outcome};
use crate::servers::Site;
use crate::servers::throughline::Proxy;
use crate::system::{Scratch, tool};
use crate::workspace;

const SETTINGS: &[&str] = &[r#"protocol = "http2""#];

pub(super) fn run(lab: &Lab) -> Result<Outcome> {
    let scratch = Scratch::new()?;
    let program = workspace::build_go("grpc", &scratch)?;
    let server = Site::new()?.start_program(&program)?;
    let call = |proxy: &Proxy, trust: &OsStr| {
        let address = proxy.server.address.to_string();
        tool::output(Command::new(&program).args(["call", &address]).arg(trust))
    };

    lab.with_proxy(&[server.address], SETTINGS, |proxy| call(proxy, "plain".as_ref()))?;
    let certificate = Certificate::new(1)?;
    with_tls(lab, &certificate, &server, SETTINGS, |proxy| {
        let calls = call(proxy, certificate.chain().as_ref())?;
        Ok(format!("plain and over TLS, {}", calls.trim()))
    })
}
