//! Limits on the rate of requests. They refill so slowly that no test sees it.

use throughline_tests::request;

use super::{EACH_PROTOCOL, Site};

#[test]
fn a_client_past_its_burst_gets_429_with_the_time_to_wait() {
    for ask in EACH_PROTOCOL {
        let site = Site::start("[limits.per_client]\nrequests = { rate = '1/h', burst = 3 }");
        let statuses = [(); 3].map(|()| site.status_for(ask, "192.0.2.1", "/"));
        assert_eq!(statuses, [200; 3]);

        let refusal = ask(&site, "GET /", &["x-forwarded-for: 192.0.2.1"]);
        let wait: u32 = refusal.field("Retry-After").unwrap().parse().unwrap();
        assert!(refusal.status() == 429 && (3000..=3600).contains(&wait), "{refusal:?}");
        assert_eq!(site.status_for(ask, "192.0.2.2", "/"), 200);
        assert_eq!((site.refusals("request_rate"), site.origin.count("/")), (1, 4));
    }
}

#[test]
fn a_refusal_takes_its_place_in_the_order_and_the_connection_goes_on() {
    let site = Site::start("[limits.per_client]\nrequests = '1/h'");
    let on_behalf_of = |host| request("GET /", &[&format!("X-Forwarded-For: 192.0.2.{host}")], "");
    let mut balancer = site.proxy.send([1, 1, 2].map(on_behalf_of).concat());
    assert_eq!([(); 3].map(|()| balancer.response().status()), [200, 429, 200]);
}

#[test]
fn the_body_of_a_refused_request_never_becomes_a_request() {
    let site = Site::start("[limits.per_client]\nrequests = '1/h'");
    assert_eq!(site.status_for(Site::in_http1, "192.0.2.1", "/"), 200);
    let hidden = request("GET /hidden", &[], "");
    let refused = request("POST /", &["X-Forwarded-For: 192.0.2.1"], &hidden);
    let mut balancer = site.proxy.send(refused + &request("GET /next", &[], ""));
    balancer.expect(429);
    balancer.expect_ok("/next");
    assert_eq!(site.origin.count("/hidden"), 0);
}

#[test]
fn only_a_trusted_proxy_can_say_that_a_request_is_anothers() {
    let site = Site::start("[limits.per_client]\nrequests = '1/h'");
    let mut client = site.served_client(2);
    client.send(request("GET /", &["X-Forwarded-For: 192.0.2.1"], ""));
    client.expect(429);
}

#[test]
fn workers_share_one_allowance_and_a_reload_keeps_it() {
    let settings = "[limits.per_client]\nrequests = { rate = '1/h', burst = 10 }";
    let mut site = Site::with_workers(2, settings);
    let statuses = [(); 40].map(|()| site.status_for(Site::in_http1, "192.0.2.1", "/"));
    assert_eq!(statuses.iter().filter(|&&status| status == 200).count(), 10);

    site.reload(&format!("retries = 1\n{settings}"));
    assert_eq!(site.status_for(Site::in_http2, "192.0.2.1", "/"), 429);
}

#[test]
fn each_route_counts_apart_and_the_global_limit_counts_all_requests() {
    for ask in EACH_PROTOCOL {
        let site = Site::start(
            "[limits.per_client]\nrequests = '5/h'
             [[route]]\nprefix = '/a'\nper_client.requests = '1/h'
             [[route]]\nprefix = '/b'\nper_client.requests = '1/h'
             [[route]]\nprefix = '/c'",
        );
        let targets = ["/a", "/a", "/b", "/c", "/nowhere", "/c", "/nowhere"];
        let statuses = targets.map(|target| site.status_for(ask, "192.0.2.1", target));
        assert_eq!(statuses, [200, 429, 200, 200, 404, 429, 429]);
    }
}

#[test]
fn a_key_is_limited_whatever_address_it_comes_from() {
    for ask in EACH_PROTOCOL {
        let site =
            Site::start("[[route]]\nper_client.requests = { rate = '1/h', key.header = 'X-Key' }");
        let statuses = [("a", 1), ("a", 2), ("b", 1)].map(|(key, host)| {
            let fields = [format!("x-key: {key}"), format!("x-forwarded-for: 192.0.2.{host}")];
            ask(&site, "GET /", &[&fields[0], &fields[1]]).status()
        });
        assert_eq!(statuses, [200, 429, 200]);
    }
}
