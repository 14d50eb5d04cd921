//! Scenarios for the `throughline` program, run as a user would run it.

mod check;
mod demo;
mod http;
mod program;
mod serve;
mod shipped;
