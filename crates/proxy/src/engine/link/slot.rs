//! A request's place on a link. It outlives its exchange, because its response will still come.

use std::time::{Duration, Instant};

use throughline_parser::Method;

use crate::engine::ExchangeId;
use crate::engine::exchange::{Request, Sharing};
use crate::engine::pool::{Outlook, PathKind};

pub(super) struct Slot {
    pub(super) exchange: ExchangeId,
    pub(super) method: Method,
    /// `None` if the request travels alone.
    pub(super) kind: Option<PathKind>,
    pub(super) cost: Duration,
    pub(super) is_fast: bool,
    /// It was written while an earlier request was unanswered.
    pub(super) followed: bool,
    /// A server may not have read this request's body, and would take it for the next request.
    pub(super) spoils_link: bool,
    pub(super) wants_websocket: bool,
    leads: Leads,
    /// Where the request begins and ends in the link's stream of bytes, once that is known.
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) sent_at: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Leads {
    Anywhere,
    /// A careless handler may put a body after the 304, unless the server prevents it.
    OnListedServers,
    Never,
}

impl Slot {
    #[inline]
    pub(super) fn new(
        exchange: ExchangeId,
        request: &Request,
        outlook: Option<Outlook>,
        now: Instant,
    ) -> Self {
        let leads = match outlook {
            None | Some(Outlook::Slow) => Leads::Never,
            Some(_) if request.method == Method::Head => Leads::Never,
            Some(_) if request.is_conditional => Leads::OnListedServers,
            Some(_) => Leads::Anywhere,
        };
        Self {
            exchange,
            method: request.method,
            kind: match request.sharing {
                Sharing::Pipelined(kind) => Some(kind),
                Sharing::Alone => None,
            },
            cost: outlook.unwrap_or(Outlook::Unseen).cost(),
            is_fast: outlook.is_some_and(Outlook::is_fast) && leads != Leads::Never,
            followed: false,
            spoils_link: request.has_body() && matches!(request.method, Method::Get | Method::Head),
            wants_websocket: request.wants_websocket,
            leads,
            start: u64::MAX,
            end: u64::MAX,
            sent_at: now,
        }
    }

    #[inline]
    pub(super) fn may_be_followed(&self, listed: bool) -> bool {
        self.leads == Leads::Anywhere || (self.leads == Leads::OnListedServers && listed)
    }

    /// Whether the server may have seen any of it, when `written` bytes have left in all.
    #[inline]
    pub(super) fn is_written(&self, written: u64) -> bool {
        written > self.start
    }
}
