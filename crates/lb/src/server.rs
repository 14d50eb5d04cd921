//! What the configuration says about a server.

/// One entry of the list that a [`Balancer`](crate::Balancer) is built from.
///
/// ```
/// use throughline_lb::Server;
///
/// let servers = [Server::new("10.0.0.1:80").weight(3), Server::new("10.0.0.2:80").backup(true)];
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Server<'a> {
    pub(crate) identity: &'a str,
    pub(crate) weight: u32,
    pub(crate) backup: bool,
}

impl<'a> Server<'a> {
    /// A primary server of weight 1.
    ///
    /// Hashing places keys by `identity`, usually the address, so spell it the same way everywhere.
    pub const fn new(identity: &'a str) -> Self {
        Self { identity, weight: 1, backup: false }
    }

    /// Sets the server's size relative to the others. A server of weight 0 is never picked.
    #[must_use]
    pub const fn weight(self, weight: u32) -> Self {
        Self { weight, ..self }
    }

    /// A backup serves only while every primary server is down.
    #[must_use]
    pub const fn backup(self, backup: bool) -> Self {
        Self { backup, ..self }
    }
}
