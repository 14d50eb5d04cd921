//! Starting and stopping a proxy.

use std::error::Error;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use throughline_simd::CpuPath;
use tracing::info;

use crate::config::{Config, ListenAddress};
use crate::control::{Control, Knowledge};
use crate::lifecycle::Lifecycle;
use crate::net::{self, Binding, Capacity, Letter, Mailbox, WorkerThread};
use crate::snapshot::Snapshot;
use crate::telemetry::Telemetry;

/// A running proxy, on threads of its own. Dropping it closes every connection at once.
///
/// ```
/// use throughline::{Config, Proxy};
///
/// let config = Config::parse(
///     r#"
///     [[listener]]
///     address = "127.0.0.1:0"
///
///     [upstream.app]
///     servers = ["127.0.0.1:9090"]
///     "#,
/// )?;
/// let proxy = Proxy::start(config)?;
/// println!("listening on {}", proxy.addresses()[0]);
/// proxy.shutdown();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Proxy {
    config: Arc<Config>,
    addresses: Vec<SocketAddr>,
    admin_address: Option<SocketAddr>,
    mailboxes: Arc<[Mailbox]>,
    workers: Vec<JoinHandle<()>>,
    bindings: Vec<Binding>,
    control: Option<Control>,
    telemetry: Arc<Telemetry>,
    lifecycle: Arc<Lifecycle>,
}

/// Why a proxy could not start.
#[derive(Debug)]
pub struct StartError {
    what: String,
    cause: String,
}

impl Proxy {
    /// Binds the listeners and starts the workers. This raises the process's limit on open files.
    ///
    /// # Errors
    ///
    /// If an address is taken or forbidden, a CPU is not available, or a thread cannot be started.
    pub fn start(config: Config) -> Result<Self, StartError> {
        let config = Arc::new(config);
        let files = net::raise_file_limit();
        // An eighth is left for backend connections and the proxy's own files.
        let max_clients = config
            .limits
            .max_client_connections
            .unwrap_or((files - files / 8).saturating_sub(32).max(1));
        let cpus = net::worker_cpus(&config.runtime)?;
        let bindings = config.listeners.iter().map(|listener| {
            Binding::open(listener, &config.listeners, cpus.len())
                .map_err(|error| StartError::listen(&listener.address, &error))
        });
        let bindings: Vec<Binding> = bindings.collect::<Result<_, _>>()?;
        let admin = config.admin.map(|address| {
            TcpListener::bind(address).map_err(|error| StartError::listen(&address, &error))
        });
        let admin = admin.transpose()?;

        let snapshot = Snapshot::first(Arc::clone(&config), cpus.len(), &Knowledge::default());
        let access_log = &snapshot.telemetry.access_log;
        let file = access_log.open(&config.log);
        access_log.switch_to(file.map_err(|error| StartError::new("cannot start", error))?);

        let addresses = bindings
            .iter()
            .filter_map(|binding| match binding.listener.address {
                ListenAddress::Tcp(address) => Some(address),
                ListenAddress::Unix(_) => None,
            });
        let mut proxy = Self {
            lifecycle: Arc::clone(&snapshot.lifecycle),
            addresses: addresses.collect(),
            admin_address: admin
                .as_ref()
                .and_then(|listener| listener.local_addr().ok()),
            mailboxes: cpus.iter().map(|_| Mailbox::default()).collect(),
            workers: Vec::new(),
            bindings,
            control: None,
            telemetry: Arc::clone(&snapshot.telemetry),
            config,
        };
        proxy
            .start_threads(Arc::new(snapshot), &cpus, max_clients, admin)
            .map_err(|error| StartError::new("cannot start a thread", error))?;
        info!(
            version = env!("CARGO_PKG_VERSION"),
            workers = cpus.len(),
            pinned = cpus.iter().all(Option::is_some),
            parser = %CpuPath::current(),
            max_client_connections = max_clients,
            "started"
        );
        proxy.listen();
        proxy.lifecycle.set_ready(true);
        Ok(proxy)
    }

    /// The addresses of the TCP listeners, in the configuration's order, with their real ports.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// The address of the admin endpoint, if there is one.
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.admin_address
    }

    /// Goes on serving for `drain_delay`, then accepts no more clients and lets the requests under
    /// way finish for up to `drain_timeout`. Blocks until all that is over.
    pub fn shutdown(mut self) {
        self.lifecycle.set_ready(false);
        thread::sleep(self.config.runtime.drain_delay);
        self.drain(self.config.runtime.drain_timeout);
    }

    fn start_threads(
        &mut self,
        snapshot: Arc<Snapshot>,
        cpus: &[Option<usize>],
        max_clients: usize,
        admin: Option<TcpListener>,
    ) -> io::Result<()> {
        let capacity = Arc::new(Capacity::new(max_clients));
        for (index, &cpu) in cpus.iter().enumerate() {
            let (snapshot, mailboxes) = (Arc::clone(&snapshot), Arc::clone(&self.mailboxes));
            let worker = WorkerThread {
                index,
                cpu,
                snapshot,
                mailboxes,
                capacity: Arc::clone(&capacity),
            };
            self.workers.push(worker.spawn()?);
        }
        self.control = Some(Control::start(
            snapshot,
            Arc::clone(&self.mailboxes),
            admin,
        )?);
        Ok(())
    }

    fn listen(&mut self) {
        for binding in &mut self.bindings {
            for (socket, mailbox) in binding.sockets.drain(..).zip(self.mailboxes.iter()) {
                mailbox.post(Letter::Listen(socket, binding.listener.clone()));
            }
            info!(address = %binding.listener.address, "listening");
        }
        if let Some(address) = self.admin_address {
            info!(%address, "serving the admin endpoint");
        }
    }

    fn drain(&mut self, timeout: Duration) {
        for mailbox in self.mailboxes.iter() {
            mailbox.post(Letter::Drain(Instant::now() + timeout));
        }
        for worker in self.workers.drain(..) {
            // A panic there has been reported already.
            let _ = worker.join();
        }
        self.telemetry.access_log.flush(Duration::from_secs(1));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.drain(Duration::ZERO);
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy")
            .field("addresses", &self.addresses)
            .finish_non_exhaustive()
    }
}

impl StartError {
    pub(crate) fn new(what: impl Into<String>, cause: impl fmt::Display) -> Self {
        Self {
            what: what.into(),
            cause: cause.to_string(),
        }
    }

    fn listen(address: &dyn fmt::Display, error: &io::Error) -> Self {
        let hint = match error.kind() {
            io::ErrorKind::AddrInUse => {
                "; is another copy of the proxy, or another server, running there?"
            }
            io::ErrorKind::PermissionDenied => {
                "; ports below 1024 need CAP_NET_BIND_SERVICE, and a Unix socket a writable folder"
            }
            _ => "",
        };
        Self::new(
            format!("cannot listen on {address}"),
            format_args!("{error}{hint}"),
        )
    }
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.what, self.cause)
    }
}

impl Error for StartError {}
