//! Reading responses from a link, each for the exchange in the first slot.

use std::mem;

use throughline_parser::{Method, could_begin_response};

use super::{Acks, Lead, Link, LinkId, Phase, Slot, Tenure, Writing, occupant};
use crate::engine::pool::Sample;
use crate::engine::{Command, Engine};
use crate::h1::{Arrival, Encoding, ReceivedHead};
use crate::message::{BodyLength, Buffer, Flow, Refusal};
use crate::telemetry::Resend;

/// A response longer than this holds up those behind it for too long.
const LARGE: u64 = 256 * 1024;
/// How much of a response that nobody wants is read to save its connection.
const DISCARD_LIMIT: u64 = 64 * 1024;
/// No TCP segment is as long as this, even on loopback.
const LARGEST_SEGMENT: usize = 64 * 1024;

impl Engine {
    /// Takes in bytes from the server.
    pub(crate) fn handle_read(&mut self, id: LinkId, bytes: &[u8]) {
        let link = &mut self.links[id];
        link.active_at = self.now;
        self.pools[link.pool].stats.received.add(bytes.len() as u64);
        if let Some(multiplex) = &mut link.multiplex {
            multiplex.heard_at = Some(self.now);
            multiplex.multiplexer.push_input(bytes);
            self.run_multiplex(id);
            return self.ask_to_write(id);
        }
        self.note_arrival(id);
        let rest = self.links[id].input.take().feed(bytes, |bytes| self.receive(id, bytes));
        if self.links[id].phase == Phase::Open {
            self.links[id].input = rest;
            self.settle(id, bytes.len());
        }
    }

    #[inline]
    pub(super) fn note_arrival(&mut self, id: LinkId) {
        let link = &mut self.links[id];
        if let Acks::Forced(at) = mem::replace(&mut link.acks, Acks::Owed) {
            let pool = &mut self.pools[link.pool];
            let is_loaded = pool.allowance(0) > super::stall::ack_patience(pool);
            let is_echo = self.now < at + super::stall::ACK_ECHO;
            pool.habits.note_bytes_after_ack(is_echo, is_loaded, self.now);
        }
        self.just_answered.clear();
    }

    /// Works through as many responses as `bytes` holds, and says how many bytes it used.
    fn receive(&mut self, id: LinkId, bytes: &[u8]) -> usize {
        let mut rest = bytes;
        while self.links[id].phase == Phase::Open {
            let link = &mut self.links[id];
            if !link.reader.is_in_body() {
                if rest.is_empty() {
                    break;
                }
                if !link.awaits_response() || !could_begin_response(rest) {
                    self.handle_stray_bytes(id, rest, false);
                    break;
                }
            }
            let Some(&Slot { exchange: leader, method, .. }) = link.slots.front() else {
                break;
            };
            let (used, arrival) = match link.reader.read(
                rest,
                method,
                &self.response_rules,
                &mut self.response_slots,
            ) {
                Ok(step) => step,
                Err(error) => {
                    self.fail_link(id, Refusal::BadResponse, &error.kind());
                    break;
                }
            };
            rest = &rest[used..];
            match arrival {
                Arrival::Nothing => break,
                Arrival::Head(None) => {
                    self.fail_link(id, Refusal::BadResponse, &"the Connection field is too long")
                }
                Arrival::Head(Some(head)) if head.head.status >= 200 => self.receive_head(id, head),
                Arrival::Head(Some(head)) if head.head.status == 101 => {
                    self.switch_protocols(id, head)
                }
                Arrival::Head(Some(head)) => self.pass_interim(leader, id, &head.head),
                Arrival::Data(data) => self.receive_data(id, data),
                Arrival::End(trailers) => self.receive_end(id, trailers, rest),
            }
        }
        bytes.len() - rest.len()
    }

    fn switch_protocols(&mut self, id: LinkId, head: ReceivedHead) {
        let link = &mut self.links[id];
        let was_asked = |slot: &&Slot| slot.wants_websocket && slot.end <= link.written;
        let Some(slot) =
            link.slots.front().filter(was_asked).filter(|_| head.upgrades_to_websocket)
        else {
            return self.fail_link(
                id,
                Refusal::BadResponse,
                &"a switch to a protocol that was not asked for",
            );
        };
        let Some(exchange) = occupant(&mut self.exchanges, slot.exchange, id) else {
            return self.close_link(id, Resend::NeighbourFailed);
        };
        exchange.request.open_tunnel();
        link.upload = Some(Encoding::Plain);
        self.set_apart(id, Tenure::Tunnel);
        self.receive_head(id, head);
    }

    #[inline]
    fn receive_head(&mut self, id: LinkId, received: ReceivedHead) {
        let ReceivedHead { head, mut persistence, declares_body, is_event_stream, .. } = received;
        let link = &mut self.links[id];
        let Some(slot) = link.slots.front() else {
            return;
        };
        let (leader, pool_id) = (slot.exchange, link.pool);
        let (sent_at, followed) = (slot.sent_at, slot.followed);
        if link.reader.ends_by_close() {
            // With no length and no word of a close, the next responses could pass for its body.
            if link.pipelined && !persistence.announces_close {
                self.stop_pipelining(pool_id, "a response had no length and announced no close");
                return self.close_link(id, Resend::Misframed);
            }
            persistence.keep_alive = false;
        }
        // An idle connection's timeout notice may cross with the request that we wrote on it.
        if head.status == 408
            && !persistence.keep_alive
            && link.record.served > 0
            && !followed
            && occupant(&mut self.exchanges, leader, id)
                .is_some_and(|exchange| exchange.may_resend(self.now))
        {
            return self.lose_link(id, &"the server timed the idle connection out");
        }

        link.record.listed &= persistence.is_listed();
        let lead = &mut link.lead;
        (lead.status, lead.persistence) = (head.status, persistence);
        (lead.has_body, lead.declares_body) = (!head.body.is_empty(), declares_body);
        let body = head.body;
        self.links[id].lead.held_since =
            self.pass_head(leader, id, head, sent_at, followed).then_some(self.now);
        if (is_event_stream && !body.is_empty())
            || matches!(body, BodyLength::Known(length) if length > LARGE)
        {
            self.note_stream(id);
        }
    }

