//! Runs the test application on Node, gunicorn and uvicorn, each at its default settings.

use anyhow::Result;

use super::{Server, Site};
use crate::system::tool;

const PYTHON_APP: &str = include_str!("../../backends/python/app.py");
const NODE_APP: &str = include_str!("../../backends/node/app.mjs");

pub(crate) fn start_node(site: Site) -> Result<Server> {
    let app = site.scratch.write("app.mjs", NODE_APP)?;
    let address = site.address.to_string();
    site.start(tool::NODE.command()?.arg(app).arg(address))
}

pub(crate) fn start_gunicorn(site: Site, worker: &[&str]) -> Result<Server> {
    site.scratch.write("app.py", PYTHON_APP)?;
    let bind = format!("--bind={}", site.address);
    site.start(tool::GUNICORN.command()?.args(worker).args([&bind, "app:wsgi"]))
}

pub(crate) fn start_uvicorn(site: Site, parser: &str) -> Result<Server> {
    site.scratch.write("app.py", PYTHON_APP)?;
    let arguments = [
        format!("--host={}", site.address.ip()),
        format!("--port={}", site.address.port()),
        format!("--http={parser}"),
    ];
    site.start(tool::UVICORN.command()?.args(arguments).arg("app:asgi"))
}
