//! HTTP/1 on the wire: towards clients, and towards backends.

mod backend;
mod body;
mod client;
mod slots;

pub(crate) use backend::{Arrival, Persistence, ReceivedHead, ResponseReader};
pub(crate) use body::{BodyDecoder, Encoding, Piece};
pub(crate) use client::{Client, Outlet};
pub(crate) use slots::FieldSlots;
