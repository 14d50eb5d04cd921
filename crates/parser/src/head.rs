//! What request and response heads share: progress, the version and line ends.

use crate::{Error, ErrorKind, Rules};

/// Whether the buffer held a whole head.
///
/// ```
/// use throughline_parser::{RequestParser, Rules, Status};
///
/// let status = RequestParser::new().parse(&Rules::web(), b"GET /sh", &mut []);
/// assert_eq!(status, Ok(Status::Partial));
/// assert_eq!(status.unwrap().complete(), None);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub enum Status<T> {
    /// It did.
    Complete(T),
    /// Nothing is wrong so far: read more and call again.
    Partial,
}

impl<T> Status<T> {
    /// The head, if it is complete.
    #[inline]
    pub fn complete(self) -> Option<T> {
        match self {
            Self::Complete(head) => Some(head),
            Self::Partial => None,
        }
    }
}

/// The protocol version of a message.
///
/// ```
/// assert_eq!(throughline_parser::Version::Http11.as_str(), "HTTP/1.1");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Version {
    /// `HTTP/1.0`
    Http10,
    /// `HTTP/1.1`
    Http11,
}

impl Version {
    pub(crate) const LEN: usize = 8;

    /// The version as it is written in a message.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Http10 => "HTTP/1.0",
            Self::Http11 => "HTTP/1.1",
        }
    }

    #[inline(always)]
    pub(crate) fn read(buf: &[u8], at: usize) -> Result<Self, Halt> {
        [Self::Http11, Self::Http10]
            .into_iter()
            .find(|version| tail(buf, at).starts_with(version.as_str().as_bytes()))
            .ok_or_else(|| Self::why_not(buf, at))
    }

    #[cold]
    fn why_not(buf: &[u8], at: usize) -> Halt {
        for (offset, &expected) in (at..).zip(b"HTTP/0.0") {
            match buf.get(offset) {
                None => return Halt::Partial,
                Some(b'0'..=b'9') if expected == b'0' => {}
                Some(&byte) if byte == expected => {}
                Some(_) => return ErrorKind::Version.at(offset).into(),
            }
        }
        ErrorKind::UnsupportedVersion.at(at).into()
    }
}

/// Why a scan stopped short, so that `?` serves for both reasons.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Halt {
    Partial,
    Refused(Error),
}

impl From<Error> for Halt {
    #[inline]
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl Halt {
    /// What to tell the caller of a head parser that has seen this many bytes.
    pub(crate) fn status<T>(self, rules: &Rules, seen: usize) -> Result<Status<T>, Error> {
        self.error(rules, seen).map_or(Ok(Status::Partial), Err)
    }

    /// The error, unless more bytes could still complete the head within its limit.
    pub(crate) fn error(self, rules: &Rules, seen: usize) -> Option<Error> {
        match self {
            Self::Refused(error) => Some(error),
            Self::Partial => {
                (seen >= rules.max_head()).then(|| ErrorKind::HeadTooLarge.at(rules.max_head()))
            }
        }
    }
}

/// The first `limit` bytes, or all if there are fewer.
#[inline(always)]
pub(crate) fn clip(buf: &[u8], limit: usize) -> &[u8] {
    &buf[..buf.len().min(limit)]
}

#[inline(always)]
pub(crate) fn tail(buf: &[u8], at: usize) -> &[u8] {
    buf.get(at..).unwrap_or_default()
}

#[inline(always)]
pub(crate) fn peek(buf: &[u8], at: usize) -> Result<u8, Halt> {
    buf.get(at).copied().ok_or(Halt::Partial)
}

/// The offset past the CRLF or bare LF at `at`; any other byte there is the error `otherwise`.
#[inline(always)]
pub(crate) fn line_end(buf: &[u8], at: usize, otherwise: ErrorKind) -> Result<usize, Halt> {
    match tail(buf, at) {
        [b'\r', b'\n', ..] => Ok(at + 2),
        [b'\n', ..] => Ok(at + 1),
        [] | [b'\r'] => Err(Halt::Partial),
        [b'\r', ..] => Err(ErrorKind::BareCr.at(at).into()),
        _ => Err(otherwise.at(at).into()),
    }
}
