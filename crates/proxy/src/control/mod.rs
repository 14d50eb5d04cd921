//! The one thread that is not a worker. It resolves names, probes servers and serves the admin
//! endpoint, so that none of that is done twice or takes a worker's time.

mod admin;
mod dns;
mod fleet;
mod probe;
pub(crate) mod status;

use std::io;
use std::net::TcpListener;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use fleet::Fleet;
pub(crate) use fleet::Knowledge;

use crate::net::Mailbox;
use crate::snapshot::Snapshot;

/// How long the start waits for names, so that the first requests find their servers.
const FIRST_LOOK_UP: Duration = Duration::from_secs(2);

/// The control thread, which runs until this is dropped.
pub(crate) struct Control {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Control {
    /// Returns once the workers have been told the first answer for every name.
    pub(crate) fn start(
        snapshot: Arc<Snapshot>,
        mailboxes: Arc<[Mailbox]>,
        admin: Option<TcpListener>,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (publisher, snapshots) = watch::channel(snapshot);
        if let Some(listener) = admin {
            let _inside = runtime.enter();
            listener.set_nonblocking(true)?;
            runtime.spawn(admin::serve(
                tokio::net::TcpListener::from_std(listener)?,
                snapshots,
                Arc::clone(&mailboxes),
            ));
        }
        let (stop, stopped) = oneshot::channel();
        let (unsettled, settled) = mpsc::channel::<()>();
        let thread = thread::Builder::new()
            .name("control".into())
            .spawn(move || {
                runtime.block_on(async {
                    tokio::select! {
                        () = Fleet::new(publisher, mailboxes).run(unsettled) => {}
                        _ = stopped => {}
                    }
                });
            })?;
        // Whether the fleet lets go of its end or the time runs out, the start goes on.
        let _ = settled.recv_timeout(FIRST_LOOK_UP);
        Ok(Self {
            running: Some((stop, thread)),
        })
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}
