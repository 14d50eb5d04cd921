//! A link that speaks HTTP/2. Its exchanges are in lanes, side by side, and not in slots: streams
//! have numbers, so nothing is paired by order and nothing waits behind anything.

use std::fmt::Display;
use std::mem;
use std::time::Instant;

use super::{LinkId, occupant};
use crate::engine::pool::PoolId;
use crate::engine::{Engine, ExchangeId};
use crate::http2::{Call, CallEvent, Multiplexer};
use crate::message::{Refusal, WINDOW};
use crate::store::Watch;
use crate::telemetry::Resend;

pub(super) struct Multiplex {
    pub(super) multiplexer: Multiplexer,
    pub(super) lanes: Vec<Lane>,
}

pub(super) struct Lane {
    exchange: ExchangeId,
    /// `None` for as long as nothing of the request has been written.
    call: Option<Call>,
    sent_at: Instant,
    /// When the response began, or last moved.
    active_at: Option<Instant>,
    /// Since when the response has been kept from the client, waiting to be whole.
    held_since: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Waiting,
    Moved,
    Left,
}

impl Multiplex {
    pub(super) fn new() -> Box<Self> {
        Box::new(Self {
            multiplexer: Multiplexer::new(),
            lanes: Vec::new(),
        })
    }

    pub(super) fn add(&mut self, exchange: ExchangeId, now: Instant) {
        self.lanes.push(Lane {
            exchange,
            call: None,
            sent_at: now,
            active_at: None,
            held_since: None,
        });
    }

    pub(super) fn has_free_lane(&self) -> bool {
        self.lanes.len()
            < self
                .multiplexer
                .capacity()
                .unwrap_or(Multiplexer::USUAL_CAPACITY)
    }
}

impl Engine {
    /// Moves frames and lanes on until neither can move.
    pub(super) fn run_multiplex(&mut self, id: LinkId) {
        let was_busy = self.links[id].depth() > 0 || self.links[id].is_opening();
        loop {
            let link = &mut self.links[id];
            let Some(multiplex) = &mut link.multiplex else {
                return;
            };
            let end = multiplex.multiplexer.run(&mut link.output);
            link.ending |= multiplex.multiplexer.is_closing();
            let capacity = multiplex.multiplexer.capacity();
            if capacity.is_some() && !mem::replace(&mut link.record.proven, true) {
                self.note_opened(id);
            }
            let moved = self.advance_lanes(id, capacity);
            match end {
                Some(Err(error)) => return self.lose_multiplex(id, &error),
                Some(Ok(())) => {
                    return self.lose_multiplex(id, &"the server closed the connection");
                }
                None if !moved => break,
                None => {}
            }
        }
        self.unpause_if_there_is_room(id);
        let link = &mut self.links[id];
        if link.depth() == 0 && link.ending {
            self.close_link(id, Resend::AnnouncedClose);
        } else if link.depth() == 0 && was_busy && !link.is_opening() {
            link.since = self.now;
            self.rest(id);
        }
    }

    /// With no order among the requests, any of them may be what ended the connection.
    pub(super) fn lose_multiplex(&mut self, id: LinkId, cause: &dyn Display) {
        let link = &self.links[id];
        if !link.record.proven {
            return self.fail_connect(
                id,
                Refusal::ConnectRefused,
                &format_args!("no HTTP/2 settings came: {cause}"),
            );
        }
        if link.depth() > 0 {
            let pool = link.pool;
            self.log_fault(pool, "lost the connection to the server", cause);
            self.note_status(pool, 502);
        }
        self.close_link(id, Resend::ConnectionLost);
    }

    pub(super) fn evict_lanes(&mut self, id: LinkId, cause: Resend) {
        while let Some(lane) = self.links[id]
            .multiplex
            .as_mut()
            .and_then(|multiplex| multiplex.lanes.pop())
        {
            self.pools[self.links[id].pool].count_in_flight(-1);
            self.move_on(id, &lane, cause);
        }
    }

