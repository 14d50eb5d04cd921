//! `runtime.steering`: which worker gets a new connection.

use super::Pin;
use super::setting::{Result, Setting};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Steering {
    /// Whichever the kernel gives it to.
    Hash,
    /// The one that is pinned to the CPU that received it.
    Cpu,
    /// The one that accepts it, unless another has clearly less to do.
    LeastLoaded,
}

pub(super) fn read(setting: &Setting, pin: &Pin) -> Result<Steering> {
    const CHOICES: &[(&str, Steering)] = &[
        ("hash", Steering::Hash),
        ("cpu", Steering::Cpu),
        ("least_loaded", Steering::LeastLoaded),
    ];
    match setting.choice(CHOICES)? {
        Steering::Cpu if *pin == Pin::Never => {
            Err(setting.error(r#""cpu" needs pinned workers, but `pin` is false"#))
        }
        steering => Ok(steering),
    }
}
