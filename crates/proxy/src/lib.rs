//! An HTTP reverse proxy that pipelines requests where it pays and is safe.
//!
//! This library is what the `throughline` program runs: load a [`Config`], and start a [`Proxy`].

mod cache;
mod cli;
mod config;
mod control;
mod daemon;
mod engine;
mod filter;
mod front;
mod h1;
mod http2;
mod lifecycle;
mod message;
mod net;
mod proxy;
mod route;
#[cfg(test)]
mod sim;
mod snapshot;
mod store;
mod telemetry;
mod tls;
mod worker;

#[doc(hidden)]
pub use cli::main as program;
pub use config::{Config, ConfigError};
pub use proxy::{Proxy, ReloadError, StartError};
