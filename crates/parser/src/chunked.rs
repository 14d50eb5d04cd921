//! The chunked transfer coding (RFC 9112 §7.1).

use crate::framing::MAX_LENGTH;
use crate::grammar::{TEXT, TOKEN};
use crate::head::clip;
use crate::section::{Dialect, Line, Section, is_space};
use crate::{Error, ErrorKind, Field, Known, Rules, Span};

/// The most digits in a chunk size, leading zeros included.
const MAX_DIGITS: u8 = 16;
/// The most bytes of extensions on one size line.
const MAX_LINE_EXTENSIONS: u16 = 4 << 10;
/// How far the bytes of extensions may run ahead of the bytes of data.
const MAX_EXTENSION_DEBT: u16 = 16 << 10;

/// One step through a chunked body. [`ChunkedDecoder`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chunk {
    /// Bytes of the body, never none: a chunk, or as much of it as has arrived.
    Data(Span),
    /// The input ran out.
    Partial,
    /// The body has ended.
    End {
        /// How many slots, from the first, hold trailer fields.
        trailer_count: usize,
    },
}

/// Decodes chunked bodies, one after another, without copying.
///
/// ```
/// use throughline_parser::{Chunk, ChunkedDecoder, Field, Rules};
///
/// let (rules, mut decoder) = (Rules::web(), ChunkedDecoder::new());
/// let mut input = &b"3\r\nabc\r\n2;note=x\r\nde\r\n0\r\nDigest: 7\r\n\r\n"[..];
/// let (mut body, mut trailers) = (Vec::<u8>::new(), [Field::EMPTY; 8]);
/// loop {
///     let (consumed, chunk) = decoder.decode(&rules, input, &mut trailers)?;
///     match chunk {
///         Chunk::Data(span) => body.extend(span.of(input)),
///         Chunk::Partial => unreachable!("a real caller reads more here"),
///         Chunk::End { .. } => break,
///     }
///     input = &input[consumed..];
/// }
/// assert_eq!(body, b"abcde");
/// assert_eq!(trailers[0].name.of(input), b"Digest");
/// # Ok::<(), throughline_parser::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ChunkedDecoder {
    step: Step,
    /// The size as far as it has been read, and then the data still to come.
    size: u64,
    digits: u8,
    line_extensions: u16,
    extension_debt: u16,
    trailer: Section,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Size,
    Extension(Extension),
    SizeLf,
    Data,
    DataCr,
    DataLf,
    Trailer,
}

impl ChunkedDecoder {
    /// A decoder at the start of a body.
    #[inline]
    pub const fn new() -> Self {
        Self {
            step: Step::Size,
            size: 0,
            digits: 0,
            line_extensions: 0,
            extension_debt: 0,
            trailer: Section::at(0),
        }
    }

    /// Takes one step, and returns it with the number of bytes consumed.
    ///
    /// Spans and error offsets are relative to `buf`. Drop the consumed bytes before the next call.
    /// Only a trailer section stays unconsumed, until it is whole; the slots are written only by the
    /// call that returns [`Chunk::End`]. `Host`, `Content-Length` and `Transfer-Encoding` mean
    /// nothing in a trailer (RFC 9110 §6.5.1) and are left out of the slots. After the end or an
    /// error the decoder is ready for a new body.
    ///
    /// # Errors
    ///
    /// If the framing is malformed, or the extensions or the trailer section are over a limit.
    ///
    /// # Panics
    ///
    /// It may if unconsumed bytes were dropped. No input makes it panic.
    pub fn decode(
        &mut self,
        rules: &Rules,
        buf: &[u8],
        trailer_slots: &mut [Field],
    ) -> Result<(usize, Chunk), Error> {
        let result = self.advance(rules, clip(buf, u32::MAX as usize), trailer_slots);
        if matches!(result, Err(_) | Ok((_, Chunk::End { .. }))) {
            *self = Self::new();
        }
        result
    }

    fn advance(
        &mut self,
        rules: &Rules,
        buf: &[u8],
        slots: &mut [Field],
    ) -> Result<(usize, Chunk), Error> {
        for (at, &byte) in buf.iter().enumerate() {
            self.step = match (self.step, byte) {
                (Step::Data, _) => return Ok(self.data(at, buf.len())),
                (Step::Trailer, _) => return self.trailer(rules, buf, at, slots),
                (Step::Size, _) => self.size(byte),
                (Step::Extension(place), _) => self.extension(place, byte),
                (Step::SizeLf, b'\n') => {
                    Ok(if self.size == 0 { Step::Trailer } else { Step::Data })
                }
                (Step::DataCr, b'\r') => Ok(Step::DataLf),
                (Step::DataLf, b'\n') => Ok(Step::Size),
                _ => Err(ErrorKind::ChunkLineEnd),
            }
            .map_err(|kind| kind.at(at))?;
        }
        Ok((buf.len(), Chunk::Partial))
    }

