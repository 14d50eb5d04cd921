//! Real threads and sockets under the workers, on tokio.

mod accept;
mod bell;
mod bind;
mod host;
mod mail;
mod reserve;
mod sockets;
mod sys;
mod thread;

pub(crate) use accept::Capacity;
pub(crate) use bind::Binding;
pub(crate) use host::{raise_file_limit, worker_cpus};
pub(crate) use mail::{Letter, Mailbox};
pub(crate) use thread::WorkerThread;
