//! One socket's bytes as they are on the wire, read and written when tokio says that it is ready.

use std::io::{self, ErrorKind, Read, Write};
use std::mem;
use std::net::Shutdown;
use std::task::{Context, Poll, Waker};

use socket2::Socket;

use super::sys::Watched;
use super::tls::Wire;

pub(super) struct Raw {
    pub(super) socket: Watched,
    waker: Waker,
    /// The last write left bytes behind.
    pub(super) backed_up: bool,
    /// The bell has been rung for it by hand, and that ring has not been heard yet.
    pub(super) retrying: bool,
}

impl Raw {
    /// `waker` is woken whenever the socket is worth trying again.
    pub(super) fn new(socket: Watched, waker: Waker) -> Self {
        let mut raw = Self { socket, waker, backed_up: false, retrying: false };
        raw.await_readable();
        raw
    }

    /// `WouldBlock` while the connection is still being made.
    pub(super) fn connected(&mut self) -> io::Result<()> {
        let mut context = Context::from_waker(&self.waker);
        match self.socket.poll_write_ready(&mut context)? {
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
            Poll::Ready(_) => self.socket.get_ref().take_error()?.map_or(Ok(()), Err),
        }
    }

    pub(super) fn await_writable(&mut self) {
        let mut context = Context::from_waker(&self.waker);
        if self.socket.poll_write_ready(&mut context).is_ready() {
            self.retry();
        }
    }

    /// Makes a `call` that offers the socket `length` bytes.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        length: usize,
        call: impl FnOnce(&Socket) -> io::Result<usize>,
    ) -> io::Result<usize> {
        self.backed_up = true;
        let mut context = Context::from_waker(&self.waker);
        let Poll::Ready(mut ready) = self.socket.poll_write_ready(&mut context)? else {
            return Err(ErrorKind::WouldBlock.into());
        };
        let outcome = call(ready.get_inner());
        match &outcome {
            Ok(count) if *count == length => self.backed_up = false,
            Err(error) if error.kind() != ErrorKind::WouldBlock => self.backed_up = false,
            _ => {
                ready.clear_ready();
                self.await_writable();
            }
        }
        outcome
    }

    /// Has the bell rung once there is something to read.
    #[inline]
    fn await_readable(&mut self) {
        let mut context = Context::from_waker(&self.waker);
        if self.socket.poll_read_ready(&mut context).is_ready() {
            self.retry();
        }
    }
}

impl Wire for Raw {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut context = Context::from_waker(&self.waker);
        let Poll::Ready(mut ready) = self.socket.poll_read_ready(&mut context)? else {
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
        self.await_readable();
        outcome
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.transmit(bytes.len(), |mut socket| socket.write(bytes))
    }

    fn shutdown(&mut self) {
        // If the connection has broken, the next read says so.
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
    }

    fn retry(&mut self) {
        if !mem::replace(&mut self.retrying, true) {
            self.waker.wake_by_ref();
        }
    }
}
