//! Runs the command that the arguments ask for, and turns its outcome into an exit code.

mod arguments;
mod failure;
mod source;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use arguments::{Arguments, Command};
use failure::Failure;

pub(crate) fn main() -> ExitCode {
    let Arguments { command, source } = Arguments::parse();
    let Command::Check(check) = command;
    let outcome = check.source(source).and_then(|source| {
        let (_, origin) = source.load()?;
        print(format_args!("{origin}: the configuration is valid"));
        Ok(())
    });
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
