//! Development tasks: benchmarks, interoperability tests and long simulations.

fn main() {}
