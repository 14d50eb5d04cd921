//! The parser's tests. Every input is run on each CPU path, whole and in pieces.

mod chunked;
mod harness;
mod peer;
mod properties;
mod requests;
mod responses;
mod rules;
