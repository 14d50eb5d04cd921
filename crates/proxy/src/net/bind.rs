//! Opens a listener's sockets, one for each worker.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{fs, iter};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::{ListenAddress, Listener};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// How much of a response the kernel takes ahead of what it can send. Keeping it small lets a slow
/// client be told from one that has stopped, and bounds the kernel's memory for either.
const UNSENT_LIMIT: u32 = 256 * 1024;

pub(crate) struct Binding {
    /// With the port that the kernel chose, if that was left to it.
    pub(crate) listener: Listener,
    pub(crate) sockets: Vec<Socket>,
    pub(crate) _file: Option<SocketFile>,
}

/// A Unix socket's name, which goes when the proxy does.
pub(crate) struct SocketFile(PathBuf);

impl Binding {
    pub(crate) fn open(listener: &Listener, all: &[Listener], workers: usize) -> io::Result<Self> {
        let mut listener = listener.clone();
        let (sockets, file) = match &mut listener.address {
            ListenAddress::Tcp(address) => {
                // `[::]` takes IPv4 clients too, unless they have a listener of their own.
                let is_ipv4_twin = |other: &Listener| matches!(other.address, ListenAddress::Tcp(other) if other.is_ipv4() && other.port() == address.port());
                let only_v6 = all.iter().any(is_ipv4_twin);
                (open_tcp(address, only_v6, workers)?, None)
            }
            ListenAddress::Unix(path) => {
                let socket = open_unix(path)?;
                let file = SocketFile(path.clone());
                (
                    iter::repeat_with(|| socket.try_clone())
                        .take(workers)
                        .collect::<io::Result<_>>()?,
                    Some(file),
                )
            }
        };
        Ok(Self {
            listener,
            sockets,
            _file: file,
        })
    }
}

fn open_tcp(address: &mut SocketAddr, only_v6: bool, workers: usize) -> io::Result<Vec<Socket>> {
    let mut sockets = Vec::new();
    for worker in 0..workers {
        let socket = Socket::new(
            Domain::for_address(*address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(only_v6)?;
        }
        // Accepted sockets inherit these two.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_notsent_lowat(UNSENT_LIMIT)?;
        // The first socket takes the port without `SO_REUSEPORT`, so it fails if anybody has it,
        // another copy of the proxy included. Only then does it let the others join.
        socket.set_reuse_port(worker > 0)?;
        socket.bind(&(*address).into())?;
        socket.listen(BACKLOG)?;
        socket.set_reuse_port(true)?;
        *address = socket.local_addr()?.as_socket().unwrap_or(*address);
        sockets.push(socket);
    }
    Ok(sockets)
}

fn open_unix(path: &Path) -> io::Result<Socket> {
    let address = SockAddr::unix(path)?;
    let new = || Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None);
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    // A socket that nobody listens on was left by a process that did not end in good order.
    if is_socket
        && new()?
            .connect(&address)
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    let socket = new()?;
    socket.bind(&address)?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // If it stays, the next start removes it.
        let _ = fs::remove_file(&self.0);
    }
}
