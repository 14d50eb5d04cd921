//! An HTTP/2 server that does nothing until the test tells it to.

use std::cell::RefCell;
use std::fmt;
use std::ops::Deref;

use socket2::Socket;

use super::connection::Connection;
use super::frame::Setting;
use super::stream::Stream;
use crate::message::Message;
use crate::port::{Port, listen};
use crate::wait::wait_for;

/// A scripted server. It accepts connections and states its settings only while a test is asking
/// it something. It displays as its entry in `servers`.
pub struct Backend {
    port: Port,
    listener: Socket,
    settings: Vec<(Setting, u32)>,
    connections: RefCell<Vec<Connection>>,
}

/// A request that has reached a [`Backend`]. It dereferences to its stream.
pub struct Call {
    /// Which connection carried the request, counted from 0 in the order of opening.
    pub carrier: usize,
    /// As much of the request as has been read.
    pub request: Message,
    stream: Stream,
}

impl Backend {
    /// Listens on a free port of 127.0.0.1, and states no limit on streams.
    pub fn start() -> Self {
        let port = Port::reserve();
        Self {
            listener: listen(&port.address().into()).expect("a listening socket"),
            port,
            settings: Vec::new(),
            connections: RefCell::default(),
        }
    }

    /// Takes only so many streams at once on each connection.
    pub fn limited_to(mut self, streams: u32) -> Self {
        self.settings.push((Setting::MaxConcurrentStreams, streams));
        self
    }

    /// Waits for the next request, which must be this `"METHOD target"`, and reads all of it.
    #[track_caller]
    pub fn expect(&self, line: &str) -> Call {
        self.expect_head(line).finished()
    }

    /// Like [`expect`](Self::expect), but leaves the body unread.
    #[track_caller]
    pub fn expect_head(&self, line: &str) -> Call {
        Self::head_at_any(std::slice::from_ref(self), line).1
    }

    /// Waits for this request at any of `backends`, and says which one got it.
    #[track_caller]
    pub fn expect_at_any(backends: &[Self], line: &str) -> (usize, Call) {
        let (index, call) = Self::head_at_any(backends, line);
        (index, call.finished())
    }

    /// Waits for the next request, whatever it is.
    #[track_caller]
    pub fn next_request(&self) -> Call {
        wait_for("a request at the backend", || self.poll_head()).finished()
    }

    /// Asserts that no further request has arrived by now.
    #[track_caller]
    pub fn expect_nothing(&self) {
        let request = self.poll_head().map(|call| call.request);
        assert!(request.is_none(), "the backend got {request:?}");
    }

    /// How many connections the proxy has opened so far.
    pub fn accepted(&self) -> usize {
        let mut connections = self.connections.borrow_mut();
        while let Ok((socket, _)) = self.listener.accept() {
            connections.push(Connection::accept(socket, &self.settings));
        }
        connections.len()
    }

    #[track_caller]
    fn head_at_any(backends: &[Self], line: &str) -> (usize, Call) {
        let poll = |(index, backend): (usize, &Self)| Some((index, backend.poll_head()?));
        let (index, call) = wait_for(line, || backends.iter().enumerate().find_map(poll));
        assert_eq!(call.request.first_line(), format!("{line} HTTP/2"), "the next request");
        (index, call)
    }

    fn poll_head(&self) -> Option<Call> {
        (0..self.accepted()).find_map(|carrier| {
            let connection = self.connections.borrow()[carrier].clone();
            let id = connection.caught_up().arrivals.pop_front()?;
            let stream = Stream::new(id, connection);
            Some(Call { carrier, request: stream.next_head(), stream })
        })
    }
}

impl Call {
    /// Reads what remains of the request.
    #[track_caller]
    pub fn finished(self) -> Self {
        Self { request: self.stream.finish(self.request), ..self }
    }

    /// Sends a 200 whose body is the request's target.
    #[track_caller]
    pub fn echo(&self) {
        self.ok(&self.request.target());
    }
}

impl Deref for Call {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.stream
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.port.fmt(f)
    }
}
