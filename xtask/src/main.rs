//! Development tasks: benchmarks, interoperability tests and long simulations.

mod bench;
mod browser;
mod certificate;
mod deb;
mod h2load;
mod http;
mod interop;
mod metrics;
mod servers;
mod sim;
mod soak;
mod system;
mod workspace;
mod wrk;

use std::process::ExitCode;

use clap::Parser;

/// Development tasks for Throughline.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Race Throughline against no proxy, nginx and HAProxy
    Bench(bench::Options),
    /// Build a Debian package in target/debian
    Deb(deb::Options),
    /// Test Throughline against real backends and clients
    Interop(interop::Options),
    /// Run the deterministic simulation over many seeds, or replay one
    Sim(sim::Options),
    /// Run mixed, checked traffic for a long time, while servers die and settings change
    Soak(soak::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Bench(options) => bench::run(&options),
        Task::Deb(options) => deb::run(&options),
        Task::Interop(options) => interop::run(&options),
        Task::Sim(options) => sim::run(&options),
        Task::Soak(options) => soak::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
