//! Validation, and the uses of a stale response.

use throughline_tests::http2::Connection;
use throughline_tests::{Backend, Client, Proxy, Setup, wait_for, wait_until};

use super::{CACHED, FRESH, ask, crowd, expect_hit, fetch, start};

const MODIFIED: &str = "Mon, 01 Jan 2024 00:00:00 GMT";

/// A proxy that has "old" for `/`, stale and with these further directives.
#[track_caller]
fn with_stale(directives: &str) -> (Proxy, Backend) {
    let (proxy, backend) = start("");
    let control = format!("Cache-Control: max-age=60, {directives}");
    let modified = format!("Last-Modified: {MODIFIED}");
    let fields = [&*control, "Age: 60", "ETag: \"1\"", &modified, "X-Old: 1", "X-Both: 1"];
    fetch((&proxy, &backend), &[], &fields, "old");
    (proxy, backend)
}

#[test]
fn a_304_refreshes_the_stored_response_and_its_fields() {
    let (proxy, backend) = with_stale("");
    let stream = Connection::to(&proxy).request("GET /", &["if-none-match: \"0\""]);
    let exchange = backend.expect("GET /");
    exchange.has("If-None-Match", "\"1\"").has("If-Modified-Since", MODIFIED);
    exchange.head(304, &[FRESH, "X-Both: 2", "Content-Length: 0"]);

    let first = stream.expect_ok("old");
    first.mentions("Cache-Status", "fwd=stale; fwd-status=304; stored");
    for response in [first, expect_hit(&mut proxy.get("/"), "old")] {
        response.has("X-Old", "1").has("X-Both", "2").has("Cache-Control", "max-age=3600");
    }
    assert_eq!(proxy.metric("cache_requests_total{outcome=\"revalidated\"}"), 1.0);
}

#[test]
fn the_clients_own_condition_and_range_apply_after_validation() {
    let (proxy, backend) = with_stale("");
    for (asking, status, body) in
        [("If-None-Match: \"1\"", 304, ""), ("Range: bytes=1-", 206, "ld")]
    {
        let mut client = ask(&proxy, &[asking]);
        backend.expect("GET /").head(304, &["Age: 60"]);
        assert_eq!(client.expect(status).text(), body);
    }
}

#[test]
fn a_new_response_replaces_the_old_one() {
    let (proxy, backend) = with_stale("");
    fetch((&proxy, &backend), &[], &[FRESH], "new").mentions("Cache-Status", "fwd=stale");
    expect_hit(&mut proxy.get("/"), "new").lacks("X-Old");
    assert_eq!(proxy.metric("cache_objects"), 1.0);
}

#[test]
fn a_response_that_has_turned_private_removes_the_stored_one() {
    for (status, body) in [(304, "old"), (200, "")] {
        let (proxy, backend) = with_stale("");
        let mut client = proxy.get("/");
        backend.expect("GET /").reply(status, &[FRESH, "Set-Cookie: a=b"], "");
        client.expect_ok(body).has("Set-Cookie", "a=b");
        assert_eq!(proxy.metric("cache_objects"), 0.0);
    }
}

#[test]
fn requests_that_must_each_be_validated_do_not_wait_for_each_other() {
    let (proxy, backend) = with_stale("no-cache");
    let clients = [proxy.get("/"), proxy.get("/")];
    for exchange in backend.expect_all(["GET /", "GET /"]) {
        exchange.head(304, &[]);
    }
    for mut client in clients {
        client.expect_ok("old");
    }
}

#[test]
fn while_it_is_revalidated_a_stale_response_is_served_at_once() {
    for (status, body, then) in [(304, "", "old"), (200, "new", "new")] {
        let (proxy, backend) = with_stale("stale-while-revalidate=3600");
        let mut client = ask(&proxy, &["Range: bytes=0-0"]);
        assert_eq!(client.expect(206).text(), "o");
        client.reset();
        let refresh = backend.expect("GET /");
        refresh.has("If-None-Match", "\"1\"").lacks("Range");
        expect_hit(&mut proxy.get("/"), "old");
        proxy.settle();
        backend.expect_nothing();
        proxy.await_metric("client_connections", 0);

        refresh.reply(status, &[FRESH], body);
        wait_until("the refreshed response", || {
            let hit = proxy.get("/").expect(200);
            hit.field("Cache-Control").unwrap() == "max-age=3600" && hit.text() == then
        });
        backend.expect_nothing();
    }
}

