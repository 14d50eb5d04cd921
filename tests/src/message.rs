//! A message as the other side received it.

use std::fmt;

use httparse::{EMPTY_HEADER, Header, Status};

const MOST_FIELDS: usize = 256;

/// A request or a response. Its body and trailers are empty until they have been read.
#[derive(Clone)]
pub struct Message {
    /// The head, byte for byte.
    pub head: Vec<u8>,
    /// The body, without chunk framing.
    pub body: Vec<u8>,
    /// The trailer fields, each as `Name: value`.
    pub trailers: Vec<String>,
    fields: Vec<(String, String)>,
}

impl Message {
    /// Parses the head that `bytes` begins with, if it is whole. Panics if it is malformed.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let end = bytes.windows(4).position(|four| four == b"\r\n\r\n")? + 4;
        let head = &bytes[..end];
        let mut slots = [EMPTY_HEADER; MOST_FIELDS];
        let parsed = if head.starts_with(b"HTTP/") {
            httparse::Response::new(&mut slots).parse(head)
        } else {
            httparse::Request::new(&mut slots).parse(head)
        };
        let shown = head.escape_ascii();
        assert_eq!(parsed, Ok(Status::Complete(end)), "malformed head: {shown}");
        let bare_lf = head.windows(2).any(|two| two[1] == b'\n' && two[0] != b'\r');
        assert!(!bare_lf, "bare LF in a head: {shown}");

        let owned = |field: &Header| (field.name.to_owned(), lossy(field.value));
        let fields = slots.iter().take_while(|field| !field.name.is_empty()).map(owned).collect();
        Some(Self { head: head.to_vec(), body: Vec::new(), trailers: Vec::new(), fields })
    }

    /// Spells the fields of an HTTP/2 head, the pseudo-fields too, under a first line like HTTP/1's.
    pub(crate) fn from_http2(fields: Vec<(String, String)>) -> Self {
        let lines = fields.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
        let lines: String = lines.collect();
        let mut message = Self { head: Vec::new(), body: Vec::new(), trailers: Vec::new(), fields };
        let first_line = match [":status", ":method", ":path"].map(|name| message.field(name)) {
            [Some(status), None, None] => format!("HTTP/2 {status}"),
            [None, Some(method), Some(path)] => format!("{method} {path} HTTP/2"),
            _ => panic!("neither a request nor a response: {lines:?}"),
        };
        message.head = format!("{first_line}\r\n{lines}\r\n").into_bytes();
        message
    }

    /// The request line or status line.
    pub fn first_line(&self) -> String {
        lossy(self.head.split(|&byte| byte == b'\r').next().unwrap_or_default())
    }

    /// A request's target.
    pub fn target(&self) -> String {
        self.first_line().split(' ').nth(1).expect("a second word").to_owned()
    }

    /// A response's status code.
    #[track_caller]
    pub fn status(&self) -> u16 {
        self.target().parse().expect("a status line")
    }

    /// The values of every field of this name, joined by commas.
    pub fn field(&self, name: &str) -> Option<String> {
        let named = self.fields.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name));
        let values: Vec<&str> = named.map(|(_, value)| value.as_str()).collect();
        (!values.is_empty()).then(|| values.join(", "))
    }

    /// The body as text.
    pub fn text(&self) -> String {
        lossy(&self.body)
    }

    /// Asserts the value of a field.
    #[track_caller]
    pub fn has(&self, name: &str, value: &str) -> &Self {
        assert_eq!(self.field(name).as_deref(), Some(value), "{name} in {self:?}");
        self
    }

    /// Asserts that a field is present and that `part` occurs in it, in any case.
    #[track_caller]
    pub fn mentions(&self, name: &str, part: &str) -> &Self {
        let value = self.field(name).unwrap_or_default().to_lowercase();
        assert!(value.contains(&part.to_lowercase()), "no {part:?} in {name} of {self:?}");
        self
    }

    /// Asserts that there is no field of this name.
    #[track_caller]
    pub fn lacks(&self, name: &str) -> &Self {
        assert_eq!(self.field(name), None, "{name} in {self:?}");
        self
    }

    /// Asserts that exactly these bytes occur in the head.
    #[track_caller]
    pub fn spells(&self, bytes: impl AsRef<[u8]>) -> &Self {
        let bytes = bytes.as_ref();
        let found = self.head.windows(bytes.len()).any(|window| window == bytes);
        assert!(found, "no \"{}\" in {self:?}", bytes.escape_ascii());
        self
    }

    /// How the head says that the body ends. Panics if it says so in two ways.
    pub(crate) fn framing(&self) -> Framing {
        match (self.field("Transfer-Encoding").as_deref(), self.field("Content-Length")) {
            (Some("chunked"), None) => Framing::Chunked,
            (None, Some(length)) => Framing::Length(length.parse().expect("one Content-Length")),
            (None, None) if self.head.starts_with(b"HTTP/") => Framing::UntilClose,
            (None, None) => Framing::Length(0),
            _ => panic!("ambiguous framing in {self:?}"),
        }
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}{}\"", excerpt(&self.head), excerpt(&self.body))
    }
}

/// How a body ends (RFC 9112, section 6.3).
#[derive(PartialEq)]
pub(crate) enum Framing {
    Length(usize),
    Chunked,
    UntilClose,
}

/// Frames `data` as one chunk. Empty data gives the end of a body without trailers.
pub fn chunk(data: &str) -> String {
    format!("{:x}\r\n{data}\r\n", data.len())
}

/// The beginning of `bytes`, fit for a failure message.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    bytes[..bytes.len().min(600)].escape_ascii().to_string()
}

pub(crate) fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
