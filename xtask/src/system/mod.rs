//! What the tasks need from Linux: programs, processes, directories and their accounting.

mod cleanup;
mod process;
pub(crate) mod procfs;
mod scratch;
pub(crate) mod tool;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

pub(crate) use process::Process;
pub(crate) use scratch::Scratch;

/// Polls `probe` until it yields a value. `what` completes "waiting for".
pub(crate) fn wait_for<T>(
    what: &str,
    limit: Duration,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let deadline = Instant::now() + limit;
    loop {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        if Instant::now() > deadline {
            bail!("gave up after {limit:?} of waiting for {what}");
        }
        thread::sleep(Duration::from_millis(10));
    }
}
