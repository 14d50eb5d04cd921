#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod balancer;
mod budget;
mod candidate;
mod health;
mod latency;
mod mix;
mod rise_fall;
mod server;
mod sticky;

pub use balancer::{Balancer, Policy, hash_key};
pub use budget::RetryBudget;
pub use candidate::{Candidate, Load, Share};
pub use health::{Health, may_eject};
pub use latency::PeakEwma;
pub use rise_fall::RiseFall;
pub use server::Server;
pub use sticky::{Sticky, Token};
