//! The backends under test, each at its default settings, and what we tell operators about them.

use std::net::SocketAddr;

use anyhow::{Context, Result};

use super::Lab;
use super::exchange::{FILES, file};
use crate::servers::applications::{start_gunicorn, start_node, start_uvicorn};
use crate::servers::{Server, Site, nginx};
use crate::system::tool::{self, Tool};

pub(super) struct Backend {
    pub(super) name: &'static str,
    pub(super) tool: Tool,
    pub(super) pipelining: Pipelining,
    kind: Kind,
}

/// A backend's row in docs/backends.md.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pipelining {
    /// `auto` pipelines to it.
    Automatic,
    /// `auto` does not, but `on` is allowed.
    OnRequest,
    Never,
}

enum Kind {
    /// Serves files, and passes `/app/` to the Go application at the given address.
    WebServer(fn(Site, SocketAddr) -> Result<Server>),
    /// Runs the application itself.
    Application(fn(&Lab, Site) -> Result<Server>),
}

pub(super) struct Running {
    pub(super) server: Server,
    /// The application behind a web server.
    pub(super) app: Option<Server>,
}

pub(super) const NGINX: Backend = Backend {
    name: "nginx",
    tool: tool::NGINX,
    pipelining: Pipelining::Automatic,
    kind: Kind::WebServer(start_nginx),
};

pub(super) const BACKENDS: &[Backend] = &[
    NGINX,
    Backend {
        name: "caddy",
        tool: tool::CADDY,
        pipelining: Pipelining::Automatic,
        kind: Kind::WebServer(start_caddy),
    },
    Backend {
        name: "apache",
        tool: tool::APACHE,
        pipelining: Pipelining::OnRequest,
        kind: Kind::WebServer(start_apache),
    },
    Backend {
        name: "go",
        tool: tool::GO,
        pipelining: Pipelining::OnRequest,
        kind: Kind::Application(Lab::start_go_app),
    },
    Backend {
        name: "node",
        tool: tool::NODE,
        pipelining: Pipelining::OnRequest,
        kind: Kind::Application(|_, site| start_node(site)),
    },
    Backend {
        name: "gunicorn-sync",
        tool: tool::GUNICORN,
        pipelining: Pipelining::Never,
        kind: Kind::Application(|_, site| start_gunicorn(site, &[])),
    },
    Backend {
        name: "gunicorn-gthread",
        tool: tool::GUNICORN,
        pipelining: Pipelining::Never,
        kind: Kind::Application(|_, site| {
            start_gunicorn(site, &["--worker-class=gthread", "--threads=4"])
        }),
    },
    Backend {
        name: "uvicorn-h11",
        tool: tool::UVICORN,
        pipelining: Pipelining::Never,
        kind: Kind::Application(|_, site| start_uvicorn(site, "h11")),
    },
    Backend {
        name: "uvicorn-httptools",
        tool: tool::UVICORN,
        pipelining: Pipelining::Never,
        kind: Kind::Application(|_, site| {
            start_uvicorn(site, "httptools").context("is Debian's python3-httptools installed?")
        }),
    },
];

impl Pipelining {
    /// The values of `pipeline` to test.
    pub(super) fn settings(self) -> &'static [&'static str] {
        match self {
            Self::Automatic | Self::OnRequest => &["auto", "on"],
            Self::Never => &["auto"],
        }
    }
}

impl Backend {
    pub(super) fn is_web_server(&self) -> bool {
        matches!(self.kind, Kind::WebServer(_))
    }

    pub(super) fn start(&self, lab: &Lab) -> Result<Running> {
        let site = Site::new()?;
        let (server, app) = match self.kind {
            Kind::Application(start) => (start(lab, site)?, None),
            Kind::WebServer(start) => {
                for (name, text) in (0..FILES).map(file) {
                    site.scratch.write(&name, text)?;
                }
                let app = lab.start_go_app(Site::new()?)?;
                (start(site, app.address)?, Some(app))
            }
        };
        Ok(Running { server, app })
    }
}

fn start_nginx(site: Site, app: SocketAddr) -> Result<Server> {
    let config = nginx::Config {
        server: &format!("location /app/ {{ proxy_pass http://{app}; }}"),
        ..Default::default()
    };
    nginx::start(tool::NGINX.command()?, site, &config)
}

/// When it streams a request's body, Caddy now and then aborts a large response that begins just as
/// that body ends, with or without a proxy before it. So it buffers requests here.
fn start_caddy(site: Site, app: SocketAddr) -> Result<Server> {
    let (ip, port) = (site.address.ip(), site.address.port());
    let text = format!(
        "{{
            admin off
        }}
        http://:{port} {{
            bind {ip}
            reverse_proxy /app/* {app} {{
                buffer_requests
            }}
            file_server
        }}"
    );
    site.scratch.write("Caddyfile", text)?;
    let mut caddy = tool::CADDY.command()?;
    for variable in ["XDG_CONFIG_HOME", "XDG_DATA_HOME"] {
        caddy.env(variable, site.scratch.path());
    }
    site.start(caddy.args(["run", "--config", "Caddyfile"]))
}

fn start_apache(site: Site, app: SocketAddr) -> Result<Server> {
    let modules = ["mpm_event", "authz_core", "proxy", "proxy_http"]
        .map(|name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so"))
        .join("\n");
    let (address, root) = (site.address, site.scratch.path().display());
    // The user and group apply only when started as root.
    let text = format!(
        "{modules}
        User #65534
        Group #65534
        ServerName localhost
        Listen {address}
        PidFile apache.pid
        DefaultRuntimeDir .
        ErrorLog server.log
        DocumentRoot \"{root}\"
        ProxyPass /app/ http://{app}/app/\n"
    );
    let file = site.scratch.write("apache.conf", text)?;
    let mut apache = tool::APACHE.command()?;
    apache.args(["-DFOREGROUND", "-d"]).arg(site.scratch.path());
    site.start(apache.arg("-f").arg(file))
}
