//! Gathers tokio's wake-ups for all of a worker's sockets, so that one task serves them all.
//!
//! A task for each connection could not see what the others have for the same backend socket.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use super::lobby::GuestId;
use crate::worker::Peer;

#[derive(Clone, Copy, Debug)]
pub(super) enum Ring {
    Socket(Peer),
    Listener,
    Guest(GuestId),
    Mail,
}

/// The lock is there because wakers must be `Sync`. Only mail takes it from another thread.
#[derive(Default)]
pub(super) struct Bell(Mutex<State>);

#[derive(Default)]
struct State {
    rings: Vec<Ring>,
    task: Option<Waker>,
}

struct Cord {
    bell: Arc<Bell>,
    ring: Ring,
}

impl Bell {
    pub(super) fn waker(self: &Arc<Self>, ring: Ring) -> Waker {
        Arc::new(Cord { bell: Arc::clone(self), ring }).into()
    }

    pub(super) fn ring(&self, ring: Ring) {
        let mut state = self.lock();
        state.rings.push(ring);
        let task = state.task.take();
        drop(state);
        if let Some(task) = task {
            task.wake();
        }
    }

    pub(super) fn poll_rung(&self, context: &Context<'_>) -> Poll<()> {
        let mut state = self.lock();
        if state.rings.is_empty() {
            state.task = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    pub(super) fn has_rung(&self) -> bool {
        !self.lock().rings.is_empty()
    }

    /// Exchanges an empty list for what has rung.
    pub(super) fn swap(&self, rings: &mut Vec<Ring>) {
        mem::swap(&mut self.lock().rings, rings);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for Cord {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.bell.ring(self.ring);
    }
}
