//! The client connections of one worker, each in the protocol that it turns out to speak.

mod conversation;
mod upload;

use std::sync::Arc;
use std::time::Instant;

use conversation::Linger;
pub(crate) use conversation::{Conversation, House, Parting};
pub(crate) use upload::UploadClock;

use crate::config::Config;
use crate::engine::{Engine, Session, SessionId};
use crate::h1::{self, FieldSlots};
use crate::http2;
use crate::message::{Output, Refusal};
use crate::store::{Alarms, SideTable, Watch};
use crate::telemetry::Departure;

pub(crate) struct Clients {
    table: SideTable<Session, Client>,
    alarms: Alarms,
    house: House,
}

struct Client {
    protocol: Protocol,
    /// How many bytes of the HTTP/2 preface it has sent, for as long as it has sent nothing else.
    preface: Option<u8>,
    /// Bytes may be waiting that there was no room to read.
    paused: bool,
}

#[allow(clippy::large_enum_variant, reason = "every connection begins as the large one")]
enum Protocol {
    Http1(h1::Client),
    Http2(Box<http2::Client>),
    Over(Linger),
}

impl Clients {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        let slots = FieldSlots::new(config.limits.max_headers);
        let house = House { config, slots, draining: false };
        Self { table: SideTable::default(), alarms: Alarms::default(), house }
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
        let protocol = Protocol::Http1(h1::Client::new(session, refusal, engine));
        self.table.insert(
            session,
            Client { protocol, preface: refusal.is_none().then_some(0), paused: false },
        );
        engine.wake(session);
    }

    #[inline]
    pub(crate) fn http1(&mut self, session: SessionId) -> Option<&mut h1::Client> {
        match &mut self.table.get_mut(session)?.protocol {
            Protocol::Http1(client) => Some(client),
            Protocol::Http2(_) | Protocol::Over(_) => None,
        }
    }

    /// Whether to read now. After a no, [`Self::resumes_reading`] tells when to ask again.
    #[inline]
    pub(crate) fn may_read(&mut self, session: SessionId, engine: &Engine) -> bool {
        self.table.get_mut(session).is_some_and(|client| {
            client.paused = !client.talk().wants_read(engine);
            !client.paused
        })
    }

    #[inline]
    pub(crate) fn resumes_reading(&mut self, session: SessionId, engine: &Engine) -> bool {
        self.table.get_mut(session).is_some_and(|client| client.paused)
            && self.may_read(session, engine)
    }

    /// Whether nothing has been read from it yet.
    #[inline]
    pub(crate) fn is_unheard(&mut self, session: SessionId) -> bool {
        self.table.get_mut(session).is_some_and(|client| client.preface == Some(0))
    }

    /// Whether it must send more before there can be anything to say to it.
    pub(crate) fn is_in_mid_request(&mut self, session: SessionId) -> bool {
        self.http1(session).is_some_and(|client| client.is_in_mid_request())
    }

    /// Takes in what a read gave; no bytes is the client's FIN. `has_agreed_on_http2` is asked
    /// only about a client's first bytes.
    #[inline]
    pub(crate) fn handle_read(
        &mut self,
        session: SessionId,
        bytes: &[u8],
        has_agreed_on_http2: impl FnOnce() -> bool,
        engine: &mut Engine,
    ) {
        let Some(client) = self.table.get_mut(session) else {
            return;
        };
        engine.wake(session);
        if let Some(matched) = client.preface.take() {
            let (seen, expected) = http2::PREFACE.split_at(matched.into());
            if bytes.starts_with(expected) || has_agreed_on_http2() {
                client.protocol = Protocol::Http2(Box::new(http2::Client::new(
                    session,
                    &self.house,
                    engine.now(),
                )));
            } else if !bytes.is_empty() && expected.starts_with(bytes) {
                client.preface = Some(matched + bytes.len() as u8);
                return;
            }
            if !seen.is_empty() {
                client.talk().handle_read(seen, &mut self.house, engine);
            }
        }
        client.talk().handle_read(bytes, &mut self.house, engine);
    }

    #[inline]
    pub(crate) fn poll_output(&mut self, session: SessionId, engine: &mut Engine) -> &Output {
        self.table
            .get_mut(session)
            .map_or(Output::NONE, |client| client.talk().poll_output(&mut self.house, engine))
    }

    #[inline]
    pub(crate) fn handle_written(&mut self, session: SessionId, count: usize, engine: &mut Engine) {
        if let Some(client) = self.table.get_mut(session) {
            client.talk().handle_written(count, engine);
        }
    }

    #[inline]
    pub(crate) fn poll_parting(
        &mut self,
        session: SessionId,
        engine: &mut Engine,
    ) -> Option<Parting> {
        let client = self.table.get_mut(session)?;
        let mut watch = Watch::new(engine.now());
        let parting = client.talk().poll_parting(&self.house, engine, &mut watch);
        watch.set(&mut self.alarms, session.index());
        if parting == Some(Parting::Shutdown) {
            client.talk().abandon(Departure::ClientGone, engine);
            client.protocol = Protocol::Over(Linger { since: engine.now(), eof: false });
            engine.wake(session);
        }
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
            client.talk().abandon(departure, engine);
        }
    }

    /// Forgets a connection, and says whether its socket must be reset.
    pub(crate) fn remove(&mut self, session: SessionId, engine: &mut Engine) -> bool {
        let Some(mut client) = self.table.remove(session) else {
            return false;
        };
        client.talk().abandon(Departure::ClientGone, engine);
        engine.close_session(session);
        client.talk().must_reset()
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
    #[inline]
    fn talk(&mut self) -> &mut dyn Conversation {
        match &mut self.protocol {
            Protocol::Http1(client) => client,
            Protocol::Http2(client) => &mut **client,
            Protocol::Over(linger) => linger,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::rc::Rc;

    use super::*;

    #[test]
    fn first_bytes_that_leave_a_request_unfinished_are_noticed() {
        let (mut engine, config) = Engine::minimal();
        let listener = Rc::new(config.listeners[0].clone());
        let mut clients = Clients::new(config);
        for (bytes, is_unfinished) in [
            ("GET / HTTP/1.1\r\nHost: a\r\n\r\n", false),
            ("GET / HTTP/1.1\r\nHost: a\r\n", true),
            ("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n", true),
            ("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nab", false),
            ("P", true),
        ] {
            let session = engine.open_session(Ipv4Addr::LOCALHOST.into(), Rc::clone(&listener));
            clients.accept(session, None, &mut engine);
            assert!(clients.is_unheard(session));
            clients.handle_read(session, bytes.as_bytes(), || false, &mut engine);
            assert!(!clients.is_unheard(session));
            assert_eq!(clients.is_in_mid_request(session), is_unfinished, "{bytes}");
        }
    }
}
