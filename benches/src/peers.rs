//! The peers, each called in the fastest way that it offers. A parser returns the head's length.

use std::ffi::CStr;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ptr::null;

use picohttpparser_sys::{phr_header, phr_parse_request, phr_parse_response};

pub(crate) const SLOTS: usize = 64;

#[inline]
pub(crate) fn httparse_request(head: &[u8]) -> Option<usize> {
    let mut slots = [const { MaybeUninit::uninit() }; SLOTS];
    let mut request = httparse::Request::new(&mut []);
    let status = request.parse_with_uninit_headers(head, &mut slots);
    black_box(&request);
    completed(status)
}

#[inline]
pub(crate) fn httparse_response(head: &[u8]) -> Option<usize> {
    let mut slots = [const { MaybeUninit::uninit() }; SLOTS];
    let mut response = httparse::Response::new(&mut []);
    let status = httparse::ParserConfig::default().parse_response_with_uninit_headers(
        &mut response,
        head,
        &mut slots,
    );
    black_box(&response);
    completed(status)
}

fn completed(status: httparse::Result<usize>) -> Option<usize> {
    status.ok().filter(httparse::Status::is_complete).map(httparse::Status::unwrap)
}

#[inline]
pub(crate) fn pico_request(head: &[u8]) -> Option<usize> {
    let mut slots = MaybeUninit::<[phr_header; SLOTS]>::uninit();
    let (mut method, mut method_len, mut path, mut path_len, mut minor, mut count) =
        (null(), 0, null(), 0, 0, SLOTS);
    // SAFETY: it reads `head.len()` bytes, and writes only to the locals and to `count` slots.
    let len = unsafe {
        phr_parse_request(
            head.as_ptr().cast(),
            head.len(),
            &mut method,
            &mut method_len,
            &mut path,
            &mut path_len,
            &mut minor,
            slots.as_mut_ptr().cast(),
            &mut count,
            0,
        )
    };
    len.try_into().ok()
}

#[inline]
pub(crate) fn pico_response(head: &[u8]) -> Option<usize> {
    let mut slots = MaybeUninit::<[phr_header; SLOTS]>::uninit();
    let (mut minor, mut status, mut reason, mut reason_len, mut count) = (0, 0, null(), 0, SLOTS);
    // SAFETY: it reads `head.len()` bytes, and writes only to the locals and to `count` slots.
    let len = unsafe {
        phr_parse_response(
            head.as_ptr().cast(),
            head.len(),
            &mut minor,
            &mut status,
            &mut reason,
            &mut reason_len,
            slots.as_mut_ptr().cast(),
            &mut count,
            0,
        )
    };
    len.try_into().ok()
}

#[inline]
pub(crate) fn strspn(input: &CStr, accept: &CStr) -> usize {
    // SAFETY: both strings end in NUL.
    unsafe { libc::strspn(input.as_ptr(), accept.as_ptr()) }
}

#[inline]
pub(crate) fn strncasecmp(a: &CStr, b: &CStr, len: usize) -> bool {
    // SAFETY: both strings end in NUL.
    unsafe { libc::strncasecmp(a.as_ptr(), b.as_ptr(), len) == 0 }
}
