//! What a rule has against a request or a connection, and what the client is then told.

use std::fmt;
use std::time::Duration;

use super::Part;

/// Which kind of rule it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ground {
    Denied,
    Alphabet,
    Banned,
    Connections,
    ConnectionRate,
    RequestRate,
}

/// As much of an enforced objection as the client gets to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    pub(crate) ground: Ground,
    /// Seconds; 0 if waiting will not help.
    pub(crate) retry_after: u32,
}

/// It displays as a phrase for the operator, in printable ASCII.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Objection<'a> {
    pub(crate) block: Block,
    pub(crate) report_only: bool,
    /// For an alphabet: where, and which byte.
    stranger: Option<(&'a Part, u8)>,
}

impl Ground {
    pub(crate) const ALL: [Self; 6] = [
        Self::Denied,
        Self::Alphabet,
        Self::Banned,
        Self::Connections,
        Self::ConnectionRate,
        Self::RequestRate,
    ];

    /// The status, the `reason` in metrics and logs, and a line for the client.
    pub(crate) fn words(self) -> (u16, &'static str, &'static str) {
        match self {
            Self::Denied => (403, "denied", "this address is not allowed"),
            Self::Alphabet => (400, "alphabet", "the request has a byte that is not allowed"),
            Self::Banned => (429, "banned", "this address is banned for a while"),
            Self::Connections => (429, "connection_limit", "this client has too many connections"),
            Self::ConnectionRate => (429, "connection_rate", "this client connects too often"),
            Self::RequestRate => (429, "request_rate", "this client sends too many requests"),
        }
    }

    /// Whether it counts towards a ban.
    pub(super) fn is_offence(self) -> bool {
        !matches!(self, Self::Denied | Self::Banned)
    }
}

impl<'a> Objection<'a> {
    pub(super) fn denied(report_only: bool) -> Self {
        Self {
            block: Block { ground: Ground::Denied, retry_after: 0 },
            report_only,
            stranger: None,
        }
    }

    pub(super) fn stranger(part: &'a Part, byte: u8, report_only: bool) -> Self {
        let block = Block { ground: Ground::Alphabet, retry_after: 0 };
        Self { block, report_only, stranger: Some((part, byte)) }
    }

    /// One that lapses after `wait`. That is rounded up, so that a client that obeys is served.
    pub(super) fn passing(ground: Ground, wait: Duration, report_only: bool) -> Self {
        let retry_after = wait.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(u32::MAX);
        Self { block: Block { ground, retry_after }, report_only, stranger: None }
    }

    /// The first that is enforced, or else the first.
    pub(super) fn gravest(mut all: impl Iterator<Item = Self>) -> Option<Self> {
        let first = all.next()?;
        if first.report_only { all.find(|it| !it.report_only).or(Some(first)) } else { Some(first) }
    }
}

impl fmt::Display for Objection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stranger {
            Some((part, byte)) => write!(f, "`{}` is not allowed in {part}", byte.escape_ascii()),
            None => f.write_str(self.block.ground.words().2),
        }
    }
}
