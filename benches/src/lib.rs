//! Microbenchmarks of the libraries against their peers.
