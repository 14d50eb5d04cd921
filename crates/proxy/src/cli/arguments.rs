//! The commands and their help.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use super::Failure;
use super::source::Source;

const EXAMPLES: &str = "\
Examples:
  throughline demo
  throughline --listen 127.0.0.1:8080 --to 127.0.0.1:3000 127.0.0.1:3001
  throughline check proxy.toml
  throughline --config proxy.toml

SIGTERM or Ctrl-C lets the requests in flight finish; a second one stops at once.";

#[derive(Parser)]
#[command(version, about, after_help = EXAMPLES, subcommand_precedence_over_arg = true)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub(super) command: Option<Command>,
    #[command(flatten)]
    pub(super) source: Source,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Check a configuration without opening any socket
    Check(Check),
    /// Run the proxy before two built-in backends on loopback, and print what to try
    Demo,
}

#[derive(Args)]
pub(super) struct Check {
    /// The same as --config FILE
    #[arg(conflicts_with_all = ["config", "listen", "to"])]
    file: Option<PathBuf>,
    #[command(flatten)]
    source: Source,
}

impl Check {
    /// What to check. Adding `check` to either end of a command line checks what it would run.
    pub(super) fn source(self, before_command: Source) -> Result<Source, Failure> {
        let own = self.file.map_or(self.source, Source::file);
        match (own.is_given(), before_command.is_given()) {
            (true, true) => Err(Failure::Usage("check takes only one configuration".into())),
            (true, false) => Ok(own),
            (false, _) => Ok(before_command),
        }
    }
}
