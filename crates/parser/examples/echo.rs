//! A small server that answers each request with its body.
//!
//! Run `cargo run -p throughline-parser --example echo [ADDRESS]`, then `curl -d hi 127.0.0.1:8080`.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Duration;

use throughline_parser::{
    Chunk, ChunkedDecoder, Error, Field, Framing, Method, RequestParser, Rules, Status,
};

static RULES: Rules = Rules::web();
const MAX_BODY: usize = 1 << 20;

fn main() -> io::Result<()> {
    let listener =
        TcpListener::bind(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:8080"))?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept()?;
        std::thread::spawn(|| Client { stream, buf: Vec::new() }.serve());
    }
}

enum Failure {
    Refused(u16, &'static str),
    Io(io::Error),
}

const TOO_LARGE: Failure = Failure::Refused(413, "body is too large");

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error.status(), error.kind().message())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

struct Client {
    stream: TcpStream,
    /// What has been read and not yet consumed.
    buf: Vec<u8>,
}

impl Client {
    fn serve(mut self) -> io::Result<()> {
        self.stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        loop {
            match self.exchange() {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(Failure::Io(error)) => return Err(error),
                Err(Failure::Refused(status, cause)) => {
                    self.stream
                        .write_all(&[head(status, cause.len(), false), cause.into()].concat())?;
                    // Closing with bytes unread would reset the connection and lose the answer.
                    self.stream.shutdown(Shutdown::Write)?;
                    return io::copy(&mut self.stream.take(MAX_BODY as u64), &mut io::sink())
                        .map(drop);
                }
            }
        }
    }

    /// Answers one request, and says whether another may follow.
    fn exchange(&mut self) -> Result<bool, Failure> {
        let (mut parser, mut fields) = (RequestParser::new(), [Field::EMPTY; 100]);
        let request = loop {
            match parser.parse(&RULES, &self.buf, &mut fields)? {
                Status::Complete(request) => break request,
                Status::Partial => self.read_more()?,
            }
        };
        if request.method == Method::Connect {
            return Err(Failure::Refused(405, "this is not a proxy"));
        }
        self.buf.drain(..request.len);
        if request.expect_continue {
            self.stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        let body = match request.framing {
            Framing::Length(length) if length > MAX_BODY as u64 => return Err(TOO_LARGE),
            Framing::Length(length) => self.sized_body(length as usize)?,
            Framing::Chunked => self.chunked_body(&mut fields)?,
            Framing::None | Framing::UntilClose => Vec::new(),
        };
        let mut response = head(200, body.len(), request.keep_alive);
        if request.method != Method::Head {
            response.extend(body);
        }
        self.stream.write_all(&response)?;
        Ok(request.keep_alive)
    }

    fn sized_body(&mut self, length: usize) -> io::Result<Vec<u8>> {
        while self.buf.len() < length {
            self.read_more()?;
        }
        Ok(self.buf.drain(..length).collect())
    }

    fn chunked_body(&mut self, trailers: &mut [Field]) -> Result<Vec<u8>, Failure> {
        let (mut decoder, mut body) = (ChunkedDecoder::new(), Vec::new());
        while body.len() <= MAX_BODY {
            let (consumed, chunk) = decoder.decode(&RULES, &self.buf, trailers)?;
            if let Chunk::Data(span) = chunk {
                body.extend(span.of(&self.buf));
            }
            self.buf.drain(..consumed);
            match chunk {
                Chunk::Data(_) => {}
                Chunk::Partial => self.read_more()?,
                Chunk::End { .. } => return Ok(body),
            }
        }
        Err(TOO_LARGE)
    }

    fn read_more(&mut self) -> io::Result<()> {
        let mut piece = [0; 4096];
        let len = self.stream.read(&mut piece)?;
        self.buf.extend(&piece[..len]);
        if len == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }
}

fn head(status: u16, length: usize, keep_alive: bool) -> Vec<u8> {
    let connection = if keep_alive { "keep-alive" } else { "close" };
    format!("HTTP/1.1 {status} \r\nContent-Length: {length}\r\nConnection: {connection}\r\n\r\n")
        .into()
}
