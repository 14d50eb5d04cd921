//! An HTTP/1 parser that checks every byte and decides framing.
#![no_std]
#![forbid(unsafe_code)]

mod chunked;
mod error;
mod field;
mod framing;
mod grammar;
mod head;
mod known;
mod method;
mod request;
mod response;
mod rules;
mod section;
mod span;
mod target;

pub use chunked::{Chunk, ChunkedDecoder};
pub use error::{Error, ErrorKind};
pub use field::{Field, tokens};
pub use framing::Framing;
pub use head::{Status, Version};
pub use known::Known;
pub use method::Method;
pub use request::{Request, RequestParser};
pub use response::{Response, ResponseParser, could_begin_response};
pub use rules::{Rules, RulesError};
pub use span::Span;
pub use target::is_valid_host;
pub use throughline_simd::{Alphabet, CpuPath, eq_ignore_case, eq_lowercase};
