//! HTTP/1 clients: their requests go to the engine, and the responses come back in their order.

mod deadlines;
mod partial_head;
mod replies;
mod requests;
mod splicing;

use std::collections::VecDeque;
use std::time::Instant;

use partial_head::PartialHead;
pub(crate) use splicing::Outlet;
use throughline_parser::Version;

use super::Encoding;
use super::body::BodyDecoder;
use crate::engine::{Demand, Engine, ExchangeId, SessionId};
use crate::front::{Conversation, House, Parting, UploadClock};
use crate::message::{Buffer, Output, Refusal};
use crate::store::Watch;
use crate::telemetry::Departure;

/// The most requests of one client that are under way at once.
const PIPELINE_LIMIT: usize = 32;
/// How much is read ahead of requests that must wait. Reading is how a departure is noticed.
const READ_AHEAD: usize = 16 * 1024;

pub(crate) struct Client {
    session: SessionId,
    input: Buffer,
    output: Output,
    reading: Reading,
    /// The requests that have not been answered in full, oldest first.
    turns: VecDeque<Turn>,
    /// The client has sent FIN.
    eof: bool,
    /// No request has arrived yet.
    fresh: bool,
    /// The body being sent will be ended by closing the connection.
    unframed: bool,
    /// The last response is not whole.
    cut: bool,
    /// A link is waiting for the output to be empty.
    dams_link: bool,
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

struct Upload {
    exchange: ExchangeId,
    decoder: BodyDecoder,
    clock: UploadClock,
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

impl Conversation for Client {
    fn wants_read(&self, engine: &Engine) -> bool {
        !self.eof
            && match &self.reading {
                Reading::Head(_) => self.may_begin() || self.input.len() < READ_AHEAD,
                Reading::Body(upload) => engine.demand(upload.exchange) != Demand::Full,
                Reading::Tunnel(exchange) => engine.demand(*exchange) != Demand::Full,
                Reading::Over { .. } => true,
            }
    }

    fn handle_read(&mut self, bytes: &[u8], house: &mut House, engine: &mut Engine) {
        if bytes.is_empty() {
            self.eof = true;
            self.progress_at = engine.now();
        }
        self.take_in(bytes, house, engine);
    }

    fn poll_output(&mut self, house: &mut House, engine: &mut Engine) -> &Output {
        // A finished response may let a waiting request begin, and that may be answered at once.
        while self.pull_responses(house, engine) && (self.eof || !self.input.is_empty()) {
            self.take_in(&[], house, engine);
        }
        self.output.is_last =
            matches!(self.reading, Reading::Over { .. }) && self.turns.is_empty() && !self.cut;
        &self.output
    }

    fn handle_written(&mut self, count: usize, engine: &mut Engine) {
        self.output.consume(count);
        self.progress_at = engine.now();
        engine.note_reading(self.session);
        self.undam_link(engine);
    }

    fn poll_parting(
        &mut self,
        house: &House,
        engine: &mut Engine,
        watch: &mut Watch,
    ) -> Option<Parting> {
        match self.reading {
            Reading::Over { more } if self.turns.is_empty() && self.output.is_empty() => {
                self.unframed &= self.cut;
                let lingers = more && !self.eof && !self.unframed;
                Some(if lingers { Parting::Shutdown } else { Parting::Close })
            }
            _ => self.review(house, engine, watch),
        }
    }

    fn abandon(&mut self, departure: Departure, engine: &mut Engine) {
        for turn in self.turns.drain(..) {
            engine.abandon(turn.exchange, departure);
        }
    }

    fn must_reset(&self) -> bool {
        self.unframed
    }
}

impl Client {
    /// With a `refusal`, all that it will do is say that.
    pub(crate) fn new(session: SessionId, refusal: Option<Refusal>, engine: &mut Engine) -> Self {
        let mut client = Self {
            session,
            input: Buffer::default(),
            output: Output::default(),
            reading: Reading::Head(None),
            turns: VecDeque::new(),
            eof: false,
            fresh: true,
            unframed: false,
            cut: false,
            dams_link: false,
            progress_at: engine.now(),
        };
        if let Some(refusal) = refusal {
            client.refuse(refusal, engine);
        }
        client
    }

    pub(crate) fn is_in_mid_request(&self) -> bool {
        match self.reading {
            Reading::Head(_) => self.turns.is_empty(),
            Reading::Body(_) => true,
            Reading::Tunnel(_) | Reading::Over { .. } => false,
        }
    }

    fn may_begin(&self) -> bool {
        self.turns.len() < PIPELINE_LIMIT && !self.turns.back().is_some_and(|turn| turn.exclusive)
    }

    /// Serves no request beyond those that have begun.
    fn stop_reading(&mut self, more: bool) {
        let more = more || matches!(self.reading, Reading::Over { more: true });
        self.reading = Reading::Over { more };
        self.input.clear();
    }
}