    pub(super) fn review_lanes(&mut self, id: LinkId, watch: &mut Watch) {
        let link = &mut self.links[id];
        let (pool, settings) = (link.pool, &self.pools[link.pool].settings);
        if !link.record.proven && watch.passed(link.since + settings.connect_timeout) {
            return self.fail_connect(
                id,
                Refusal::ConnectTimeout,
                &"no HTTP/2 settings came within connect_timeout",
            );
        }
        let stall = settings.pipeline_stall;
        self.with_lanes(id, |engine, lane| {
            let Some(exchange) = occupant(&mut engine.exchanges, lane.exchange, id) else {
                return Step::Waiting;
            };
            let timeout = exchange.terms.stream_timeout;
            if exchange.response.buffered() >= WINDOW && lane.active_at.is_some() {
                // The silence is of the client's making.
                lane.active_at = Some(engine.now);
            }
            if lane
                .held_since
                .take_if(|since| watch.passed(*since + stall))
                .is_some()
            {
                exchange.response.release();
                engine.response_grew(lane.exchange);
            }
            if lane.active_at.is_some_and(|at| watch.passed(at + timeout)) {
                engine.fail_exchange(
                    lane.exchange,
                    pool,
                    Refusal::ResponseTimeout,
                    &"silence for longer than stream_timeout",
                );
            }
            Step::Waiting
        });
        // That is where the lanes of exchanges that have left are cleared.
        self.ask_to_write(id);
    }

    /// Says whether any lane moved.
    fn advance_lanes(&mut self, id: LinkId, capacity: Option<usize>) -> bool {
        let mut room = capacity.unwrap_or(usize::MAX);
        self.with_lanes(id, |engine, lane| {
            if occupant(&mut engine.exchanges, lane.exchange, id).is_none() {
                return Step::Left;
            }
            if lane.call.is_none() && (room == 0 || engine.links[id].ending) {
                engine.move_on(id, lane, Resend::AnnouncedClose);
                return Step::Left;
            }
            room = room.saturating_sub(1);
            match &lane.call {
                None if capacity.is_none() => Step::Waiting,
                None => engine.begin_call(id, lane),
                Some(_) => engine.advance_call(id, lane),
            }
        })
    }

    /// Takes each lane through `step`, and says whether any of them did more than wait.
    fn with_lanes(
        &mut self,
        id: LinkId,
        mut step: impl FnMut(&mut Self, &mut Lane) -> Step,
    ) -> bool {
        let Some(multiplex) = &mut self.links[id].multiplex else {
            return false;
        };
        let mut lanes = mem::take(&mut multiplex.lanes);
        let (before, mut moved) = (lanes.len(), false);
        lanes.retain_mut(|lane| {
            let step = step(self, lane);
            moved |= step != Step::Waiting;
            step != Step::Left
        });
        let pool = self.links[id].pool;
        if lanes.len() < before {
            self.pools[pool].count_in_flight(lanes.len() as isize - before as isize);
            self.stir(self.pools[pool].upstream);
        }
        if let Some(multiplex) = &mut self.links[id].multiplex {
            lanes.append(&mut multiplex.lanes);
            multiplex.lanes = lanes;
        }
        moved
    }

    fn begin_call(&mut self, id: LinkId, lane: &mut Lane) -> Step {
        let link = &mut self.links[id];
        let Some(multiplex) = &mut link.multiplex else {
            return Step::Waiting;
        };
        let (pool, request) = (
            &self.pools[link.pool],
            &self.exchanges[lane.exchange].request,
        );
        let (head, length) = request.head_and_length();
        match multiplex
            .multiplexer
            .call(head, request.method, length, pool.server.tls.is_some())
        {
            None => Step::Waiting,
            Some(Ok(call)) => {
                (lane.call, lane.sent_at) = (Some(call), self.now);
                link.record.served = link.record.served.saturating_add(1);
                // Streams are not a pipeline: none of them waits behind another.
                pool.stats.count_depth(1);
                Step::Moved
            }
            Some(Err(cause)) => {
                let pool = link.pool;
                self.log_fault(pool, "cannot put a request into HTTP/2", &cause);
                self.refuse(lane.exchange, Refusal::ConnectionLost);
                Step::Left
            }
        }
    }

