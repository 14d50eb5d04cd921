//! When a backend connection serves another request, and when it is closed to be safe.

use throughline_tests::{Backend, Exchange, Proxy, request};

use crate::scenes::{NGINX, ONE_PIPELINE, pipeline, round_trip, start, start_before};

/// Answers `request` with only a head, and returns the backend's side.
#[track_caller]
fn bodiless(
    proxy: &Proxy,
    backend: &Backend,
    request: String,
    status: u16,
    field: &str,
) -> Exchange {
    let mut client = proxy.send(request);
    let exchange = backend.next_request();
    exchange.head(status, &[field]);
    client.expect_head(status);
    exchange
}

#[test]
fn one_connection_serves_one_client_after_another() {
    let (proxy, backend) = start("");
    for target in ["/a", "/b", "/c"] {
        round_trip(&proxy, &backend, target);
    }
    assert_eq!(backend.accepted(), 1);
}

#[test]
fn a_connection_is_closed_after_a_get_or_head_with_a_body() {
    let (proxy, backend) = start_before(NGINX, "");
    for line in ["GET /", "HEAD /"] {
        let request = request(line, &[], "body");
        bodiless(&proxy, &backend, request, 200, "Content-Length: 0").expect_closed();
    }
}

#[test]
fn an_unlisted_servers_connection_is_closed_where_a_stray_body_may_follow() {
    let (proxy, backend) = start("pipeline = 'on'");
    for (line, status, field) in [
        ("HEAD /", 200, "Content-Length: 5"),
        ("GET /", 204, "Content-Length: 5"),
        ("GET /", 304, "Content-Length: 5"),
        ("GET /", 304, "Transfer-Encoding: chunked"),
    ] {
        bodiless(&proxy, &backend, request(line, &[], ""), status, field).expect_closed();
    }
}

#[test]
fn an_unlisted_servers_connection_outlives_a_204_or_304_that_declares_no_body() {
    let (proxy, backend) = start("");
    for (status, field) in [(204, "Content-Length: 0"), (204, "Name: a"), (304, "ETag: \"a\"")] {
        bodiless(&proxy, &backend, request("GET /", &[], ""), status, field);
    }
    assert_eq!(round_trip(&proxy, &backend, "/next").connection, 0);
}

#[test]
fn a_listed_servers_connection_outlives_head_and_304() {
    let (proxy, backend) = start_before(NGINX, "");
    for (line, status) in [("HEAD /", 200), ("GET /", 304)] {
        bodiless(&proxy, &backend, request(line, &[], ""), status, "Content-Length: 5");
    }
    assert_eq!(round_trip(&proxy, &backend, "/next").connection, 0);
}

#[test]
fn an_unlisted_servers_204_or_304_with_requests_behind_it_ends_the_connection() {
    for status in [204, 304] {
        let (proxy, backend) = start(ONE_PIPELINE);
        let ([mut a, mut b], [first, _]) = pipeline(&proxy, &backend, ["/a", "/b"]);
        first.send(format!("HTTP/1.1 {status} Empty\r\n\r\n") + &first.spell(200, &[], "stray"));

        a.expect(status);
        first.expect_closed();
        backend.expect("GET /b").ok("own");
        b.expect_ok("own");
    }
}

#[test]
fn a_listed_servers_204_leaves_the_pipeline_running() {
    let (proxy, backend) = start_before(NGINX, ONE_PIPELINE);
    let ([mut a, mut b], [first, second]) = pipeline(&proxy, &backend, ["/a", "/b"]);
    first.head(204, &[]);
    second.echo();
    a.expect(204);
    b.expect_ok("/b");
}
