//! HTTP/1 clients: their requests go to the engine, and the responses come back in their order.

mod deadlines;
mod replies;
mod requests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use throughline_parser::{Field, RequestParser, Version};

use super::body::BodyDecoder;
use super::{Encoding, FieldSlots};
use crate::config::Config;
use crate::engine::{Demand, Engine, ExchangeId, Session, SessionId};
use crate::message::{Buffer, Refusal};
use crate::store::{Alarms, SideTable, Watch};
use crate::telemetry::Departure;

/// The most requests of one client that are under way at once.
const PIPELINE_LIMIT: usize = 32;
/// How much is read ahead of requests that must wait. Reading is how a departure is noticed.
const READ_AHEAD: usize = 16 * 1024;

/// The HTTP/1 client connections of one worker.
pub(crate) struct Clients {
    table: SideTable<Session, Client>,
    alarms: Alarms,
    house: House,
}

/// What all clients of a worker share.
struct House {
    config: Arc<Config>,
    slots: FieldSlots,
    draining: bool,
}

/// What is to be done with a client's socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parting {
    /// Send FIN and go on reading, so that a client that is still sending can read its answer.
    Shutdown,
    Close,
}

struct Client {
    session: SessionId,
    input: Buffer,
    output: Buffer,
    reading: Reading,
    /// The requests that have not been answered in full, oldest first.
    turns: VecDeque<Turn>,
    stage: Stage,
    /// The client has sent FIN.
    eof: bool,
    /// Bytes may be waiting that there was no room to read.
    paused: bool,
    /// No request has arrived yet.
    fresh: bool,
    /// The body being sent will be ended by closing the connection.
    unframed: bool,
    /// The last response is not whole.
    cut: bool,
    /// When a response last advanced, or else when the connection began.
    progress_at: Instant,
}

enum Reading {
    Head(Option<PartialHead>),
    Body(Upload),
    Tunnel(ExchangeId),
    /// No further request will be served. `more` says whether the client may still be sending.
    Over {
        more: bool,
    },
}

struct PartialHead {
    parser: RequestParser,
    fields: Box<[Field]>,
    /// When its first byte was seen.
    since: Option<Instant>,
}

struct Upload {
    exchange: ExchangeId,
    decoder: BodyDecoder,
    /// Runs only while it is the client that the body is waiting for.
    clock: Option<UploadClock>,
}

struct UploadClock {
    read_at: Instant,
    period_start: Instant,
    period_bytes: u64,
}

/// A request's place in its client's order.
struct Turn {
    exchange: ExchangeId,
    version: Version,
    keep_alive: bool,
    /// Later requests wait until this one has been answered.
    exclusive: bool,
    encoding: Encoding,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Serving,
    /// All is said, and FIN sent; waiting since then for the client to finish too.
    Lingering(Instant),
    Aborted,
}

