//! One connection of a simulated server, which answers its requests one after another and checks
//! what was written behind what.

use std::time::Instant;

use super::scenario::{Character, Errand, Framing, Method, one_in};
use super::text::{Body, Inbox, body_of, finish_message};
use super::wire::{Connection, Shared};
use super::world::Stage;

pub(super) struct Handler {
    pub(super) server: usize,
    character: Character,
    pub(super) connection: Shared<Connection>,
    inbox: Inbox,
    state: State,
    served: u32,
    /// The client that has logged this connection in.
    owner: Option<usize>,
    /// The next request was already here before the last response had gone.
    is_pipelined: bool,
}

enum State {
    Idle { since: Instant },
    Receiving { id: usize, body: Body, rest: &'static [u8] },
    Working { id: usize, until: Instant },
    Sending { id: usize, bytes: Vec<u8>, sent: usize, whole_at: usize, then: Then },
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Then {
    Continue,
    Close,
    Reset,
}

impl Handler {
    pub(super) fn new(
        server: usize,
        character: Character,
        connection: Shared<Connection>,
        now: Instant,
    ) -> Self {
        let state = State::Idle { since: now };
        Self {
            server,
            character,
            connection,
            inbox: Inbox::default(),
            state,
            served: 0,
            owner: None,
            is_pipelined: false,
        }
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.state, State::Closed) && self.connection.borrow().closed
    }

    pub(super) fn crash(&mut self, stage: &mut Stage<'_>) {
        self.end(Then::Reset, stage);
    }

    pub(super) fn act(&mut self, stage: &mut Stage<'_>) {
        stage.moved |= self.connection.borrow_mut().from_proxy.read_into(&mut self.inbox.0);
        while self.advance(stage) {
            stage.moved = true;
        }
    }

    /// Says whether anything happened.
    fn advance(&mut self, stage: &mut Stage<'_>) -> bool {
        let has_fin = self.connection.borrow().from_proxy.fin;
        match &mut self.state {
            State::Idle { since } => {
                let expiry = self.character.idle_timeout.map(|timeout| *since + timeout);
                if let Some(head) = self.inbox.take_head() {
                    let id = head.id().unwrap();
                    self.check_arrival(id, stage);
                    let rest = &body_of(id)[..stage.ledger.errand(id).upload];
                    self.state =
                        State::Receiving { id, body: head.body().unwrap_or(Body::Left(0)), rest };
                } else if has_fin || expiry.is_some_and(|at| stage.has_come(at)) {
                    if !has_fin && stage.random.bool() {
                        let notice = b"HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
                        self.connection.borrow_mut().to_proxy.bytes.extend(notice);
                    }
                    self.end(Then::Close, stage);
                } else {
                    return false;
                }
            }
            State::Receiving { id, body, rest } => {
                let id = *id;
                if self.inbox.take_body(body, |data| {
                    *rest = rest.strip_prefix(data).expect("the request's own body")
                }) {
                    assert!(rest.is_empty(), "a part of request {id} passed for the whole");
                    stage.ledger.note_execution(id, stage.scenario);
                    self.state =
                        State::Working { id, until: stage.now + stage.ledger.errand(id).delay };
                } else if has_fin {
                    self.end(Then::Close, stage);
                } else {
                    return false;
                }
            }
            &mut State::Working { id, until } if stage.has_come(until) => self.respond(id, stage),
            State::Working { .. } | State::Closed => return false,
            State::Sending { .. } => return self.send(stage),
        }
        true
    }

    fn check_arrival(&mut self, id: usize, stage: &mut Stage<'_>) {
        let errand = stage.ledger.errand(id);
        stage.ledger.note_arrival(id, stage.scenario);
        assert!(
            !self.is_pipelined || errand.may_be_pipelined(),
            "request {id} must not be pipelined"
        );
        assert!(
            self.owner.is_none_or(|owner| owner == errand.client),
            "request {id} used another's login"
        );
        if errand.ntlm {
            self.owner = Some(errand.client);
        }
    }

    fn check_follower(&self, id: usize, stage: &Stage<'_>) {
        let (errand, listed) = (stage.ledger.errand(id), self.character.listed);
        let is_allowed =
            stage.scenario.pipeline == "on" || (stage.scenario.pipeline == "auto" && listed);
        assert!(is_allowed && self.served > 1, "pipelining on a connection that has not earned it");
        let may_lead = errand.may_be_pipelined()
            && errand.method != Method::Head
            && (listed || !errand.conditional);
        assert!(may_lead, "something was written behind request {id}");
    }

    fn respond(&mut self, id: usize, stage: &mut Stage<'_>) {
        let errand = stage.ledger.errand(id);
        if errand.killer {
            return self.end(Then::Reset, stage);
        }
        stage.ledger.note_answer(id);
        self.served += 1;
        let is_last =
            errand.framing == Framing::Close || self.character.request_limit == Some(self.served);
        let mut bytes = self.write_head(id, &errand, is_last);
        let body = &body_of(id)[..errand.length];
        let mut whole_at = bytes.len();
        finish_message(
            &mut bytes,
            body,
            errand.framing,
            errand.has_response_body() || self.character.careless,
        );
        if errand.has_response_body() {
            whole_at = bytes.len();
        }
        bytes.extend(
            b"surplus".iter().filter(|_| errand.surplus && errand.framing != Framing::Close),
        );

        let mut then = if is_last { Then::Close } else { Then::Continue };
        if self.character.breaks_one_in.is_some_and(|count| one_in(stage.random, count)) {
            bytes.truncate(stage.random.usize(..=bytes.len()));
            // An orderly close in a body that only a close ends cannot be told from its end.
            then = if errand.framing != Framing::Close && stage.random.bool() {
                Then::Close
            } else {
                Then::Reset
            };
        }
        self.state = State::Sending { id, bytes, sent: 0, whole_at, then };
    }

    fn write_head(&self, id: usize, errand: &Errand, is_last: bool) -> Vec<u8> {
        let mut head = String::new();
        if errand.interim {
            head += &format!("HTTP/1.1 103 Early Hints\r\nId: {id}\r\n\r\n");
        }
        let software = if self.character.listed { "Caddy" } else { "sim" };
        head += &format!(
            "HTTP/1.1 {} Sim\r\nServer: {software}\r\nDate: now\r\nId: {id}\r\n",
            errand.status
        );
        match self.character.request_limit.filter(|_| self.character.states_its_limit) {
            _ if errand.status == 101 => head += "Connection: Upgrade\r\nUpgrade: websocket\r\n",
            _ if is_last => head += "Connection: close\r\n",
            Some(limit) => head += &format!("Keep-Alive: max={}\r\n", limit - self.served),
            None => {}
        }
        head.into()
    }

    fn send(&mut self, stage: &mut Stage<'_>) -> bool {
        let State::Sending { id, ref bytes, ref mut sent, whole_at, then } = self.state else {
            return false;
        };
        if self.connection.borrow().closed {
            self.end(Then::Reset, stage);
            return true;
        }
        let is_followed = *sent < whole_at && !self.inbox.0.is_empty();
        let count = self.connection.borrow_mut().to_proxy.write(&bytes[*sent..], stage.random);
        let is_first = *sent == 0;
        *sent += count;
        let is_finished = *sent == bytes.len();
        self.is_pipelined = is_followed || (self.is_pipelined && !is_first);
        if is_followed {
            self.check_follower(id, stage);
        }
        match then {
            _ if !is_finished => stage.moved |= count > 0,
            Then::Continue => self.state = State::Idle { since: stage.now },
            then => self.end(then, stage),
        }
        is_finished
    }

    fn end(&mut self, how: Then, stage: &mut Stage<'_>) {
        let connection = &mut *self.connection.borrow_mut();
        match self.state {
            State::Closed => {}
            _ if how == Then::Reset => connection.reset(stage.random),
            _ => connection.to_proxy.fin = true,
        }
        self.state = State::Closed;
    }
}
