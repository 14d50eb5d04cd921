//! How other threads reach a worker.

use std::sync::Arc;
use std::time::Instant;

use crossbeam_queue::SegQueue;
use socket2::Socket;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::bell::{Bell, Ring};
use super::sockets::Stream;
use crate::config::Listener;
use crate::engine::{Handover, PoolView};
use crate::snapshot::Snapshot;

pub(crate) enum Letter {
    Snapshot(Arc<Snapshot>),
    /// Accept clients on this socket.
    Listen(Socket, Listener),
    Handover(Box<Handover>, Option<Stream>),
    /// Say how the servers look from here. The permit bounds how many of these can wait.
    Survey(oneshot::Sender<Vec<PoolView>>, OwnedSemaphorePermit),
    /// Accept no more, and end when the last client has left, or at this time.
    Drain(Instant),
}

/// A lock-free queue. No peer can lengthen it: handovers are bounded by `max_connections`.
#[derive(Default)]
pub(crate) struct Mailbox {
    letters: SegQueue<Letter>,
    pub(super) bell: Arc<Bell>,
}

impl Mailbox {
    pub(crate) fn post(&self, letter: Letter) {
        self.letters.push(letter);
        self.bell.ring(Ring::Mail);
    }

    pub(super) fn take(&self) -> Option<Letter> {
        self.letters.pop()
    }
}
