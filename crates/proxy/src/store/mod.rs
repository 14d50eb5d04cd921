//! Containers that keep per-connection and per-request state without allocating in steady state.

mod alarms;
mod slab;

pub(crate) use alarms::{Alarms, Watch};
pub(crate) use slab::{Key, SideTable, Slab};
