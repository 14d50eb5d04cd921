//! Compares our verdict on a head with httparse's, allowing only the differences in the README.
//!
//! The fuzz targets share this file.

use throughline_parser::{ErrorKind, Field, Request, Response, Version};

use crate::harness::{Outcome, SLOTS};

pub(crate) fn assert_request_agrees(ours: &Outcome<Request>, input: &[u8]) {
    let mut slots = [httparse::EMPTY_HEADER; SLOTS];
    let mut theirs = httparse::Request::new(&mut slots);
    let verdict = theirs.parse(input);
    let Some((head, fields)) = accepted(ours, verdict, input) else {
        return;
    };
    if str::from_utf8(head.target.of(input)).is_err() {
        return assert_eq!(verdict, Err(httparse::Error::Token));
    }
    assert_eq!(verdict, Ok(httparse::Status::Complete(head.len)), "{}", input.escape_ascii());
    assert_eq!(theirs.method.map(str::as_bytes), Some(head.method_span.of(input)));
    assert_eq!(theirs.path.map(str::as_bytes), Some(head.target.of(input)));
    assert_eq!(theirs.version, Some((head.version == Version::Http11).into()));
    assert_same_fields(fields, theirs.headers, input);
}

pub(crate) fn assert_response_agrees(ours: &Outcome<Response>, input: &[u8]) {
    let mut slots = [httparse::EMPTY_HEADER; SLOTS];
    let mut theirs = httparse::Response::new(&mut slots);
    let verdict = httparse::ParserConfig::default()
        .allow_spaces_after_header_name_in_responses(true)
        .parse_response(&mut theirs, input);
    if matches!(input, [b'\r' | b'\n', ..]) || input.get(9) == Some(&b'0') {
        return assert!(ours.is_err());
    }
    let Some((head, fields)) = accepted(ours, verdict, input) else {
        return;
    };
    assert_eq!(verdict, Ok(httparse::Status::Complete(head.len)), "{}", input.escape_ascii());
    assert_eq!(theirs.code, Some(head.status));
    let reason = Some(head.reason.of(input)).filter(|reason| reason.is_ascii());
    assert_eq!(theirs.reason.map(str::as_bytes), Some(reason.unwrap_or_default()));
    assert_same_fields(fields, theirs.headers, input);
}

/// Our head if we accept it. If only httparse does, the reason must be a check that it lacks.
fn accepted<'a, T>(
    ours: &'a Outcome<T>,
    theirs: httparse::Result<usize>,
    input: &[u8],
) -> Option<&'a (T, Vec<Field>)> {
    use ErrorKind::*;
    let listed = match ours {
        Ok(Some(head)) => return Some(head),
        Ok(None) => false,
        Err(error) => matches!(
            error.kind(),
            Target
                | TargetTooLong
                | HeadTooLarge
                | MissingHost
                | RepeatedHost
                | InvalidHost
                | InvalidContentLength
                | DifferingContentLength
                | LengthWithTransferEncoding
                | TransferEncodingInHttp10
                | InvalidTransferEncoding
                | UnsupportedTransferCoding
                | InvalidConnection
        ),
    };
    assert!(listed || !theirs.is_ok_and(|status| status.is_complete()), "{}", input.escape_ascii());
    None
}

fn assert_same_fields(ours: &[Field], theirs: &[httparse::Header<'_>], input: &[u8]) {
    let ours: Vec<_> =
        ours.iter().map(|field| (field.name.of(input), field.value.of(input))).collect();
    let theirs: Vec<_> = theirs.iter().map(|field| (field.name.as_bytes(), field.value)).collect();
    assert_eq!(ours, theirs);
}
