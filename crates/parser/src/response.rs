//! Response heads.

use crate::framing::Statements;
use crate::grammar::TEXT;
use crate::head::{Halt, clip, line_end, peek, tail};
use crate::section::{Dialect, Line, Section};
use crate::{Error, ErrorKind, Field, Framing, Method, Rules, Span, Status, Version};

/// A response head that passed every check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response {
    /// The bytes in the head. The body starts here.
    pub len: usize,
    /// The version.
    pub version: Version,
    /// The status code, from 100 to 999.
    pub status: u16,
    /// The reason phrase, which may be empty.
    pub reason: Span,
    /// How many slots, from the first, hold this head's fields.
    pub field_count: usize,
    /// Where the body ends. There is none after `HEAD`, in 1xx, 204 and 304, or in a 2xx to `CONNECT`.
    pub framing: Framing,
    /// What the fields state, whatever the status and method; never [`Framing::UntilClose`].
    pub declared: Framing,
    /// Whether the connection can carry another response; false if its close ends this body.
    pub keep_alive: bool,
    /// Whether this is HTTP/1.1 with an `Upgrade` field that `Connection` names.
    pub upgrade: bool,
    /// Whether `Connection` holds anything but `close`, `keep-alive` and `upgrade`.
    pub connection_names_fields: bool,
}

/// Parses response heads, one after another, resuming where the input ran out.
#[derive(Clone, Debug)]
pub struct ResponseParser {
    line: Option<StatusLine>,
    section: Section,
    statements: Statements,
}

impl ResponseParser {
    /// A parser at the start of a head.
    #[inline]
    pub const fn new() -> Self {
        Self {
            line: None,
            section: Section::at(0),
            statements: Statements::NONE,
        }
    }

    /// Parses the head at the start of `buf`, which answers a request with `request_method`.
    ///
    /// It resumes as [`RequestParser::parse`](crate::RequestParser::parse) does.
    ///
    /// # Errors
    ///
    /// If the head is malformed, ambiguous, over a limit or has more fields than there are slots.
    ///
    /// # Panics
    ///
    /// It may if `buf` has lost bytes since a partial result. No input makes it panic.
    pub fn parse(
        &mut self,
        rules: &Rules,
        request_method: Method,
        buf: &[u8],
        fields: &mut [Field],
    ) -> Result<Status<Response>, Error> {
        let result = match self.advance(rules, request_method, clip(buf, rules.max_head()), fields)
        {
            Ok(response) => Ok(Status::Complete(response)),
            Err(halt) => match halt.error(rules, buf.len()) {
                Some(error) => Err(error.in_response()),
                None => return Ok(Status::Partial),
            },
        };
        *self = Self::new();
        result
    }

    fn advance(
        &mut self,
        rules: &Rules,
        method: Method,
        buf: &[u8],
        fields: &mut [Field],
    ) -> Result<Response, Halt> {
        let line = match self.line {
            Some(line) => line,
            None => *self
                .line
                .insert(StatusLine::read(buf, &mut self.section.cursor)?),
        };
        while let Line::Field(field) =
            self.section
                .next_line(rules, Dialect::Response, buf, fields.len())?
        {
            fields[self.section.count - 1] = field;
            self.statements.note(field, line.version, buf)?;
        }
        let StatusLine {
            version,
            status,
            reason,
        } = line;
        let declared = self.statements.framing(self.section.cursor)?;
        // RFC 9112 §6.3.
        let framing = match (method, status, declared) {
            (Method::Head, ..) | (_, 100..200 | 204 | 304, _) | (Method::Connect, 200..300, _) => {
                Framing::None
            }
            (.., Framing::None) => Framing::UntilClose,
            _ => declared,
        };
        Ok(Response {
            len: self.section.cursor,
            version,
            status,
            reason,
            field_count: self.section.count,
            framing,
            declared,
            keep_alive: self.statements.keep_alive(version) && framing != Framing::UntilClose,
            upgrade: self.statements.upgrade(version),
            connection_names_fields: self.statements.connection_names_fields(),
        })
    }
}

impl Default for ResponseParser {
    fn default() -> Self {
        Self::new()
    }
}

/// Whether these bytes, however few, are the start of a valid status line.
///
/// Bytes that follow a response and fail this test show that the response was misframed.
///
/// ```
/// use throughline_parser::could_begin_response;
///
/// assert!(could_begin_response(b"HTTP/1.1 2"));
/// assert!(!could_begin_response(b"<html>"));
/// ```
pub fn could_begin_response(bytes: &[u8]) -> bool {
    !matches!(
        StatusLine::read(clip(bytes, u32::MAX as usize), &mut 0),
        Err(Halt::Refused(_))
    )
}

#[derive(Clone, Copy, Debug)]
struct StatusLine {
    version: Version,
    status: u16,
    reason: Span,
}

impl StatusLine {
    /// Reads the line and leaves `cursor` after it. Only the reason is long enough to resume in.
    fn read(buf: &[u8], cursor: &mut usize) -> Result<Self, Halt> {
        let version = Version::read(buf, 0).map_err(|halt| match (halt, buf) {
            (Halt::Partial, [_, _, _, _, _, b'0' | b'2'..=b'9', ..]) => {
                ErrorKind::UnsupportedVersion.at(0).into()
            }
            (Halt::Refused(_), [b'H', b'T', b'T', b'P', b'/', b'0' | b'2'..=b'9', ..]) => {
                ErrorKind::UnsupportedVersion.at(0).into()
            }
            _ => halt,
        })?;
        if peek(buf, 8)? != b' ' {
            return Err(ErrorKind::Version.at(8).into());
        }
        let mut status = 0;
        for at in 9..12 {
            let digit = peek(buf, at)?.wrapping_sub(b'0');
            status = status * 10 + u16::from(digit);
            if digit > 9 || status == 0 {
                return Err(ErrorKind::StatusLine.at(at).into());
            }
        }
        let mut reason = Span::within(12, 12);
        if peek(buf, 12)? == b' ' {
            *cursor = (*cursor).max(13);
            *cursor += TEXT.prefix_len(tail(buf, *cursor));
            reason = Span::within(13, *cursor);
        }
        *cursor = line_end(buf, reason.end(), ErrorKind::StatusLine)?;
        Ok(Self {
            version,
            status,
            reason,
        })
    }
}