impl Clients {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        let slots = FieldSlots::new(config.limits.max_headers);
        let house = House {
            config,
            slots,
            draining: false,
        };
        Self {
            table: SideTable::default(),
            alarms: Alarms::default(),
            house,
        }
    }

    pub(crate) fn configure(&mut self, config: Arc<Config>, now: Instant) {
        if !Arc::ptr_eq(&config, &self.house.config) {
            self.house.slots = FieldSlots::new(config.limits.max_headers);
            self.house.config = config;
            self.review_all(now);
        }
    }

    /// From now on, each connection closes after its last response, or once it has been quiet.
    pub(crate) fn drain(&mut self, now: Instant) {
        self.house.draining = true;
        self.review_all(now);
    }

    pub(crate) fn sessions(&self) -> impl Iterator<Item = SessionId> {
        self.table.keys()
    }

    /// Takes on a connection; with a `refusal`, only to say that and close it.
    pub(crate) fn accept(
        &mut self,
        session: SessionId,
        refusal: Option<Refusal>,
        engine: &mut Engine,
    ) {
        let mut client = Client {
            session,
            input: Buffer::default(),
            output: Buffer::default(),
            reading: Reading::Head(None),
            turns: VecDeque::new(),
            stage: Stage::Serving,
            eof: false,
            paused: false,
            fresh: true,
            unframed: false,
            cut: false,
            progress_at: engine.now(),
        };
        if let Some(refusal) = refusal {
            client.refuse(refusal, engine);
        }
        self.table.insert(session, client);
        engine.wake(session);
    }

    /// Whether to read now. After a no, [`Self::resumes_reading`] tells when to ask again.
    pub(crate) fn may_read(&mut self, session: SessionId, engine: &Engine) -> bool {
        self.table.get_mut(session).is_some_and(|client| {
            client.paused = !client.wants_read(engine);
            !client.paused
        })
    }

    pub(crate) fn resumes_reading(&mut self, session: SessionId, engine: &Engine) -> bool {
        self.table
            .get_mut(session)
            .is_some_and(|client| client.paused)
            && self.may_read(session, engine)
    }

    /// Takes in what a read gave; no bytes is the client's FIN.
    pub(crate) fn handle_read(&mut self, session: SessionId, bytes: &[u8], engine: &mut Engine) {
        if let Some(client) = self.table.get_mut(session) {
            if bytes.is_empty() {
                client.eof = true;
                client.progress_at = engine.now();
            }
            client.take_in(bytes, &mut self.house, engine);
            engine.wake(session);
        }
    }

    /// Moves the connection on as far as it can go, and gives the bytes that are to be written.
    pub(crate) fn poll_output(&mut self, session: SessionId, engine: &mut Engine) -> &[u8] {
        let Some(client) = self.table.get_mut(session) else {
            return &[];
        };
        // A finished response may let a waiting request begin, and that may be answered at once.
        while client.pull_responses(&self.house, engine) && (client.eof || !client.input.is_empty())
        {
            client.take_in(&[], &mut self.house, engine);
        }
        &client.output
    }

    pub(crate) fn handle_written(&mut self, session: SessionId, count: usize, engine: &mut Engine) {
        if let Some(client) = self.table.get_mut(session) {
            client.output.consume(count);
            client.progress_at = engine.now();
            engine.note_reading(session);
        }
    }

    /// To be called when no more can be written: checks the deadlines, and whether this is the end.
    pub(crate) fn poll_parting(
        &mut self,
        session: SessionId,
        engine: &mut Engine,
    ) -> Option<Parting> {
        let client = self.table.get_mut(session)?;
        let parting = client.parting(engine.now());
        let mut watch = Watch::new(engine.now());
        client.review(&self.house, engine, &mut watch);
        watch.set(&mut self.alarms, session.index());
        parting
    }

    /// Gives up the requests of a connection that is about to be removed for no fault of its own.
    pub(crate) fn abandon(
        &mut self,
        session: SessionId,
        departure: Departure,
        engine: &mut Engine,
    ) {
        if let Some(client) = self.table.get_mut(session) {
            client.abandon_turns(departure, engine);
        }
    }

    /// Forgets a connection. Says whether its socket must be reset, because an orderly close would
    /// pass for the end of a body.
    pub(crate) fn remove(&mut self, session: SessionId, engine: &mut Engine) -> bool {
        let Some(mut client) = self.table.remove(session) else {
            return false;
        };
        let departure = match client.stage {
            Stage::Aborted if !client.output.is_empty() => Departure::ClientStalled,
            _ => Departure::ClientGone,
        };
        client.abandon_turns(departure, engine);
        engine.close_session(session);
        client.unframed
    }

    pub(crate) fn next_alarm(&self) -> Option<Instant> {
        self.alarms.next()
    }

    pub(crate) fn handle_alarms(&mut self, engine: &mut Engine) {
        while let Some((place, _)) = self.alarms.pop(engine.now()) {
            if let Some(session) = self.table.key_at(place) {
                engine.wake(session);
            }
        }
    }

    fn review_all(&mut self, now: Instant) {
        for session in self.table.keys() {
            self.alarms.set(session.index(), now);
        }
    }
}

impl Client {
    fn wants_read(&self, engine: &Engine) -> bool {
        !self.eof
            && match &self.reading {
                Reading::Head(_) => self.may_begin() || self.input.len() < READ_AHEAD,
                Reading::Body(upload) => engine.demand(upload.exchange) != Demand::Full,
                Reading::Tunnel(exchange) => engine.demand(*exchange) != Demand::Full,
                Reading::Over { .. } => true,
            }
    }

    fn may_begin(&self) -> bool {
        self.turns.len() < PIPELINE_LIMIT && !self.turns.back().is_some_and(|turn| turn.exclusive)
    }

    fn parting(&mut self, now: Instant) -> Option<Parting> {
        let all_said = self.turns.is_empty() && self.output.is_empty();
        match (self.stage, &self.reading) {
            (Stage::Aborted, _) => Some(Parting::Close),
            (Stage::Lingering(_), _) => self.eof.then_some(Parting::Close),
            (Stage::Serving, _) if all_said && self.cut && self.unframed => Some(Parting::Close),
            (Stage::Serving, &Reading::Over { more }) if all_said => {
                self.unframed = false;
                self.stage = Stage::Lingering(now);
                Some(if more && !self.eof {
                    Parting::Shutdown
                } else {
                    Parting::Close
                })
            }
            (Stage::Serving, _) => None,
        }
    }

    /// Serves no request beyond those that have begun.
    fn stop_reading(&mut self, more: bool) {
        let more = more || matches!(self.reading, Reading::Over { more: true });
        self.reading = Reading::Over { more };
        self.input.clear();
    }

    fn abandon_turns(&mut self, departure: Departure, engine: &mut Engine) {
        for turn in self.turns.drain(..) {
            engine.abandon(turn.exchange, departure);
        }
    }
}