    fn advance_call(&mut self, id: LinkId, lane: &mut Lane) -> Step {
        let mut step = self.send_lane_body(lane);
        loop {
            let response = &self.exchanges[lane.exchange].response;
            let call = lane
                .call
                .as_mut()
                .filter(|_| response.buffered() < WINDOW || response.is_held());
            let Some(event) =
                call.and_then(|call| call.poll(&self.response_rules, &mut self.response_slots))
            else {
                return step;
            };
            step = self.receive_in_lane(id, lane, event);
            if step == Step::Left {
                return step;
            }
        }
    }

    fn send_lane_body(&mut self, lane: &mut Lane) -> Step {
        let Some(call) = &mut lane.call else {
            return Step::Waiting;
        };
        let exchange = &mut self.exchanges[lane.exchange];
        if call.wants_body() {
            let (data, end) = exchange.request.take_piece();
            call.load_body(data, end);
            exchange.request.shed(exchange.terms.request_buffer);
        }
        if !call.flush_body() {
            return Step::Waiting;
        }
        if !exchange.is_held() {
            exchange.ready_at = Some(self.now);
        }
        lane.active_at = lane.active_at.and(Some(self.now));
        let session = exchange.session;
        self.wake(session);
        Step::Moved
    }

    fn receive_in_lane(&mut self, id: LinkId, lane: &mut Lane, event: CallEvent) -> Step {
        let pool = self.links[id].pool;
        match event {
            CallEvent::Head(received) if received.head.status < 200 => {
                self.pass_interim(lane.exchange, id, &received.head)
            }
            CallEvent::Head(received) => {
                let is_held = self.pass_head(lane.exchange, id, received.head, lane.sent_at, false);
                (lane.active_at, lane.held_since) = (Some(self.now), is_held.then_some(self.now));
                let wait = if is_held {
                    self.pools[pool].settings.pipeline_stall
                } else {
                    self.exchanges[lane.exchange].terms.stream_timeout
                };
                self.link_alarms.set(id.index(), self.now + wait);
            }
            CallEvent::Data(data) => {
                lane.active_at = Some(self.now);
                self.exchanges[lane.exchange].response.push(&data);
            }
            CallEvent::End(trailers) => {
                *self.exchanges[lane.exchange].response.finish() = trailers;
                self.conclude(lane.exchange);
                return Step::Left;
            }
            CallEvent::Malformed(cause) => {
                self.fail_exchange(lane.exchange, pool, Refusal::BadResponse, &cause)
            }
            CallEvent::TurnedBack => self.move_on(id, lane, Resend::AnnouncedClose),
            CallEvent::Broken(error) => {
                self.log_fault(pool, "the server broke a stream off", &error);
                self.move_on(id, lane, Resend::ConnectionLost);
            }
        }
        if occupant(&mut self.exchanges, lane.exchange, id).is_none() {
            return Step::Left;
        }
        self.response_grew(lane.exchange);
        Step::Moved
    }

    fn fail_exchange(
        &mut self,
        exchange: ExchangeId,
        pool: PoolId,
        refusal: Refusal,
        cause: &dyn Display,
    ) {
        self.blame(pool, refusal, cause);
        self.refuse(exchange, refusal);
    }

    fn move_on(&mut self, id: LinkId, lane: &Lane, cause: Resend) {
        if occupant(&mut self.exchanges, lane.exchange, id).is_some() {
            self.resend(
                lane.exchange,
                self.links[id].pool,
                lane.call.is_some(),
                cause,
            );
        }
    }
}
