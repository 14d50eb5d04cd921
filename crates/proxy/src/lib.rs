//! An HTTP reverse proxy that pipelines requests where it pays and is safe.

#[allow(dead_code, unused_imports)]
mod config;
#[allow(dead_code, unused_imports)]
mod route;

pub use config::{Config, ConfigError};
