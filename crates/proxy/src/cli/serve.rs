//! Runs the proxy until a signal tells it to drain.

use std::io;

use throughline::{Proxy, StartError};
use tokio::runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing::{info, warn};

use super::Failure;
use super::log::Log;

/// Serves with the proxy that `start` returns, logging at `level`.
pub(super) fn serve(
    level: LevelFilter,
    start: impl FnOnce() -> Result<Proxy, StartError>,
) -> Result<(), Failure> {
    let _log = Log::start(level).map_err(|error| Failure::cannot("start the log", &error))?;
    // Caught from before the first connection, so that no signal kills a request.
    let (runtime, mut signals) =
        Signals::catch().map_err(|error| Failure::cannot("catch signals", &error))?;
    let proxy = start().map_err(|error| Failure::Start(error.to_string()))?;

    let outcome = runtime.block_on(async {
        let (name, _) = signals.next().await;
        info!("{name}: finishing the requests in flight; a second signal stops at once");
        tokio::select! {
            drained = tokio::task::spawn_blocking(|| proxy.shutdown()) => {
                drained.map_err(|error| Failure::Start(format!("the drain failed: {error}")))
            }
            (name, number) = signals.next() => {
                warn!("{name}: stopping at once");
                Err(Failure::Interrupted(number))
            }
        }
    });
    // Dropping the runtime would wait for a drain that was cut short.
    runtime.shutdown_background();
    outcome
}

/// The signals that ask the proxy to stop.
struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn catch() -> io::Result<(runtime::Runtime, Self)> {
        let runtime = runtime::Builder::new_current_thread().enable_io().build()?;
        let signals = {
            let _context = runtime.enter();
            Self {
                terminate: signal(SignalKind::terminate())?,
                interrupt: signal(SignalKind::interrupt())?,
            }
        };
        Ok((runtime, signals))
    }

    /// Returns the next signal's name and the number that POSIX gives it.
    async fn next(&mut self) -> (&'static str, u8) {
        tokio::select! {
            _ = self.terminate.recv() => ("SIGTERM", 15),
            _ = self.interrupt.recv() => ("SIGINT", 2),
        }
    }
}
