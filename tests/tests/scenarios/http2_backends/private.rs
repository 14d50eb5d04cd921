//! NTLM and Negotiate log a connection in, so an HTTP/1 client that uses them gets its own.

use throughline_tests::http2::{Backend, Call};
use throughline_tests::{Client, Proxy, request};

use super::{round_trip, start};

#[track_caller]
fn log_in(proxy: &Proxy, backend: &Backend) -> (Client, Call) {
    let credentials = "Authorization: Negotiate TlRMTVNTUAAB";
    let mut owner = proxy.send(request("GET /login", &[credentials], ""));
    let login = backend.expect("GET /login");
    login.ok("welcome");
    owner.expect_ok("welcome");
    (owner, login)
}

#[test]
fn a_logged_in_connection_carries_only_its_owners_streams_and_closes_with_it() {
    let (proxy, backend) = start("");
    let mut neighbour = proxy.post("/neighbour");
    let running = backend.expect("POST /neighbour");
    let (mut owner, login) = log_in(&proxy, &backend);
    assert_ne!(login.carrier, running.carrier);
    assert_ne!(round_trip(&proxy, &backend, "/stranger").carrier, login.carrier);

    owner.get("/private");
    let private = backend.expect("GET /private");
    assert_eq!(private.carrier, login.carrier);

    owner.reset();
    login.connection.expect_closed();
    running.echo();
    neighbour.expect_ok("/neighbour");
}

#[test]
fn after_goaway_the_owner_goes_on_with_another_connection() {
    let (proxy, backend) = start("");
    let (mut owner, login) = log_in(&proxy, &backend);
    login.connection.go_away(login.id);
    proxy.settle();

    owner.get("/again");
    let again = backend.expect("GET /again");
    assert_ne!(again.carrier, login.carrier);
    again.echo();
    owner.expect_ok("/again");
}
