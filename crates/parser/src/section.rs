//! Reads the field lines of a head or trailer one at a time, resuming at any byte.

use crate::grammar::check_grammar;
use crate::head::{Halt, line_end, peek, tail};
use crate::{ErrorKind, Field, Known, Rules, Span};

/// What is tolerated differs between the three kinds of field section.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Request,
    /// RFC 9112 §5.1: white space before a colon is dropped, not refused.
    Response,
    /// Part of the chunk framing, so a bare LF is refused.
    Trailer,
}

/// The next line of a section.
pub(crate) enum Line {
    Field(Field),
    /// The blank line, after which [`Section::cursor`] is the section's end.
    Blank,
}

/// The place reached in a field section.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Section {
    /// The first byte that has not been checked.
    pub(crate) cursor: usize,
    /// How many fields have been returned.
    pub(crate) count: usize,
    step: Step,
    /// The line in progress, as far as it is known.
    field: Field,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    LineStart,
    Name,
    Colon,
    LeadingSpace,
    Value,
    TrailingSpace,
}

impl Section {
    pub(crate) const fn at(cursor: usize) -> Self {
        Self { cursor, count: 0, step: Step::LineStart, field: Field::EMPTY }
    }

    /// Reads up to the end of the current line. A field past `max_fields` is refused.
    pub(crate) fn next_line(
        &mut self,
        rules: &Rules,
        dialect: Dialect,
        buf: &[u8],
        max_fields: usize,
    ) -> Result<Line, Halt> {
        loop {
            let here = Span::within(self.cursor, self.cursor);
            self.step = match self.step {
                Step::LineStart => match peek(buf, self.cursor)? {
                    b'\r' | b'\n' => {
                        self.end_line(dialect, buf)?;
                        return Ok(Line::Blank);
                    }
                    b' ' | b'\t' => return Err(self.refuse(ErrorKind::FoldedLine)),
                    byte if !rules.field_name().contains(byte) => {
                        return Err(self.refuse(ErrorKind::FieldName));
                    }
                    _ if self.count >= max_fields => {
                        return Err(self.refuse(ErrorKind::TooManyFields));
                    }
                    _ => {
                        self.field.name = here;
                        Step::Name
                    }
                },
                Step::Name => {
                    self.cursor += rules.field_name().prefix_len(tail(buf, self.cursor));
                    if is_space(peek(buf, self.cursor)?) && dialect != Dialect::Response {
                        return Err(self.refuse(ErrorKind::SpaceBeforeColon));
                    }
                    self.field.name = Span::within(self.field.name.start(), self.cursor);
                    self.field.known = Known::of(self.field.name.of(buf));
                    Step::Colon
                }
                Step::Colon => {
                    if self.skip_space(buf)? != b':' {
                        return Err(self.refuse(ErrorKind::FieldName));
                    }
                    self.cursor += 1;
                    Step::LeadingSpace
                }
                Step::LeadingSpace => {
                    self.skip_space(buf)?;
                    self.field.value = Span::within(self.cursor, self.cursor);
                    Step::Value
                }
                Step::Value => {
                    self.cursor +=
                        rules.field(self.field.name.of(buf)).prefix_len(tail(buf, self.cursor));
                    peek(buf, self.cursor)?;
                    self.field.value = Span::within(self.field.value.start(), self.cursor);
                    Step::TrailingSpace
                }
                Step::TrailingSpace => {
                    return self.finish_field(rules, dialect, buf).map(Line::Field);
                }
            };
        }
    }

    fn finish_field(&mut self, rules: &Rules, dialect: Dialect, buf: &[u8]) -> Result<Field, Halt> {
        let Field { name, value, known } = self.field;
        if !matches!(self.skip_space(buf)?, b'\r' | b'\n') {
            return Err(ErrorKind::FieldValue.at(value.end()).into());
        }
        self.end_line(dialect, buf)?;
        let spaces = value.of(buf).iter().rev().take_while(|&&byte| is_space(byte)).count();
        let value = Span::within(value.start(), value.end() - spaces);
        let field = Field { name, value, known };
        check_grammar(rules, &field, buf)?;
        self.count += 1;
        self.step = Step::LineStart;
        Ok(field)
    }

    fn end_line(&mut self, dialect: Dialect, buf: &[u8]) -> Result<(), Halt> {
        if dialect == Dialect::Trailer && peek(buf, self.cursor)? == b'\n' {
            return Err(self.refuse(ErrorKind::ChunkLineEnd));
        }
        self.cursor = line_end(buf, self.cursor, ErrorKind::FieldValue)?;
        Ok(())
    }

    /// Moves to the next byte that is not white space, and returns it.
    fn skip_space(&mut self, buf: &[u8]) -> Result<u8, Halt> {
        while is_space(peek(buf, self.cursor)?) {
            self.cursor += 1;
        }
        peek(buf, self.cursor)
    }

    fn refuse(&self, kind: ErrorKind) -> Halt {
        kind.at(self.cursor).into()
    }
}

#[inline(always)]
pub(crate) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}
