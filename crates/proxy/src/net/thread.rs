//! A worker's thread: a tokio runtime of its own, and the one task that runs its turns.

use std::future::{Future, poll_fn};
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use core_affinity::CoreId;
use tokio::task::coop::unconstrained;
use tokio::time::Sleep;
use tracing::{error, warn};

use super::accept::Acceptor;
use super::bell::Ring;
use super::sockets::Sockets;
use super::{Capacity, Letter, Mailbox};
use crate::snapshot::Snapshot;
use crate::worker::Worker;

/// What a worker's thread is started with.
pub(crate) struct WorkerThread {
    pub(crate) index: usize,
    pub(crate) cpu: Option<usize>,
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) mailboxes: Arc<[Mailbox]>,
    pub(crate) capacity: Arc<Capacity>,
}

struct EventLoop<'a> {
    worker: Worker<Sockets>,
    acceptor: Acceptor,
    mailbox: &'a Mailbox,
    rings: Vec<Ring>,
    /// When to stop, once draining.
    end: Option<Instant>,
}

impl WorkerThread {
    pub(crate) fn spawn(self) -> io::Result<JoinHandle<()>> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        thread::Builder::new()
            .name(format!("worker-{}", self.index))
            .spawn(move || {
                if let Some(id) = self
                    .cpu
                    .filter(|&id| !core_affinity::set_for_current(CoreId { id }))
                {
                    warn!(worker = self.index, cpu = id, "cannot pin the worker");
                }
                let mailbox = &self.mailboxes[self.index];
                let sockets = Sockets::new(self.index, Arc::clone(&self.mailboxes));
                let event_loop = EventLoop {
                    worker: Worker::new(self.index, &self.snapshot, sockets, fastrand::u64(..)),
                    acceptor: Acceptor::new(mailbox.bell.waker(Ring::Listener), self.capacity),
                    mailbox,
                    rings: Vec::new(),
                    end: None,
                };
                drop(self.snapshot);
                // The task shares its time fairly among the sockets itself: one read each in a turn.
                runtime.block_on(unconstrained(event_loop.run()));
            })
    }
}

impl EventLoop<'_> {
    async fn run(mut self) {
        let mut timer = pin!(tokio::time::sleep_until(Instant::now().into()));
        loop {
            let now = self.turn();
            if self
                .end
                .is_some_and(|end| end <= now || self.worker.client_count() == 0)
            {
                return self.worker.close_clients();
            }
            let alarms = [
                self.worker.next_alarm(),
                self.acceptor.resting_until,
                self.end,
            ];
            match alarms.into_iter().flatten().min() {
                Some(alarm) if alarm <= now => tokio::task::yield_now().await,
                _ if self.mailbox.bell.has_rung() => tokio::task::yield_now().await,
                alarm => self.wait(timer.as_mut(), alarm).await,
            }
        }
    }

    async fn wait(&self, mut timer: Pin<&mut Sleep>, alarm: Option<Instant>) {
        // Waking too early is harmless, so the timer is only moved to make it sooner.
        if let Some(alarm) =
            alarm.filter(|&alarm| timer.is_elapsed() || alarm < timer.deadline().into_std())
        {
            timer.as_mut().reset(alarm.into());
        }
        poll_fn(|context| match self.mailbox.bell.poll_rung(context) {
            Poll::Pending if alarm.is_some() => timer.as_mut().poll(context),
            rung => rung,
        })
        .await;
    }

    fn turn(&mut self) -> Instant {
        let now = self.worker.begin_turn();
        let mut has_arrivals = self
            .acceptor
            .resting_until
            .is_some_and(|until| until <= now);
        self.mailbox.bell.swap(&mut self.rings);
        for index in 0..self.rings.len() {
            match self.rings[index] {
                Ring::Socket(peer) => {
                    self.worker.network.note_heard(peer);
                    self.worker.handle_ready(peer);
                }
                Ring::Listener => has_arrivals = true,
                Ring::Mail => self.open_mail(),
            }
        }
        self.rings.clear();
        if has_arrivals {
            self.acceptor.accept_ready(&mut self.worker, now);
        }
        let finished = self.worker.finish_turn();
        self.worker.count_busy(now.elapsed());
        finished
    }

    fn open_mail(&mut self) {
        while let Some(letter) = self.mailbox.take() {
            match letter {
                Letter::Snapshot(snapshot) => self.worker.handle_snapshot(&snapshot),
                Letter::Listen(socket, listener) => {
                    if let Err(cause) = self.acceptor.listen(socket, listener) {
                        error!(%cause, "cannot watch a listener");
                    }
                }
                Letter::Handover(handover, socket) => {
                    self.worker.handle_handover(*handover, socket)
                }
                Letter::Survey(reply, _place) => {
                    if !reply.is_closed() {
                        // The asker may still give up first.
                        let _ = reply.send(self.worker.survey());
                    }
                }
                Letter::Drain(end) => {
                    self.acceptor.close(&mut self.worker);
                    self.worker.handle_drain();
                    self.end = Some(self.end.map_or(end, |earlier| earlier.min(end)));
                }
            }
        }
    }
}
