//! Fuzzes the request parser.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| throughline_fuzz::request(input));
