//! Runs wrk and reads its report.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Signal, kill_process};

use crate::system::tool;

/// What a load generator saw.
#[derive(Debug, PartialEq)]
pub(crate) struct Tally {
    /// All responses.
    pub(crate) responses: u64,
    /// Responses a second, of the requests that the scenario counts.
    pub(crate) rate: f64,
    /// Latency of the same requests, if the generator tells it.
    pub(crate) p99: Option<Duration>,
    /// Failures to connect, read or write, timeouts and error statuses.
    pub(crate) errors: u64,
}

pub(crate) fn run(url: &str, clients: usize, length: Duration) -> Result<Tally> {
    read(&tool::output(&mut command(url, clients, length)?)?)
}

/// Keeps up the load, with these `fields` in each request, for as long as `work` takes.
pub(crate) fn during(
    url: &str,
    clients: usize,
    fields: &[&str],
    work: impl FnOnce() -> Result<()>,
) -> Result<Tally> {
    let mut wrk = command(url, clients, Duration::from_secs(300))?;
    // Long enough that a busy host alone makes no response late.
    wrk.arg("--timeout=10s").args(fields.iter().flat_map(|field| ["--header", field]));
    read(&tool::output_after(&mut wrk, |process| {
        work()?;
        // This makes it report.
        let mut members = process.members()?.into_iter();
        Ok(members.try_for_each(|pid| kill_process(pid, Signal::INT))?)
    })?)
}

fn command(url: &str, clients: usize, length: Duration) -> Result<Command> {
    let mut wrk = tool::WRK.command()?;
    wrk.args([
        "--threads=1",
        "--latency",
        &format!("--connections={clients}"),
        &format!("--duration={}", length.as_secs()),
        url,
    ]);
    Ok(wrk)
}

fn read(report: &str) -> Result<Tally> {
    parse(report).with_context(|| format!("cannot read wrk's report:\n{report}"))
}

fn parse(report: &str) -> Option<Tally> {
    let lines = || report.lines().map(str::trim);
    let after = |prefix| lines().find_map(|line| Some(line.strip_prefix(prefix)?.trim()));
    let (responses, _) = lines().find_map(|line| line.split_once(" requests in "))?;
    let errors = ["Socket errors:", "Non-2xx or 3xx responses:"]
        .into_iter()
        .filter_map(after)
        .flat_map(|counts| counts.split([' ', ',']))
        .filter_map(|word| word.parse::<u64>().ok());
    Some(Tally {
        responses: responses.parse().ok()?,
        rate: after("Requests/sec:")?.parse().ok()?,
        p99: Some(duration(after("99%")?)?),
        errors: errors.sum(),
    })
}

fn duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let microseconds = match unit {
        "us" => 1.0,
        "ms" => 1e3,
        "s" => 1e6,
        _ => return None,
    };
    let microseconds = number.parse::<f64>().ok()? * microseconds;
    Some(Duration::from_micros(microseconds.round() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_failure_in_a_report_is_an_error() {
        let report = "  Latency Distribution
     90%  812.00us
     99%   12.50ms
  4000 requests in 2.00s, 1.00MB read
  Socket errors: connect 1, read 2, write 4, timeout 8
  Non-2xx or 3xx responses: 16
Requests/sec:   2000.50
";
        let expected = Tally {
            responses: 4000,
            rate: 2000.5,
            p99: Some(Duration::from_micros(12_500)),
            errors: 31,
        };
        assert_eq!(parse(report), Some(expected));
    }
}
