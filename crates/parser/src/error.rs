//! Why a message was refused, where, and what to answer.

use core::fmt;

/// A refusal. The connection cannot be used further: its framing is no longer known.
///
/// ```
/// use throughline_parser::{ErrorKind, RequestParser, Rules};
///
/// let error = RequestParser::new().parse(&Rules::web(), b"GET / HTTP/3.0\r\n", &mut []).unwrap_err();
/// assert_eq!((error.kind(), error.offset(), error.status()), (ErrorKind::UnsupportedVersion, 6, 505));
/// assert_eq!(error.to_string(), "only HTTP/1.0 and HTTP/1.1 are understood at byte 6");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Error {
    offset: u32,
    status: u16,
    kind: ErrorKind,
}

impl Error {
    /// The rule that was broken.
    pub const fn kind(self) -> ErrorKind {
        self.kind
    }

    /// Where in the buffer: the offending byte, or the start of the part that is wrong as a whole.
    pub const fn offset(self) -> usize {
        self.offset as usize
    }

    /// The status to answer with: 400, 414, 431, 501 or 505, and 502 for a response head.
    ///
    /// The chunked decoder answers as for a request; a proxy reading a response uses 502 instead.
    pub const fn status(self) -> u16 {
        self.status
    }

    pub(crate) const fn in_response(self) -> Self {
        Self { status: 502, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at byte {}", self.kind, self.offset)
    }
}

impl core::error::Error for Error {}

macro_rules! error_kinds {
    ($($variant:ident $status:literal $message:literal,)*) => {
        /// The rule that a message broke. Each variant is shown with its status and message.
        ///
        /// ```
        /// assert_eq!(throughline_parser::ErrorKind::MissingHost.message(), "missing Host field");
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $(#[doc = concat!($status, ": ", $message, ".")] $variant,)*
        }

        impl ErrorKind {
            /// The cause in one line, fit for a response body: it quotes nothing from the input.
            pub const fn message(self) -> &'static str {
                match self {
                    $(Self::$variant => $message,)*
                }
            }

            #[cold]
            pub(crate) const fn at(self, offset: usize) -> Error {
                let status = match self {
                    $(Self::$variant => $status,)*
                };
                Error { offset: offset as u32, status, kind: self }
            }
        }
    };
}

error_kinds! {
    Method 400 "invalid request method",
    Target 400 "invalid request target",
    TargetTooLong 414 "request target is too long",
    Version 400 "malformed HTTP version",
    UnsupportedVersion 505 "only HTTP/1.0 and HTTP/1.1 are understood",
    StatusLine 502 "invalid status code or reason phrase",
    BareCr 400 "carriage return without a line feed",
    FieldName 400 "invalid field name",
    SpaceBeforeColon 400 "white space between a field name and its colon",
    FoldedLine 400 "field line begins with white space",
    FieldValue 400 "invalid field value",
    TooManyFields 431 "too many fields",
    HeadTooLarge 431 "header or trailer section is too large",
    MissingHost 400 "missing Host field",
    RepeatedHost 400 "more than one Host field",
    InvalidHost 400 "invalid host",
    InvalidContentLength 400 "Content-Length is not a valid number",
    DifferingContentLength 400 "Content-Length values differ",
    LengthWithTransferEncoding 400 "both Content-Length and Transfer-Encoding are present",
    TransferEncodingInHttp10 400 "Transfer-Encoding in an HTTP/1.0 message",
    InvalidTransferEncoding 400 "Transfer-Encoding does not end in a single chunked",
    UnsupportedTransferCoding 501 "transfer coding other than chunked",
    InvalidConnection 400 "Connection names Host, Content-Length or Transfer-Encoding",
    ChunkSize 400 "invalid chunk size",
    ChunkExtension 400 "invalid chunk extension",
    ChunkExtensionsTooLarge 400 "chunk extensions are too large",
    ChunkLineEnd 400 "chunk framing lacks a CRLF",
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.message())
    }
}
