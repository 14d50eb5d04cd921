//! End-to-end tests of the proxy over real sockets.
