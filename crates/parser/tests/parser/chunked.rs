//! Chunked bodies, their extensions and their trailers.

use throughline_parser::ErrorKind::*;
use throughline_parser::{Chunk, ChunkedDecoder, Rules, Span};

use crate::harness::{self, Body, SLOTS};

fn decode(input: &str) -> Body {
    harness::chunked(&Rules::web(), input.as_bytes(), 1)
}

#[test]
fn extensions_are_dropped_and_trailers_kept() {
    let input =
        "00A;a;b=c ;\td = \"e;\\\"\"\r\n0123456789\r\n1\r\n\n\r\n0;last\r\nDigest: 7 \r\n\r\n";
    let trailers = vec![(b"Digest".into(), b"7".into())];
    let expected =
        Body { data: b"0123456789\n".into(), trailers, end: Some(input.len()), error: None };
    assert_eq!(decode(&format!("{input}GET /")), expected);
}

#[test]
fn a_trailer_cannot_restate_the_host_or_the_framing() {
    let body =
        decode("0\r\nHost: b\r\nContent-Length: 1\r\nA: b\r\nTransfer-Encoding: chunked\r\n\r\n");
    assert_eq!(body.trailers, [(b"A".into(), b"b".into())]);
}

#[test]
fn bad_framing_is_refused_at_its_last_byte() {
    for (input, kind) in [
        ("\r", ChunkSize),
        (" ", ChunkSize),
        ("-", ChunkSize),
        ("0x", ChunkSize),
        ("8000000000000000", ChunkSize),
        ("00000000000000001", ChunkSize),
        ("1\n", ChunkLineEnd),
        ("1\rx", ChunkLineEnd),
        ("1;a\n", ChunkLineEnd),
        ("1;a=\"\n", ChunkLineEnd),
        ("1\r\nab", ChunkLineEnd),
        ("1\r\na\n", ChunkLineEnd),
        ("1\r\na\r\r", ChunkLineEnd),
        ("0\r\n\n", ChunkLineEnd),
        ("0\r\nA: b\n", ChunkLineEnd),
        ("1 \r", ChunkExtension),
        ("1 2", ChunkExtension),
        ("1;\r", ChunkExtension),
        ("1;a=\r", ChunkExtension),
        ("1;a=\"\r", ChunkExtension),
        ("1;a=\"b\"c", ChunkExtension),
        ("0\r\nA ", SpaceBeforeColon),
        ("0\r\nA: b\r\n ", FoldedLine),
    ] {
        assert_eq!(decode(input).error, Some((kind, input.len() - 1)), "{input:?}");
    }
    assert_eq!(decode("7fffffffffffffff\r\nabc"), Body { data: b"abc".into(), ..Body::default() });
}

#[test]
fn extensions_are_bounded_on_a_line_and_against_the_data() {
    let kind = |input: String| decode(&input).error.map(|error| error.0);
    let chunk = |extension: usize, data: usize| {
        format!("{data:x};{}\r\n{}\r\n", "e".repeat(extension - 1), "d".repeat(data))
    };
    assert_eq!(kind(chunk(4096, 1)), None);
    assert_eq!(kind(chunk(4097, 1)), Some(ChunkExtensionsTooLarge));
    assert_eq!(kind(chunk(100, 100).repeat(200)), None);
    assert_eq!(kind(chunk(100, 1).repeat(200)), Some(ChunkExtensionsTooLarge));
}

#[test]
fn a_trailer_section_has_the_limits_of_a_head() {
    let many = decode(&format!("0\r\n{}\r\n", "A: b\r\n".repeat(SLOTS + 1)));
    assert_eq!(many.error, Some((TooManyFields, 3 + 6 * SLOTS)));
    let rules = Rules::web().with_max_head(8);
    assert_eq!(harness::chunked(&rules, b"0\r\nA: b\r\n\r\n", 1).end, Some(11));
    assert_eq!(harness::chunked(&rules, b"0\r\nA: bc\r\n\r\n", 1).error, Some((HeadTooLarge, 11)));
}

#[test]
fn only_an_unfinished_trailer_is_left_unconsumed_and_the_next_body_starts_afresh() {
    let (rules, mut decoder) = (Rules::web(), ChunkedDecoder::new());
    let mut step = |input: &[u8]| decoder.decode(&rules, input, &mut []).unwrap();
    assert_eq!(step(b"0;ext"), (5, Chunk::Partial));
    assert_eq!(step(b"\r\n\r"), (2, Chunk::Partial));
    assert_eq!(step(b"\r\n"), (2, Chunk::End { trailer_count: 0 }));
    assert_eq!(step(b"2\r\nab\r\n"), (5, Chunk::Data(Span::new(3, 5))));
}
