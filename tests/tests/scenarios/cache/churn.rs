//! Everything at once on a cache that is too small, with each response checked against its request.

use std::thread;

use throughline_tests::{Client, Exchange, Origin, Setup, chunk, request};

use super::CACHED;

const PAGES: usize = 12;
const DIRECTIVES: [&str; 4] =
    ["max-age=3600", "no-cache", "private", "max-age=0, stale-while-revalidate=3600"];

fn body(page: usize, kind: &str, version: usize) -> String {
    format!("{page} {kind} {version};").repeat(1 + page * page * 100)
}

/// Serves `/N`, whose version each POST raises.
fn answer(exchange: &Exchange, versions: &mut [usize; PAGES]) -> String {
    let page: usize = exchange.target()[1..].parse().unwrap();
    if exchange.first_line().starts_with("POST") {
        versions[page] += 1;
        return exchange.spell(200, &[], &versions[page].to_string());
    }
    let (control, tag) = (DIRECTIVES[page % 4], format!("\"{}\"", versions[page]));
    let fields = format!("Cache-Control: {control}\r\nETag: {tag}\r\nVary: X-Kind");
    let text = body(page, &exchange.field("X-Kind").unwrap(), versions[page]);
    if exchange.field("If-None-Match") == Some(tag) {
        format!("HTTP/1.1 304 Not Modified\r\n{fields}\r\n\r\n")
    } else if page.is_multiple_of(3) {
        let chunks = chunk(&text) + &chunk("");
        format!("HTTP/1.1 200 OK\r\n{fields}\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}")
    } else {
        exchange.spell(200, &[&fields], &text)
    }
}

#[test]
fn every_response_is_whole_is_its_own_and_is_no_older_than_its_clients_last_change() {
    let mut versions = [0; PAGES];
    let origin = Origin::answering(move |exchange| answer(exchange, &mut versions));
    let settings = format!("pipeline = 'on'{CACHED}[cache]\nsize = '256KiB'");
    let proxy = Setup::before(&[&origin]).workers(2).start(&settings);
    let address = proxy.address();
    let get = |page: usize, kind: &str| {
        request(&format!("GET /{page}"), &[&format!("X-Kind: {kind}")], "")
    };
    let visit = |seed| {
        let (mut random, mut client) = (fastrand::Rng::with_seed(seed), Client::connect(address));
        let mut changed = [0; PAGES];
        for _ in 0..40 {
            let [page, wanted @ ..] = [(); 4].map(|()| random.usize(..PAGES));
            let kind = ["a", "b"][random.usize(..2)];
            if random.bool() {
                let mut vanishing = Client::connect(address);
                vanishing.send(get(wanted[0], kind));
                vanishing.reset();
            } else {
                client.send(request(&format!("POST /{page}"), &[], "change"));
                changed[page] = client.expect(200).text().parse().unwrap();
            }
            client.send(wanted.map(|page| get(page, kind)).concat());
            for page in wanted {
                let response = client.expect(200);
                let version = response.field("ETag").unwrap().trim_matches('"').parse().unwrap();
                assert!(response.text() == body(page, kind, version), "{response:?}");
                assert!(version >= changed[page], "{response:?}");
            }
        }
    };
    thread::scope(|scope| (0..6).for_each(|seed| drop(scope.spawn(move || visit(seed)))));
    proxy.await_metric("cache_waiting", 0);
    assert!(proxy.metric("cache_bytes") <= proxy.metric("cache_size_bytes"));
    assert!(proxy.metric("cache_requests_total{outcome=\"hit\"}") > 0.0);
}
