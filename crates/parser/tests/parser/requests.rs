//! What requests mean, and which are refused.

use throughline_parser::ErrorKind::{self, *};
use throughline_parser::{Framing, Known, Request, Rules, Span, is_valid_host};

use crate::harness::{self, SLOTS};

fn accepted(head: &str) -> Request {
    harness::request(&Rules::web(), head.as_bytes(), 1).expect(head).expect(head).0
}

fn post(fields: &str) -> String {
    format!("POST / HTTP/1.1\r\nHost: a.test\r\n{fields}\r\n\r\n")
}

/// `§` marks the offset that the error must give.
#[track_caller]
fn assert_refused(marked: &str, kind: ErrorKind, status: u16) {
    let error =
        harness::request(&Rules::web(), marked.replace('§', "").as_bytes(), 1).expect_err(marked);
    assert_eq!((error.kind(), error.status()), (kind, status), "{marked:?}");
    assert!(marked.find('§').is_none_or(|offset| offset == error.offset()), "{marked:?}: {error}");
}

fn text(span: Span, head: &str) -> &str {
    &head[span.start()..span.end()]
}

#[test]
fn ambiguous_framing_is_refused() {
    for (fields, kind) in [
        ("Content-Length: 1\r\nTransfer-Encoding: §chunked", LengthWithTransferEncoding),
        ("Transfer-Encoding: chunked\r\nContent-Length: §1", LengthWithTransferEncoding),
        ("Content-Length: 1\r\nContent-Length: §2", DifferingContentLength),
        ("Content-Length: §1, 2", DifferingContentLength),
        ("Transfer-Encoding: gzip", InvalidTransferEncoding),
        ("Transfer-Encoding: §chunked, gzip", InvalidTransferEncoding),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: §chunked", InvalidTransferEncoding),
        ("Transfer-Encoding: §,chunked", InvalidTransferEncoding),
        ("Transfer-Encoding: chunked;q=1", InvalidTransferEncoding),
        ("Transfer-Encoding:", InvalidTransferEncoding),
        ("Connection: §close, HOST", InvalidConnection),
        ("Connection: §content-length", InvalidConnection),
        ("Connection: §Transfer-Encoding", InvalidConnection),
    ] {
        assert_refused(&post(fields), kind, 400);
    }
    for length in
        ["+1", "-1", "0x1", "1 2", "1,", "", "9223372036854775808", "18446744073709551617"]
    {
        assert_refused(&post(&format!("Content-Length: §{length}")), InvalidContentLength, 400);
    }
    assert_refused(
        "POST / HTTP/1.0\r\nTransfer-Encoding: §chunked\r\n",
        TransferEncodingInHttp10,
        400,
    );
    assert_refused(&post("Transfer-Encoding: gzip, chunked"), UnsupportedTransferCoding, 501);
}

#[test]
fn malformed_lines_are_refused_at_the_offending_byte() {
    for (fields, kind) in [
        ("A§ : b", SpaceBeforeColon),
        ("A: b\r\n§ c", FoldedLine),
        ("A: b§\0c", FieldValue),
        ("A: b§\x7f", FieldValue),
        ("A: b§\rc", BareCr),
        ("§: b", FieldName),
        ("A§(: b", FieldName),
        ("A§", FieldName),
    ] {
        assert_refused(&post(fields), kind, 400);
    }
}

#[test]
fn a_bad_request_line_is_refused_without_waiting_for_the_rest() {
    for (line, kind) in [
        ("§\x16", Method),
        ("§ ", Method),
        ("GET § ", Target),
        ("GET §a", Target),
        ("GET /a§#", Target),
        ("GET /a§\t", Target),
        ("GET §* HTTP/1.1", Target),
        ("OPTIONS §*a ", Target),
        ("GET §htp://a/ ", Target),
        ("CONNECT §a.test ", Target),
        ("CONNECT §/", Target),
        ("GET http://§user@a.test/ ", InvalidHost),
        ("GET http://§/a ", InvalidHost),
        ("GET /§\r", Version),
        ("GET / §h", Version),
        ("GET / HTTP/1.1§ ", Version),
        ("§\rG", BareCr),
    ] {
        assert_refused(line, kind, 400);
    }
    assert_refused("GET / §HTTP/1.2", UnsupportedVersion, 505);
    assert_refused("PRI * §HTTP/2.0", UnsupportedVersion, 505);
}