#[test]
fn a_refresh_that_fails_is_tried_again_by_a_later_request() {
    let (proxy, backend) = with_stale("stale-while-revalidate=3600");
    for _ in 0..2 {
        let refresh = wait_for("a refresh", || {
            expect_hit(&mut proxy.get("/"), "old");
            backend.poll()
        });
        refresh.reply(503, &[], "busy");
    }
}

#[test]
fn a_refresh_does_not_hold_up_a_shutdown() {
    let (proxy, backend) = with_stale("stale-while-revalidate=3600");
    expect_hit(&mut proxy.get("/"), "old");
    let refresh = backend.expect("GET /");
    proxy.shutdown();
    refresh.expect_closed();
}

#[test]
fn a_stale_response_stands_in_for_an_error_if_it_says_so() {
    let (proxy, backend) = with_stale("stale-if-error=3600");
    let mut client = proxy.get("/");
    backend.expect("GET /").head(503, &[FRESH, "Transfer-Encoding: chunked"]);
    client.expect_ok("old").mentions("Cache-Status", "fwd=stale; fwd-status=503");

    client.get("/");
    backend.expect("GET /").reply(403, &[], "no failure");
    client.expect(403);

    backend.kill();
    Connection::to(&proxy).get("/").expect_ok("old");
    assert_eq!(proxy.metric("cache_requests_total{outcome=\"stale\"}"), 2.0);
}

#[test]
fn without_leave_the_error_is_passed_on() {
    for directives in ["", "stale-if-error=3600, must-revalidate"] {
        let (proxy, backend) = with_stale(directives);
        backend.kill();
        proxy.get("/").expect(502);
    }
}

#[test]
fn one_validation_serves_all_who_wait_and_so_does_one_failure() {
    for (status, fields) in [(304, &[FRESH][..]), (500, &[])] {
        let (proxy, backend) = start("");
        let fields_of_old = ["Cache-Control: max-age=1, stale-if-error=3600", "ETag: \"1\""];
        fetch((&proxy, &backend), &[], &fields_of_old, "old");
        wait_until("the response to be stale", || {
            ask(&proxy, &["Cache-Control: only-if-cached"]).response().status() == 504
        });
        let (leader, exchange, waiters) = crowd::<3>(&proxy, &backend);
        exchange.reply(status, fields, "");
        for mut client in waiters.into_iter().chain([leader]) {
            client.expect_ok("old");
        }
        backend.expect_nothing();
    }
}

#[test]
fn a_refresh_is_no_connection_of_the_client_that_caused_it() {
    let (mut proxy, backend) = with_stale("stale-while-revalidate=3600");
    let source = "127.0.0.77".parse().unwrap();
    let mut client = Client::connect_from(source, proxy.address());
    client.fetch("/");
    let refresh = backend.expect("GET /");
    proxy.await_metric("client_connections", 1);
    let limits =
        "[limits.per_client]\nconnections = 2\nban = { after = 1, within = '1h', duration = '1h' }";
    Setup::before(&[&backend]).reload(&mut proxy, &format!("{limits}{CACHED}")).unwrap();

    let mut offender = Client::connect_from(source, proxy.address());
    offender.send("no request\r\n\r\n");
    offender.expect(400);
    client.rest();
    refresh.reply(200, &[FRESH], "new");
    wait_until("the refreshed response", || proxy.get("/").expect(200).text() == "new");
}

#[test]
fn a_range_that_has_turned_private_removes_the_stored_response() {
    let (proxy, backend) = with_stale("stale-if-error=3600");
    let mut client = ask(&proxy, &["Range: bytes=0-0"]);
    let fields = ["Cache-Control: private", "Content-Range: bytes 0-0/3"];
    backend.expect("GET /").reply(206, &fields, "n");
    client.expect(206);
    assert_eq!(proxy.metric("cache_objects"), 0.0);
}

#[test]
fn interim_responses_do_not_stop_a_refresh() {
    let (proxy, backend) = with_stale("stale-while-revalidate=3600");
    expect_hit(&mut proxy.get("/"), "old");
    let hints = format!("HTTP/1.1 103 Early Hints\r\nLink: </{}>\r\n\r\n", "a".repeat(4000));
    backend.expect("GET /").send(hints.repeat(100)).reply(200, &[FRESH], "new");
    wait_until("the refreshed response", || proxy.get("/").expect(200).text() == "new");
}
