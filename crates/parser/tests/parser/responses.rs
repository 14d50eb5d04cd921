//! What responses mean, and which are refused.

use throughline_parser::Framing::{self, Chunked, Length, UntilClose};
use throughline_parser::{ErrorKind, Method, Response, Rules, could_begin_response};

use crate::harness::{self, Outcome};

fn parse(method: Method, head: &str) -> Outcome<Response> {
    harness::response(&Rules::web(), method, head.as_bytes(), 1)
}

#[test]
fn the_method_and_status_overrule_what_the_fields_declare() {
    for (method, status, field, framing, declared) in [
        (Method::Get, 200, "Content-Length: 5", Length(5), Length(5)),
        (Method::Get, 404, "Transfer-Encoding: chunked", Chunked, Chunked),
        (Method::Get, 200, "Server: x", UntilClose, Framing::None),
        (Method::Head, 200, "Content-Length: 5", Framing::None, Length(5)),
        (Method::Get, 103, "Link: </a>", Framing::None, Framing::None),
        (Method::Get, 204, "Transfer-Encoding: chunked", Framing::None, Chunked),
        (Method::Get, 304, "Content-Length: 5", Framing::None, Length(5)),
        (Method::Connect, 200, "Content-Length: 5", Framing::None, Length(5)),
        (Method::Connect, 403, "Content-Length: 5", Length(5), Length(5)),
    ] {
        let (head, _) = parse(method, &format!("HTTP/1.1 {status} Reason\r\n{field}\r\n\r\n"))
            .unwrap()
            .unwrap();
        assert_eq!((head.status, head.framing, head.declared), (status, framing, declared));
        assert_eq!(head.keep_alive, framing != UntilClose);
    }
}

#[test]
fn what_careless_servers_send_is_tolerated() {
    for (line, reason) in [
        ("HTTP/1.1 200\r\n", ""),
        ("HTTP/1.1 200 \n", ""),
        ("HTTP/1.0 999 Très bien\r\n", "Très bien"),
    ] {
        let input = format!("{line}Content-Length \t: 2\nEmpty:\r\nHost: not a host\r\n\n");
        let (head, fields) = parse(Method::Get, &input).unwrap().unwrap();
        assert_eq!(
            (head.reason.of(input.as_bytes()), head.framing),
            (reason.as_bytes(), Length(2))
        );
        assert_eq!(fields[0].name.of(input.as_bytes()), b"Content-Length");
        assert!(fields[1].value.is_empty());
    }
}

#[test]
fn a_switch_of_protocols_is_an_upgrade() {
    let input =
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let (head, _) = parse(Method::Get, input).unwrap().unwrap();
    assert!(head.upgrade && !head.connection_names_fields);
}

#[test]
fn bad_framing_is_a_bad_gateway_even_where_there_is_no_body() {
    for (minor, fields, kind) in [
        (
            1,
            "Content-Length: 1\r\nTransfer-Encoding: chunked",
            ErrorKind::LengthWithTransferEncoding,
        ),
        (1, "Content-Length: 1\r\nContent-Length: 2", ErrorKind::DifferingContentLength),
        (1, "Transfer-Encoding: gzip", ErrorKind::InvalidTransferEncoding),
        (1, "Transfer-Encoding: gzip, chunked", ErrorKind::UnsupportedTransferCoding),
        (0, "Transfer-Encoding: chunked", ErrorKind::TransferEncodingInHttp10),
        (1, "A: b\r\n c", ErrorKind::FoldedLine),
        (1, "A b: c", ErrorKind::FieldName),
    ] {
        for method in [Method::Get, Method::Head] {
            let error =
                parse(method, &format!("HTTP/1.{minor} 200 OK\r\n{fields}\r\n\r\n")).unwrap_err();
            assert_eq!((error.kind(), error.status()), (kind, 502));
        }
    }
}

#[test]
fn the_first_byte_that_no_status_line_has_is_noticed() {
    for start in [
        "\r",
        "<",
        "HTTP/2",
        "HTTP/1.2",
        "HTTP/1.1\r",
        "HTTP/1.1 0",
        "HTTP/1.1 20 ",
        "HTTP/1.1 2000",
        "HTTP/1.1 200 \0",
    ] {
        assert!(could_begin_response(&start.as_bytes()[..start.len() - 1]), "{start:?}");
        assert!(!could_begin_response(start.as_bytes()), "{start:?}");
        assert_eq!(parse(Method::Get, start).unwrap_err().status(), 502);
    }
    assert!(could_begin_response(b"HTTP/1.1 200 OK\r\n\0 only the first line counts"));
}
