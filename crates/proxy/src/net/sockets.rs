//! A worker's client and backend sockets, read and written when tokio says that they are ready.

use std::io::{self, ErrorKind, Read, Write};
use std::mem;
use std::net::Shutdown;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use socket2::{SockAddr, Socket, Type};

use super::accept::Seat;
use super::bell::{Bell, Ring};
use super::sys::Watched;
use super::{Letter, Mailbox};
use crate::engine::{Handover, Link, LinkId, Session};
use crate::snapshot::Address;
use crate::store::SideTable;
use crate::worker::{Network, Peer};

/// A connected, non-blocking socket.
pub(crate) struct Stream {
    pub(super) socket: Socket,
    /// A client's place within `max_client_connections`.
    pub(super) seat: Option<Seat>,
}

pub(super) struct Sockets {
    clients: SideTable<Session, Entry>,
    backends: SideTable<Link, Entry>,
    bell: Arc<Bell>,
    mailboxes: Arc<[Mailbox]>,
}

struct Entry {
    socket: Watched,
    seat: Option<Seat>,
    waker: Waker,
    backed_up: bool,
    /// The bell has been rung for it by hand, and that ring has not been heard yet.
    retrying: bool,
}

impl Sockets {
    pub(super) fn new(worker: usize, mailboxes: Arc<[Mailbox]>) -> Self {
        let bell = Arc::clone(&mailboxes[worker].bell);
        Self {
            clients: SideTable::default(),
            backends: SideTable::default(),
            bell,
            mailboxes,
        }
    }

    pub(super) fn note_heard(&mut self, peer: Peer) {
        if let Ok(entry) = self.entry(peer) {
            entry.retrying = false;
        }
    }

    #[inline]
    fn entry(&mut self, peer: Peer) -> io::Result<&mut Entry> {
        let entry = match peer {
            Peer::Client(session) => self.clients.get_mut(session),
            Peer::Backend(link) => self.backends.get_mut(link),
        };
        entry.ok_or_else(|| ErrorKind::NotConnected.into())
    }

    fn detach(&mut self, peer: Peer) -> Option<Stream> {
        let entry = match peer {
            Peer::Client(session) => self.clients.remove(session),
            Peer::Backend(link) => self.backends.remove(link),
        };
        entry.map(|entry| Stream {
            socket: entry.socket.into_socket(),
            seat: entry.seat,
        })
    }
}

impl Network for Sockets {
    type Socket = Stream;

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn attach(&mut self, peer: Peer, stream: Stream) -> io::Result<()> {
        let waker = self.bell.waker(Ring::Socket(peer));
        let mut entry = Entry {
            socket: Watched::new(stream.socket)?,
            seat: stream.seat,
            waker,
            backed_up: false,
            retrying: false,
        };
        entry.await_readable();
        match peer {
            Peer::Client(session) => self.clients.insert(session, entry),
            Peer::Backend(link) => self.backends.insert(link, entry),
        }
        Ok(())
    }

    fn connect(&mut self, link: LinkId, address: &Address) -> io::Result<()> {
        let target = match address {
            Address::Tcp(address) => SockAddr::from(*address),
            Address::Unix(path) => SockAddr::unix(path)?,
        };
        let socket = Socket::new(target.domain(), Type::STREAM.nonblocking(), None)?;
        if !target.is_unix() {
            socket.set_tcp_nodelay(true)?;
        }
        match socket.connect(&target) {
            Err(error)
                if error.raw_os_error() != Some(rustix::io::Errno::INPROGRESS.raw_os_error()) =>
            {
                return Err(error);
            }
            _ => self.attach(Peer::Backend(link), Stream { socket, seat: None })?,
        }
        self.entry(Peer::Backend(link))?.await_writable();
        Ok(())
    }

    fn connected(&mut self, link: LinkId) -> io::Result<()> {
        let entry = self.entry(Peer::Backend(link))?;
        match entry
            .socket
            .poll_write_ready(&mut Context::from_waker(&entry.waker))?
        {
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
            Poll::Ready(_) => entry.socket.get_ref().take_error()?.map_or(Ok(()), Err),
        }
    }

    #[inline]
    fn read(&mut self, peer: Peer, buffer: &mut [u8]) -> io::Result<usize> {
        let entry = self.entry(peer)?;
        let Poll::Ready(mut ready) = entry
            .socket
            .poll_read_ready(&mut Context::from_waker(&entry.waker))?
        else {
            return Err(ErrorKind::WouldBlock.into());
        };
        let outcome = ready.get_inner().read(buffer);
        match &outcome {
            Ok(0) => return outcome,
            Ok(count) if *count == buffer.len() => {}
            Err(error) if error.kind() != ErrorKind::WouldBlock => return outcome,
            // A short read has emptied the socket; no second one is needed to learn that.
            _ => ready.clear_ready(),
        }
        entry.await_readable();
        outcome
    }

    #[inline]
    fn write(&mut self, peer: Peer, bytes: &[u8]) -> io::Result<usize> {
        let entry = self.entry(peer)?;
        entry.backed_up = true;
        let Poll::Ready(mut ready) = entry
            .socket
            .poll_write_ready(&mut Context::from_waker(&entry.waker))?
        else {
            return Err(ErrorKind::WouldBlock.into());
        };
        let outcome = ready.get_inner().write(bytes);
        match &outcome {
            Ok(count) if *count == bytes.len() => entry.backed_up = false,
            Err(error) if error.kind() != ErrorKind::WouldBlock => entry.backed_up = false,
            _ => {
                ready.clear_ready();
                entry.await_writable();
            }
        }
        outcome
    }

    #[inline]
    fn is_backed_up(&mut self, peer: Peer) -> bool {
        self.entry(peer).is_ok_and(|entry| entry.backed_up)
    }

    fn retry(&mut self, peer: Peer) {
        if let Ok(entry) = self.entry(peer) {
            entry.retry();
        }
    }

    fn quick_ack(&mut self, link: LinkId) {
        if let Ok(entry) = self.entry(Peer::Backend(link)) {
            // Only a hint, and one that a Unix socket has no use for.
            let _ = entry.socket.get_ref().set_tcp_quickack(true);
        }
    }

    fn shutdown(&mut self, peer: Peer) {
        if let Ok(entry) = self.entry(peer) {
            // If the connection has broken, the next read says so.
            let _ = entry.socket.get_ref().shutdown(Shutdown::Write);
        }
    }

    fn close(&mut self, peer: Peer, reset: bool) {
        if let Some(stream) = self.detach(peer).filter(|_| reset) {
            let _ = stream.socket.set_linger(Some(Duration::ZERO));
        }
    }

    fn hand(&mut self, to: usize, handover: Box<Handover>, socket_of: Option<LinkId>) {
        let stream = socket_of.and_then(|link| self.detach(Peer::Backend(link)));
        self.mailboxes[to].post(Letter::Handover(handover, stream));
    }
}

impl Entry {
    /// Has the bell rung once there is something to read.
    #[inline]
    fn await_readable(&mut self) {
        if self
            .socket
            .poll_read_ready(&mut Context::from_waker(&self.waker))
            .is_ready()
        {
            self.retry();
        }
    }

    fn await_writable(&mut self) {
        if self
            .socket
            .poll_write_ready(&mut Context::from_waker(&self.waker))
            .is_ready()
        {
            self.retry();
        }
    }

    fn retry(&mut self) {
        if !mem::replace(&mut self.retrying, true) {
            self.waker.wake_by_ref();
        }
    }
}
