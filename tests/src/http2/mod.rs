//! Scripted HTTP/2 peers, by prior knowledge: a [`Connection`] to the proxy, or a [`Backend`].
//!
//! They speak in frames, so that a test can break the rules and decide when a window opens, and so
//! that the proxy's HTTP/2 library is not its own judge. A [`Stream`]'s window opens only as the
//! test reads from it. Fields are given as `"name: value"`.

mod backend;
mod connection;
mod endpoint;
mod frame;
mod stream;

pub use backend::{Backend, Call};
pub use connection::Connection;
pub use frame::{Code, Frame, GoAway, PREFACE, Setting};
pub use stream::Stream;
