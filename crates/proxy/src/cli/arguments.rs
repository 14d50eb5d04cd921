//! The commands and their help.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use super::Failure;
use super::source::Source;

#[derive(Parser)]
#[command(version, about, subcommand_precedence_over_arg = true)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub(super) command: Command,
    #[command(flatten)]
    pub(super) source: Source,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Check a configuration without opening any socket
    Check(Check),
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
