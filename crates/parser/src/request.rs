//! Request heads.

use crate::framing::Statements;
use crate::grammar::path_fault;
use crate::head::{Halt, clip, line_end, peek, tail};
use crate::section::{Dialect, Line, Section};
use crate::{
    Error, ErrorKind, Field, Framing, Known, Method, Rules, Span, Status, Version, is_valid_host,
    target,
};

/// A request head that passed every check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The bytes in the head, blank lines before it included. The body starts here.
    pub len: usize,
    /// The method.
    pub method: Method,
    /// The method's name.
    pub method_span: Span,
    /// The request target as it was sent.
    pub target: Span,
    /// The version.
    pub version: Version,
    /// How many slots, from the first, hold this head's fields.
    pub field_count: usize,
    /// The target's authority if it has one, or else the value of `Host`. It passed
    /// [`is_valid_host`], and only HTTP/1.0 may lack it.
    pub host: Option<Span>,
    /// The path and query: the target less any scheme and authority. It is `*` in `OPTIONS *` and
    /// empty for `CONNECT`; after an authority it may be empty or begin with `?`.
    pub path: Span,
    /// Where the body ends; never [`Framing::UntilClose`].
    pub framing: Framing,
    /// Whether the client lets the connection carry another request.
    pub keep_alive: bool,
    /// Whether this is HTTP/1.1 with an `Upgrade` field that `Connection` names.
    pub upgrade: bool,
    /// Whether this is HTTP/1.1 with `Expect: 100-continue`.
    pub expect_continue: bool,
    /// Whether `Connection` holds anything but `close`, `keep-alive` and `upgrade`.
    pub connection_names_fields: bool,
}

/// Parses request heads, one after another, resuming where the input ran out.
#[derive(Clone, Debug)]
pub struct RequestParser {
    step: Step,
    method: Method,
    version: Version,
    method_span: Span,
    target: Span,
    path: Span,
    authority: Option<Span>,
    host: Option<Span>,
    section: Section,
    statements: Statements,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    BlankLines,
    Method,
    Target,
    Version,
    Fields,
}

impl RequestParser {
    /// A parser at the start of a head.
    #[inline]
    pub const fn new() -> Self {
        Self {
            step: Step::BlankLines,
            method: Method::Other,
            version: Version::Http11,
            method_span: Span::EMPTY,
            target: Span::EMPTY,
            path: Span::EMPTY,
            authority: None,
            host: None,
            section: Section::at(0),
            statements: Statements::NONE,
        }
    }

    /// Parses the head at the start of `buf`, putting its fields in `fields`.
    ///
    /// After [`Status::Partial`], call again with the same rules, the same bytes followed by more,
    /// and slots that still hold what was put there; buffer and slots may have moved. After any
    /// other result the parser is ready for a new head.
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
        buf: &[u8],
        fields: &mut [Field],
    ) -> Result<Status<Request>, Error> {
        let result = match self.advance(rules, clip(buf, rules.max_head()), fields) {
            Ok(request) => Ok(Status::Complete(request)),
            Err(halt) => match halt.error(rules, buf.len()) {
                Some(error) => Err(error),
                None => return Ok(Status::Partial),
            },
        };
        *self = Self::new();
        result
    }

    fn advance(
        &mut self,
        rules: &Rules,
        buf: &[u8],
        fields: &mut [Field],
    ) -> Result<Request, Halt> {
        while self.step != Step::Fields {
            self.step = self.request_line(rules, buf)?;
        }
        while let Line::Field(field) =
            self.section
                .next_line(rules, Dialect::Request, buf, fields.len())?
        {
            fields[self.section.count - 1] = field;
            self.note(field, buf)?;
        }
        Ok(self.finish()?)
    }

    /// Reads one part of the request line, and returns the step after it.
    fn request_line(&mut self, rules: &Rules, buf: &[u8]) -> Result<Step, Halt> {
        let cursor = &mut self.section.cursor;
        match self.step {
            Step::BlankLines => {
                while matches!(peek(buf, *cursor)?, b'\r' | b'\n') {
                    *cursor = line_end(buf, *cursor, ErrorKind::Method)?;
                }
                self.method_span = Span::within(*cursor, *cursor);
                Ok(Step::Method)
            }
            Step::Method => {
                let start = self.method_span.start();
                *cursor += rules.method().prefix_len(tail(buf, *cursor));
                if peek(buf, *cursor)? != b' ' || *cursor == start {
                    return Err(ErrorKind::Method.at(*cursor).into());
                }
                self.method_span = Span::within(start, *cursor);
                self.method = Method::of(self.method_span.of(buf));
                *cursor += 1;
                Ok(Step::Target)
            }
            Step::Target => self.target(rules, buf).map(|()| Step::Version),
            Step::Version | Step::Fields => {
                self.version = Version::read(buf, *cursor)?;
                // Checked after the version, so that HTTP/2's `PRI *` is told the real reason.
                if self.target.of(buf) == b"*" && self.method != Method::Options {
                    return Err(ErrorKind::Target.at(self.target.start()).into());
                }
                *cursor = line_end(buf, *cursor + Version::LEN, ErrorKind::Version)?;
                Ok(Step::Fields)
            }
        }
    }

    fn target(&mut self, rules: &Rules, buf: &[u8]) -> Result<(), Halt> {
        let cursor = &mut self.section.cursor;
        let start = self.method_span.end() + 1;
        if !target::can_begin(self.method, peek(buf, start)?) {
            return Err(ErrorKind::Target.at(start).into());
        }
        let limit = start + rules.max_target();
        *cursor += rules
            .target()
            .prefix_len(tail(clip(buf, limit.saturating_add(1)), *cursor));
        if *cursor > limit {
            return Err(ErrorKind::TargetTooLong.at(limit).into());
        }
        match peek(buf, *cursor)? {
            b' ' => {}
            b'\r' | b'\n' => return Err(ErrorKind::Version.at(*cursor).into()),
            _ => return Err(ErrorKind::Target.at(*cursor).into()),
        }
        self.target = Span::within(start, *cursor);
        *cursor += 1;
        (self.authority, self.path) = target::split(self.method, self.target, buf)?;
        if rules.is_exact()
            && let Some(offset) = path_fault(self.path.of(buf))
        {
            return Err(ErrorKind::Target.at(self.path.start() + offset).into());
        }
        Ok(())
    }

    fn note(&mut self, field: Field, buf: &[u8]) -> Result<(), Error> {
        if field.known != Known::Host {
            self.statements.note(field, self.version, buf)
        } else if self.host.replace(field.value).is_some() {
            Err(ErrorKind::RepeatedHost.at(field.name.start()))
        } else if !is_valid_host(field.value.of(buf)) {
            Err(ErrorKind::InvalidHost.at(field.value.start()))
        } else {
            Ok(())
        }
    }

    fn finish(&self) -> Result<Request, Error> {
        let (len, version) = (self.section.cursor, self.version);
        if self.host.is_none() && version == Version::Http11 {
            return Err(ErrorKind::MissingHost.at(len - 1));
        }
        Ok(Request {
            len,
            method: self.method,
            method_span: self.method_span,
            target: self.target,
            version,
            field_count: self.section.count,
            host: self.authority.or(self.host),
            path: self.path,
            framing: self.statements.framing(len)?,
            keep_alive: self.statements.keep_alive(version),
            upgrade: self.statements.upgrade(version),
            expect_continue: self.statements.expect_continue(version),
            connection_names_fields: self.statements.connection_names_fields(),
        })
    }
}

impl Default for RequestParser {
    fn default() -> Self {
        Self::new()
    }
}
