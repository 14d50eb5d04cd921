//! Which networks are served.

use throughline_tests::request;

use super::{EACH_PROTOCOL, Site, expect_shut_out};

#[test]
fn a_denied_peer_is_closed_at_accept() {
    let site = Site::start("[access]\nallow = '127.0.0.0/29'\ndeny = '127.0.0.3'");
    expect_shut_out(3, &site.proxy);
    expect_shut_out(8, &site.proxy);
    site.served_client(2);
    assert_eq!(site.refusals("denied"), 2);
    assert_eq!(site.proxy.metric("client_connections_accepted_total"), 1.0);
}

#[test]
fn behind_a_proxy_each_request_is_judged_by_its_own_client() {
    let site = Site::start("[access]\nallow = ['192.0.2.0/24', '2001:db8::/32']");
    for ask in EACH_PROTOCOL {
        for (chain, status) in [
            ("192.0.2.1", 200),
            ("192.0.2.1:4711", 200),
            ("[2001:db8::1]:4711", 200),
            ("::ffff:192.0.2.1", 200),
            ("203.0.113.1, 192.0.2.1, 127.0.0.1", 200),
            ("192.0.2.1, 203.0.113.1", 403),
            ("192.0.2.1, unknown", 403),
        ] {
            assert_eq!(site.status_for(ask, chain, "/"), status, "{chain}");
        }
    }
}

#[test]
fn a_route_has_lists_of_its_own_that_no_spelling_or_claim_gets_round() {
    let site = Site::start("[[route]]\nprefix = '/admin'\naccess.allow = '127.0.0.2'\n[[route]]");
    assert_eq!(site.client(2).fetch("/admin"), "/admin");

    let mut stranger = site.client(3);
    for target in ["/admin", "/x/../admin/users", "/%61dmin", "//admin"] {
        stranger.send(request(&format!("GET {target}"), &["X-Forwarded-For: 127.0.0.2"], ""));
        stranger.expect(403).mentions("Proxy-Status", "http_request_denied").lacks("Retry-After");
    }
    stranger.fetch("/public");
    assert_eq!(site.origin.requests().len(), 2);
}

#[test]
fn a_reload_applies_to_the_next_request_of_an_open_connection() {
    let mut site = Site::start("");
    let mut client = site.served_client(2);
    site.reload("[access]\ndeny = '127.0.0.2'\nreport_only = true");
    client.fetch("/");
    assert_eq!(site.reports("denied"), 1);

    site.reload("[access]\ndeny = '127.0.0.2'");
    client.get("/");
    client.expect(403);
}