    #[inline]
    fn receive_data(&mut self, id: LinkId, data: &[u8]) {
        let link = &mut self.links[id];
        let Some(leader) = link.leader() else { return };
        let before = link.lead.body_bytes;
        match occupant(&mut self.exchanges, leader, id) {
            Some(exchange) => exchange.response.push(data),
            None => {
                let (_, from) = *link.lead.orphaned.get_or_insert((self.now, before));
                if before + data.len() as u64 - from > DISCARD_LIMIT {
                    return self.close_link(id, Resend::NeighbourFailed);
                }
            }
        }
        self.note_body(id, data.len());
    }

    #[inline]
    pub(super) fn note_body(&mut self, id: LinkId, count: usize) {
        let link = &mut self.links[id];
        link.lead.body_bytes += count as u64;
        link.lead.flow = Flow::of(count);
        if link.lead.body_bytes > LARGE && !link.lead.is_stream {
            self.note_stream(id);
        }
    }

    /// Ends the leader's response. `rest` is what has already been read after it.
    #[inline]
    pub(super) fn receive_end(&mut self, id: LinkId, trailers: Buffer, rest: &[u8]) {
        let link = &mut self.links[id];
        let pool = &mut self.pools[link.pool];
        let is_sent = link.upload.take().is_none();
        let Some(slot) = link.remove_slot(0, pool) else {
            return;
        };
        let lead = mem::take(&mut link.lead);
        let took = self.now - mem::replace(&mut link.since, self.now);

        let record = &mut link.record;
        record.served = record.served.saturating_add(1);
        record.proven = lead.persistence.keep_alive && lead.persistence.http11;
        if let Some(left) = lead.persistence.requests_left {
            record.request_limit = record.served.saturating_add(left);
        }
        pool.habits.note_response(&lead.persistence, record.served, lead.status);
        pool.habits.note_kept(link.rested);
        if let Some(kind) = slot.kind.filter(|_| pool.pipelines()) {
            let allowance = pool.allowance(self.upstreams[pool.upstream].queued);
            pool.forecast.record(kind, &Sample { took, followed: slot.followed, allowance });
            pool.width.note_response(pool.in_flight, pool.filling.len(), self.now);
        }
        if let Some(exchange) = occupant(&mut self.exchanges, slot.exchange, id) {
            link.is_spent = !lead.persistence.keep_alive
                && link.slots.is_empty()
                && !exchange.request.has_body()
                && !exchange.request.is_tunnel();
            *exchange.response.finish() = trailers;
            self.just_answered.push(slot.exchange);
            self.conclude(slot.exchange);
        }

        let link = &self.links[id];
        let more_is_owed = link.awaits_response() || link.ending;
        let ends_cleanly = rest.is_empty() || (more_is_owed && could_begin_response(rest));
        if !ends_cleanly {
            let is_suspect = lead.has_body && self.just_answered.last() == Some(&slot.exchange);
            return self.handle_stray_bytes(id, rest, is_suspect);
        }
        let is_trusted = self.pools[link.pool].permits_pipelining(link.record.listed);
        if !lead.persistence.keep_alive {
            self.close_link(id, Resend::AnnouncedClose);
        } else if !is_sent
            || !link.survives(&slot, &lead)
            || (link.depth() > 0 && !(is_trusted && link.record.proven))
        {
            self.close_link(id, Resend::NeighbourFailed);
        } else if link.slots.is_empty() {
            self.rest(id);
        }
    }

    /// Follows up a read of `count` bytes that has left the link open.
    pub(super) fn settle(&mut self, id: LinkId, count: usize) {
        self.refile(id);
        let link = &mut self.links[id];
        let Some(leader) = link.leader() else { return };
        let pool = &self.pools[link.pool];
        // The kernel does not delay the acknowledgement of more than a segment.
        if count < LARGEST_SEGMENT && pool.habits.needs_quick_acks(self.now) {
            link.acks = Acks::Sent;
            self.commands.push_back(Command::QuickAck(id));
        }
        self.link_alarms.set(id.index(), self.now + super::stall::ack_patience(pool));
        let upstream = pool.upstream;
        if let Some(exchange) = occupant(&mut self.exchanges, leader, id)
            && !exchange.response.is_awaited()
        {
            let deadline = self.now + exchange.terms.stream_timeout;
            self.link_alarms.set(id.index(), deadline);
            self.response_grew(leader);
        }
        if !self.just_answered.is_empty() {
            self.stir(upstream);
        }
    }
}

impl Link {
    /// Whether the connection can be trusted to be at the boundary of a message on both sides,
    /// now that `slot` has been answered.
    #[inline]
    fn survives(&self, slot: &Slot, lead: &Lead) -> bool {
        // These responses have no body whatever their handler writes, and only listed servers
        // keep a careless handler's bytes off the wire.
        let may_have_surplus = slot.method == Method::Head
            || (matches!(lead.status, 204 | 304) && (lead.declares_body || self.awaits_response()));
        slot.end <= self.written
            && !slot.spoils_link
            && !self.ending
            && (self.writing == Writing::Open || self.awaits_response())
            && (self.record.listed || !may_have_surplus)
    }
}
