//! Why a proxy could not start, or could not take up a new configuration.

use std::error::Error;
use std::{fmt, io};

/// Why a proxy could not start.
#[derive(Debug)]
pub struct StartError {
    what: String,
    cause: String,
}

/// Why a proxy goes on with the configuration that it had.
#[derive(Debug)]
pub struct ReloadError(StartError);

impl StartError {
    pub(crate) fn new(what: impl Into<String>, cause: impl fmt::Display) -> Self {
        Self { what: what.into(), cause: cause.to_string() }
    }

    pub(super) fn listen(address: &dyn fmt::Display, error: &io::Error) -> Self {
        let hint = match error.kind() {
            io::ErrorKind::AddrInUse => {
                "; is another copy of the proxy, or another server, running there?"
            }
            io::ErrorKind::PermissionDenied => {
                "; ports below 1024 need CAP_NET_BIND_SERVICE, and a Unix socket a writable folder"
            }
            _ => "",
        };
        Self::new(format!("cannot listen on {address}"), format_args!("{error}{hint}"))
    }
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.what, self.cause)
    }
}

impl Error for StartError {}

impl ReloadError {
    pub(super) fn new(cause: StartError) -> Self {
        Self(cause)
    }
}

impl fmt::Display for ReloadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for ReloadError {}
