//! The ways in which the program fails, and their exit codes.

use std::io::{self, Write};

use throughline::ConfigError;

pub(super) enum Failure {
    /// The arguments or the configuration are at fault, so trying again will not help.
    Usage(String),
    /// The system refused something, such as a port or a thread.
    Start(String),
    /// A second signal, with this number, cut the drain short.
    Interrupted(u8),
}

impl Failure {
    pub(super) fn cannot(action: &str, error: &io::Error) -> Self {
        Self::Start(format!("cannot {action}: {error}"))
    }

    pub(super) fn exit_code(&self) -> u8 {
        match self {
            Self::Start(_) => 1,
            // The same as for the usage errors that clap finds.
            Self::Usage(_) => 2,
            // What a shell reports for a process that the signal killed.
            Self::Interrupted(signal) => 128 + signal,
        }
    }

    pub(super) fn report(&self) {
        if let Self::Usage(message) | Self::Start(message) = self {
            let _ = writeln!(io::stderr(), "error: {message}");
        }
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::Usage(error.to_string())
    }
}
