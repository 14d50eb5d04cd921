//! The crate's behaviour through its public interface. Every random choice is seeded.

mod allocation;
mod budget;
mod every_policy;
mod fleet;
mod hash;
mod health;
mod latency;
mod least_loaded;
mod round_robin;
mod sticky;