#[test]
fn there_must_be_one_valid_host() {
    assert_refused("GET / HTTP/1.1\r\nAccept: text/html\r\n\r\n", MissingHost, 400);
    assert_refused("GET http://a.test/ HTTP/1.1\r\n\r\n", MissingHost, 400);
    assert_refused(&post("§host: a.test"), RepeatedHost, 400);
    assert_eq!(accepted("GET / HTTP/1.0\r\n\r\n").host, None);
    let head = |host| format!("GET / HTTP/1.1\r\nHost: {host}\r\nA: b\r\n\r\n");
    for host in [
        "a.test:80",
        "A.TEST.",
        "[::1]",
        "[::ffff:1.2.3.4]:443",
        "a_b:65535",
        "a:",
        "a:000080",
        "%41",
    ] {
        assert_eq!(text(accepted(&head(host)).host.unwrap(), &head(host)), host);
    }
    for host in [
        "", ":80", "a b", "a,b", "a/b", "u@a", "a:b", "a:1:2", "a:65536", "a:100000", "[::1",
        "[x]", "[::1]x", "a%4", "é",
    ] {
        assert!(!is_valid_host(host.as_bytes()));
        assert_refused(&head(host), InvalidHost, 400);
    }
}

#[test]
fn each_limit_admits_its_own_size_and_no_more() {
    let rules = Rules::web();
    let target = |len: usize| format!("GET /{} HTTP/1.1\r\nHost: a\r\n\r\n", "a".repeat(len - 1));
    assert_eq!(accepted(&target(rules.max_target())).target.len(), rules.max_target());
    assert_refused(&target(rules.max_target() + 1), TargetTooLong, 414);
    let head = |len: usize| post(&format!("A: {}", "a".repeat(len - post("A: ").len())));
    assert_eq!(accepted(&(head(rules.max_head()) + "body")).len, rules.max_head());
    assert_refused(&head(rules.max_head() + 1), HeadTooLarge, 431);
    assert_refused(&"\n".repeat(rules.max_head()), HeadTooLarge, 431);
    let fields = |count: usize| post(&vec!["A: b"; count - 1].join("\r\n"));
    assert_eq!(accepted(&fields(SLOTS)).field_count, SLOTS);
    assert_refused(&fields(SLOTS + 1), TooManyFields, 431);
}

#[test]
fn each_form_of_target_gives_its_host_and_path() {
    for (line, host, path) in [
        ("GET /a%2F%2Fb?x=1;y=2", "a.test", "/a%2F%2Fb?x=1;y=2"),
        ("GET /{}|^[]`é", "a.test", "/{}|^[]`é"),
        ("OPTIONS *", "a.test", "*"),
        ("GET HTTP://b.test:81/x?y", "b.test:81", "/x?y"),
        ("GET https://[::1]?y", "[::1]", "?y"),
        ("GET http://b.test", "b.test", ""),
        ("CONNECT b.test:443", "b.test:443", ""),
    ] {
        let head = format!("{line} HTTP/1.1\r\nHost: a.test\r\n\r\n");
        let request = accepted(&head);
        assert_eq!((text(request.host.unwrap(), &head), text(request.path, &head)), (host, path));
    }
}

