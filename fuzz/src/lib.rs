//! What the fuzz targets check: the same properties as the parser's tests, with their harness.

#[path = "../../crates/parser/tests/parser/harness.rs"]
#[allow(dead_code, reason = "the tests read more of an outcome")]
mod harness;
#[path = "../../crates/parser/tests/parser/peer.rs"]
mod peer;

use std::sync::LazyLock;

use throughline_parser::{Method, Rules, could_begin_response};

static RULES: LazyLock<[Rules; 5]> = LazyLock::new(harness::rule_sets);

/// The rules and the size of the pieces, chosen by the length so that any real head is a seed.
fn setting(input: &[u8]) -> (&'static Rules, usize) {
    (&RULES[input.len() % RULES.len()], 1 + input.len() % 67)
}

/// A request has one outcome, obeys its rules, and agrees with httparse.
pub fn request(input: &[u8]) {
    let (rules, step) = setting(input);
    if let Ok(Some((_, fields))) = harness::request(rules, input, step) {
        harness::assert_sound(rules, &fields, input);
    }
    peer::assert_request_agrees(&harness::request(&RULES[0], input, step), input);
}

/// As [`request`], for a response.
pub fn response(input: &[u8]) {
    let (rules, step) = setting(input);
    if let Ok(Some((_, fields))) = harness::response(rules, Method::Head, input, step) {
        harness::assert_sound(rules, &fields, input);
        assert!(could_begin_response(input));
    }
    peer::assert_response_agrees(&harness::response(&RULES[0], Method::Get, input, step), input);
}

/// A chunked body has one outcome, and its trailers obey the rules.
pub fn chunked(input: &[u8]) {
    let (rules, step) = setting(input);
    harness::chunked(rules, input, step);
}
