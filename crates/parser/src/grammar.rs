//! The byte classes of the RFCs, and the grammars that the `rfc` preset enforces.

use core::net::{IpAddr, SocketAddr};

use throughline_simd::Alphabet;

use crate::field::items;
use crate::{Error, ErrorKind, Field, Known, Rules};

const ALPHANUMERIC: Alphabet =
    Alphabet::range(b'0', b'9').with_range(b'A', b'Z').with_range(b'a', b'z');
const VISIBLE: Alphabet = Alphabet::range(0x21, 0x7e);
/// RFC 3986 §2.2 and §2.3: sub-delims and unreserved.
const URI_PLAIN: Alphabet = ALPHANUMERIC.with(b"-._~!$&'()*+,;=");

/// RFC 9110 §5.6.2.
pub(crate) const TOKEN: Alphabet = ALPHANUMERIC.with(b"!#$%&'*+-.^_`|~");
/// RFC 9110 §5.5; a reason phrase has the same bytes.
pub(crate) const TEXT: Alphabet = VISIBLE.with(b" \t").with_range(0x80, 0xff);
pub(crate) const WEB_TARGET: Alphabet = TEXT.without(b" \t#");
/// RFC 3986 §3.3 and §3.4, and the brackets of an IPv6 authority.
pub(crate) const RFC_TARGET: Alphabet = URI_PLAIN.with(b"%:@/?[]");
/// RFC 3986 §3.2.2, less the comma, which is how two `Host` fields look once joined.
pub(crate) const REG_NAME: Alphabet = URI_PLAIN.with(b"%").without(b",");
/// RFC 6265 §4.1.1.
const COOKIE_OCTET: Alphabet = VISIBLE.without(b"\",;\\");
/// RFC 9110 §8.8.3.
const ETAG_CHAR: Alphabet = TEXT.without(b" \t\"");

/// The fields that [`check_grammar`] has a grammar for.
pub(crate) const EXACT_FIELDS: &[Known] =
    &[Known::Cookie, Known::ETag, Known::IfMatch, Known::IfNoneMatch, Known::XForwardedFor];

/// Refuses a value that breaks its field's grammar, if the rules ask for that.
#[inline]
pub(crate) fn check_grammar(rules: &Rules, field: &Field, buf: &[u8]) -> Result<(), Error> {
    if rules.is_exact() && !obeys_grammar(field.known, field.value.of(buf)) {
        return Err(ErrorKind::FieldValue.at(field.value.start()));
    }
    Ok(())
}

fn obeys_grammar(known: Known, value: &[u8]) -> bool {
    match known {
        Known::Cookie => is_cookie_string(value),
        Known::ETag => after_entity_tag(value).is_some_and(<[u8]>::is_empty),
        Known::IfMatch | Known::IfNoneMatch => value == b"*" || is_entity_tag_list(value),
        Known::XForwardedFor => items(value).all(is_node),
        _ => true,
    }
}

/// The offset of the first bracket or broken escape in a path and query.
pub(crate) fn path_fault(path: &[u8]) -> Option<usize> {
    const UNREMARKABLE: Alphabet = Alphabet::ALL.without(b"%[]");
    let mut rest = skip(&UNREMARKABLE, path);
    while rest.starts_with(b"%") && !is_broken_escape(rest) {
        rest = skip(&UNREMARKABLE, &rest[3..]);
    }
    (!rest.is_empty()).then(|| path.len() - rest.len())
}

/// Whether the bytes begin with a `%` that two hexadecimal digits do not follow.
pub(crate) fn is_broken_escape(bytes: &[u8]) -> bool {
    match bytes {
        [b'%', high, low, ..] => !(high.is_ascii_hexdigit() && low.is_ascii_hexdigit()),
        _ => bytes.starts_with(b"%"),
    }
}

pub(crate) fn parses_as<T: core::str::FromStr>(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| text.parse::<T>().is_ok())
}

fn skip<'a>(alphabet: &Alphabet, bytes: &'a [u8]) -> &'a [u8] {
    &bytes[alphabet.prefix_len(bytes)..]
}

/// RFC 6265 §4.2.1.
fn is_cookie_string(mut value: &[u8]) -> bool {
    while let Some(rest) = after_cookie_pair(value) {
        match rest.strip_prefix(b"; ") {
            Some(next) => value = next,
            None => return rest.is_empty(),
        }
    }
    false
}

fn after_cookie_pair(pair: &[u8]) -> Option<&[u8]> {
    pair.first().filter(|&&byte| TOKEN.contains(byte))?;
    let value = skip(&TOKEN, pair).strip_prefix(b"=")?;
    match value.strip_prefix(b"\"") {
        Some(quoted) => skip(&COOKIE_OCTET, quoted).strip_prefix(b"\""),
        None => Some(skip(&COOKIE_OCTET, value)),
    }
}

fn after_entity_tag(bytes: &[u8]) -> Option<&[u8]> {
    let opaque = bytes.strip_prefix(b"W/").unwrap_or(bytes).strip_prefix(b"\"")?;
    skip(&ETAG_CHAR, opaque).strip_prefix(b"\"")
}

/// A tag may hold commas, so the list cannot be split first.
fn is_entity_tag_list(mut rest: &[u8]) -> bool {
    let mut separated = true;
    loop {
        (rest, separated) = match rest {
            [] => return true,
            [b',', rest @ ..] => (rest, true),
            [b' ' | b'\t', rest @ ..] => (rest, separated),
            _ => match after_entity_tag(rest) {
                Some(rest) if separated => (rest, false),
                _ => return false,
            },
        };
    }
}

/// No RFC defines `X-Forwarded-For`; its items are addresses, perhaps with a port, or `unknown`.
fn is_node(node: &[u8]) -> bool {
    parses_as::<IpAddr>(node) || parses_as::<SocketAddr>(node) || node == b"unknown"
}