#[test]
fn methods_are_recognised_in_capitals_only() {
    use throughline_parser::Method::*;
    for method in [Get, Head, Post, Put, Delete, Options, Trace, Patch] {
        let name = format!("{method:?}");
        for (name, expected) in [(name.to_uppercase(), method), (name, Other)] {
            let head = format!("{name} / HTTP/1.1\r\nHost: a.test\r\n\r\n");
            let request = accepted(&head);
            assert_eq!((request.method, text(request.method_span, &head)), (expected, &*name));
        }
    }
}

#[test]
fn the_fields_decide_the_framing() {
    for (fields, framing) in [
        ("A: b", Framing::None),
        ("Content_Length: 5", Framing::None),
        ("Content-Length: 0", Framing::Length(0)),
        ("Content-Length: 007\r\ncontent-length: 7, 7", Framing::Length(7)),
        ("Content-Length: 9223372036854775807", Framing::Length(i64::MAX as u64)),
        ("Transfer-Encoding: chunked", Framing::Chunked),
        ("transfer-encoding:\tCHUNKED ", Framing::Chunked),
    ] {
        assert_eq!(accepted(&post(fields)).framing, framing, "{fields}");
    }
}

#[test]
fn the_fields_and_version_decide_what_becomes_of_the_connection() {
    for (minor, fields, expected) in [
        (1, "A: b", "keep"),
        (0, "A: b", ""),
        (0, "Connection: Keep-Alive", "keep"),
        (1, "Connection: keep-alive\r\nConnection: CLOSE", ""),
        (1, "Connection: keep-alive, Upgrade\r\nUpgrade: websocket", "keep upgrade"),
        (0, "Connection: upgrade\r\nUpgrade: websocket", ""),
        (1, "Upgrade: websocket", "keep"),
        (1, "Connection: upgrade\r\nUpgrade:", "keep"),
        (1, "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c", "keep upgrade names"),
        (1, "Expect: 100-Continue", "keep continue"),
        (0, "Expect: 100-continue", ""),
    ] {
        let request = accepted(&format!("GET / HTTP/1.{minor}\r\nHost: a\r\n{fields}\r\n\r\n"));
        let found = [
            request.keep_alive,
            request.upgrade,
            request.expect_continue,
            request.connection_names_fields,
        ];
        assert_eq!(
            found,
            ["keep", "upgrade", "continue", "names"].map(|word| expected.contains(word)),
            "{fields}"
        );
    }
}

#[test]
fn blank_lines_before_a_head_and_bare_line_feeds_in_it_are_accepted() {
    let head = "\r\n\nGET / HTTP/1.1\nHost:a.test \nsOAPAction: \t\"é\"\t\nEmpty: \n\n";
    let (request, fields) =
        harness::request(&Rules::web(), format!("{head}next").as_bytes(), 1).unwrap().unwrap();
    let fields: Vec<_> =
        fields.iter().map(|field| (text(field.name, head), text(field.value, head))).collect();
    assert_eq!(fields, [("Host", "a.test"), ("sOAPAction", "\"é\""), ("Empty", "")]);
    assert_eq!(request.len, head.len());
}

#[test]
fn known_names_are_recognised_in_any_case_and_near_misses_are_not() {
    let names = "Keep-Alive Proxy-Connection TE Trailer Upgrade Expect Connection Authorization Accept Cookie \
        Max-Forwards Via Forwarded X-Forwarded-For X-Forwarded-Proto X-Forwarded-Host If-Match If-None-Match \
        If-Modified-Since If-Unmodified-Since If-Range Date Server Content-Type ETag Content-Length";
    let known = |name: &str| {
        harness::request(&Rules::web(), post(&format!("{name}: 1")).as_bytes(), 1)
            .unwrap()
            .unwrap()
            .1[1]
            .known
    };
    for name in names.split_whitespace() {
        assert_eq!(known(name).name(), Some(&*name.to_lowercase()));
        assert_eq!(known(&name.to_uppercase()), known(name));
        let stem = &name[..name.len() - 1];
        assert_eq!([stem, &format!("{stem}_"), &format!("{name}s")].map(known), [Known::Other; 3]);
    }
}
