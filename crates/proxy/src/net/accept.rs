//! Takes new clients off a worker's listening sockets, and sheds those that there is no room for.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::SocketFlags;
use socket2::{SockAddr, Socket};
use tracing::warn;

use super::reserve::Reserve;
use super::sockets::{Sockets, Stream};
use super::sys::Watched;
use crate::config::Listener;
use crate::message::Refusal;
use crate::telemetry::Throttle;
use crate::worker::Worker;

/// The most clients taken from one listener in one turn, so that those already here are served too.
const BATCH: usize = 128;
/// How many clients past the limit may be connected at once to be told so. Others are just closed.
const TURNED_AWAY: usize = 64;
/// How long accepting rests after a failure that trying again at once would only repeat.
const REST: Duration = Duration::from_millis(50);

/// The count of client connections across all workers.
pub(crate) struct Capacity {
    limit: usize,
    served: Arc<AtomicUsize>,
    turned_away: Arc<AtomicUsize>,
    reserve: Reserve,
}

/// One connection's part in such a count.
pub(super) struct Seat(Arc<AtomicUsize>);

pub(super) struct Acceptor {
    listeners: Vec<(Watched, Rc<Listener>)>,
    waker: Waker,
    capacity: Arc<Capacity>,
    pub(super) resting_until: Option<Instant>,
    log: Throttle,
}

impl Capacity {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            served: Arc::default(),
            turned_away: Arc::default(),
            reserve: Reserve::new(),
        }
    }
}

impl Seat {
    fn take(count: &Arc<AtomicUsize>, limit: usize) -> Option<Self> {
        let taken = count.fetch_update(Relaxed, Relaxed, |taken| {
            (taken < limit).then_some(taken + 1)
        });
        taken.ok().map(|_| Self(Arc::clone(count)))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Acceptor {
    pub(super) fn new(waker: Waker, capacity: Arc<Capacity>) -> Self {
        Self {
            listeners: Vec::new(),
            waker,
            capacity,
            resting_until: None,
            log: Throttle::default(),
        }
    }

    pub(super) fn listen(&mut self, socket: Socket, listener: Listener) -> io::Result<()> {
        self.listeners
            .push((Watched::new(socket)?, Rc::new(listener)));
        self.waker.wake_by_ref();
        Ok(())
    }

    /// Closes the listeners, after taking on the clients that have already connected to them.
    pub(super) fn close(&mut self, worker: &mut Worker<Sockets>) {
        for (socket, listener) in std::mem::take(&mut self.listeners) {
            // Bounded, since a flood could refill the backlog for ever.
            for _ in 0..32 * BATCH {
                let Ok((client, address)) = accept(socket.get_ref()) else {
                    break;
                };
                self.admit(client, &address, &listener, worker);
            }
        }
    }

    pub(super) fn accept_ready(&mut self, worker: &mut Worker<Sockets>, now: Instant) {
        self.resting_until = None;
        for index in 0..self.listeners.len() {
            if (0..BATCH).all(|_| self.accept_one(index, worker, now)) {
                self.waker.wake_by_ref();
            }
        }
    }

    /// Says whether to try this listener again at once.
    fn accept_one(&mut self, index: usize, worker: &mut Worker<Sockets>, now: Instant) -> bool {
        let (socket, listener) = &self.listeners[index];
        let Poll::Ready(Ok(mut ready)) =
            socket.poll_read_ready(&mut Context::from_waker(&self.waker))
        else {
            return false;
        };
        match self.capacity.reserve.accept(|| accept(socket.get_ref())) {
            Ok(Some((client, address))) => self.admit(client, &address, listener, worker),
            Ok(None) => {
                worker.count_refusal(Refusal::TooManyClients);
                log(
                    &mut self.log,
                    now,
                    "closing new connections at once",
                    &Errno::MFILE.into(),
                );
            }
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock => ready.clear_ready(),
                ErrorKind::ConnectionAborted | ErrorKind::Interrupted => {}
                _ => {
                    log(&mut self.log, now, "cannot accept connections", &error);
                    self.resting_until = Some(now + REST);
                    return false;
                }
            },
        }
        true
    }

    fn admit(
        &self,
        socket: Socket,
        address: &SockAddr,
        listener: &Rc<Listener>,
        worker: &mut Worker<Sockets>,
    ) {
        let Capacity {
            limit,
            served,
            turned_away,
            ..
        } = &*self.capacity;
        let (seat, refusal) = match Seat::take(served, *limit) {
            Some(seat) => (Some(seat), None),
            None => (
                Seat::take(turned_away, TURNED_AWAY),
                Some(Refusal::TooManyClients),
            ),
        };
        if seat.is_none() {
            return worker.count_refusal(Refusal::TooManyClients);
        }
        // The client of a Unix socket is on this machine.
        let peer = address
            .as_socket()
            .map_or(IpAddr::V4(Ipv4Addr::LOCALHOST), |address| address.ip());
        worker.handle_accept(Stream { socket, seat }, peer, Rc::clone(listener), refusal);
    }
}

fn accept(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
    listener.accept4((SocketFlags::NONBLOCK | SocketFlags::CLOEXEC).bits() as i32)
}

fn log(throttle: &mut Throttle, now: Instant, what: &str, cause: &io::Error) {
    if let Some(suppressed) = throttle.admit(now) {
        warn!(%cause, suppressed = Some(suppressed).filter(|&count| count > 0), "{what}");
    }
}
