//! Reads heads that the proxy has written itself: lines of `name: value` that end in CRLF.

use std::iter;

use memchr::memchr;
use throughline_simd::eq_lowercase;

/// One field line.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub(super) name: &'a [u8],
    pub(super) value: &'a [u8],
    /// With its CRLF.
    pub(super) whole: &'a [u8],
}

impl<'a> Line<'a> {
    #[inline]
    pub(super) fn of(whole: &'a [u8]) -> Self {
        let colon = whole.iter().position(|&byte| byte == b':').unwrap_or_default();
        Self { name: &whole[..colon], value: whole[colon + 1..].trim_ascii(), whole }
    }

    /// `name` is in lower case.
    #[inline]
    pub(super) fn is(&self, name: &str) -> bool {
        self.name.len() == name.len() && eq_lowercase(self.name, name.as_bytes())
    }

    pub(super) fn is_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.is(name))
    }
}

/// The request line or status line with its CRLF, and what follows it.
#[inline]
pub(super) fn split_first(head: &[u8]) -> (&[u8], &[u8]) {
    head.split_at(memchr(b'\n', head).map_or(head.len(), |end| end + 1))
}

/// Each line with its CRLF. None is empty.
#[inline]
pub(super) fn whole_lines(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let line;
        (line, rest) = split_first(rest);
        (!line.is_empty()).then_some(line)
    })
}

/// The lines of a head after its first.
pub(super) fn fields(head: &[u8]) -> impl Iterator<Item = Line<'_>> {
    whole_lines(head).skip(1).map(Line::of)
}

pub(super) fn values<'a>(head: &'a [u8], name: &str) -> impl Iterator<Item = &'a [u8]> {
    fields(head).filter(move |line| line.is(name)).map(|line| line.value)
}

pub(super) fn value<'a>(head: &'a [u8], name: &str) -> Option<&'a [u8]> {
    values(head, name).next()
}

/// The trimmed, non-empty members of a list. A separator inside quotes separates nothing.
pub(super) fn members<'a>(list: &'a [u8], separators: &[u8]) -> impl Iterator<Item = &'a [u8]> {
    let (mut quoted, mut escaped) = (false, false);
    let separates = move |byte: &u8| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = quoted,
            b'"' => quoted = !quoted,
            _ => return !quoted && separators.contains(byte),
        }
        false
    };
    list.split(separates).map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

/// Digits and nothing else. A number that is too large counts as the largest.
pub(super) fn number(digits: &[u8]) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.iter().all(u8::is_ascii_digit);
    let push = |sum: u64, digit: &u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
    is_number.then(|| digits.iter().fold(0, push))
}
