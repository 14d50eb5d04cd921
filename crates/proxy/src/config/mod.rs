//! TOML in, a validated immutable snapshot out.

mod model;

pub use model::Config;
pub(crate) use model::*;