    #[inline]
    fn size(&mut self, byte: u8) -> Result<Step, ErrorKind> {
        match (char::from(byte).to_digit(16), byte) {
            (Some(digit), _) if self.digits < MAX_DIGITS && self.size <= MAX_LENGTH >> 4 => {
                self.size = self.size << 4 | u64::from(digit);
                self.digits += 1;
                Ok(Step::Size)
            }
            (_, b'\r') if self.digits > 0 => Ok(Step::SizeLf),
            (_, b'\n' | b';' | b' ' | b'\t') if self.digits > 0 => {
                self.extension(Extension::AfterValue, byte)
            }
            _ => Err(ErrorKind::ChunkSize),
        }
    }

    #[cold]
    fn extension(&mut self, place: Extension, byte: u8) -> Result<Step, ErrorKind> {
        match (place, byte) {
            (Extension::Name | Extension::Token | Extension::AfterValue, b'\r') => {
                return Ok(Step::SizeLf);
            }
            (_, b'\n') => return Err(ErrorKind::ChunkLineEnd),
            _ => {}
        }
        self.line_extensions += 1;
        self.extension_debt += 1;
        if self.line_extensions > MAX_LINE_EXTENSIONS || self.extension_debt > MAX_EXTENSION_DEBT {
            return Err(ErrorKind::ChunkExtensionsTooLarge);
        }
        place.after(byte).map(Step::Extension).ok_or(ErrorKind::ChunkExtension)
    }

    #[inline]
    fn data(&mut self, start: usize, available: usize) -> (usize, Chunk) {
        let len = self.size.min((available - start) as u64);
        self.size -= len;
        self.extension_debt = u64::from(self.extension_debt).saturating_sub(len) as u16;
        if self.size == 0 {
            (self.step, self.digits, self.line_extensions) = (Step::DataCr, 0, 0);
        }
        let end = start + len as usize;
        (end, Chunk::Data(Span::within(start, end)))
    }

    /// Checks the section at `start` as it arrives, and reads it again into the slots once whole.
    fn trailer(
        &mut self,
        rules: &Rules,
        buf: &[u8],
        start: usize,
        slots: &mut [Field],
    ) -> Result<(usize, Chunk), Error> {
        let section = clip(&buf[start..], rules.max_head());
        loop {
            match self.trailer.next_line(rules, Dialect::Trailer, section, slots.len()) {
                Ok(Line::Field(_)) => {}
                Ok(Line::Blank) => break,
                Err(halt) => {
                    return match halt.error(rules, section.len()) {
                        Some(error) => Err(error.kind().at(start + error.offset())),
                        None => Ok((start, Chunk::Partial)),
                    };
                }
            }
        }
        let mut trailer_count = 0;
        let mut again = Section::at(start);
        while let Ok(Line::Field(field)) =
            again.next_line(rules, Dialect::Trailer, buf, slots.len())
        {
            if !matches!(field.known, Known::Host | Known::ContentLength | Known::TransferEncoding)
            {
                slots[trailer_count] = field;
                trailer_count += 1;
            }
        }
        Ok((start + self.trailer.cursor, Chunk::End { trailer_count }))
    }
}

impl Default for ChunkedDecoder {
    fn default() -> Self {
        Self::new()
    }
}

/// A place in `*( BWS ";" BWS name [ BWS "=" BWS ( token / quoted-string ) ] )`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Extension {
    AfterValue,
    BeforeSemicolon,
    BeforeName,
    Name,
    AfterName,
    BeforeValue,
    Token,
    Quoted,
    Escaped,
}

impl Extension {
    fn after(self, byte: u8) -> Option<Self> {
        use Extension::*;
        let (space, token) = (is_space(byte), TOKEN.contains(byte));
        Some(match (self, byte) {
            (Quoted, b'"') => AfterValue,
            (Quoted, b'\\') => Escaped,
            (Quoted | Escaped, _) if TEXT.contains(byte) => Quoted,
            (AfterValue | BeforeSemicolon | Name | AfterName | Token, b';') => BeforeName,
            (Name | AfterName, b'=') => BeforeValue,
            (BeforeValue, b'"') => Quoted,
            (AfterValue | BeforeSemicolon | Token, _) if space => BeforeSemicolon,
            (Name | AfterName, _) if space => AfterName,
            (BeforeName | BeforeValue, _) if space => self,
            (BeforeName | Name, _) if token => Name,
            (BeforeValue | Token, _) if token => Token,
            _ => return None,
        })
    }
}
