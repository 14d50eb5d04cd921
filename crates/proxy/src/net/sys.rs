//! The proxy's only `unsafe` code: calls whose conditions the compiler cannot check.

#![allow(unsafe_code)]

use std::io;
use std::ops::Deref;

use socket2::Socket;
use tokio::io::unix::AsyncFd;

/// A socket that this thread's tokio runtime watches for readiness.
pub(super) struct Watched(AsyncFd<Socket>);

impl Watched {
    pub(super) fn new(socket: Socket) -> io::Result<Self> {
        // SAFETY: the socket owns its descriptor, and `Watched` lends out only shared references
        // to it, so the descriptor stays open and unchanged for as long as it is registered.
        Ok(Self(unsafe { AsyncFd::register(socket) }?))
    }

    pub(super) fn into_socket(self) -> Socket {
        self.0.into_inner()
    }
}

impl Deref for Watched {
    type Target = AsyncFd<Socket>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
