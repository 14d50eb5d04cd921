//! Runs the command that the arguments ask for, and turns its outcome into an exit code.

mod arguments;
mod demo;
mod failure;
mod log;
mod serve;
mod source;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use throughline::Proxy;

use arguments::{Arguments, Command};
use failure::Failure;

pub(crate) fn main() -> ExitCode {
    let Arguments { command, source } = Arguments::parse();
    let outcome = match command {
        None => source
            .load()
            .and_then(|(config, _)| serve::serve(config.log_level(), || Proxy::start(config))),
        Some(Command::Check(check)) => check.source(source).and_then(|source| {
            let (_, origin) = source.load()?;
            print(format_args!("{origin}: the configuration is valid"));
            Ok(())
        }),
        Some(Command::Demo) if source.is_given() => Err(Failure::Usage(
            "demo takes no --config, --listen or --to".into(),
        )),
        Some(Command::Demo) => demo::run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            failure.report();
            ExitCode::from(failure.exit_code())
        }
    }
}

/// Like `println!`, but a reader that has gone away is no reason to stop.
fn print(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}
