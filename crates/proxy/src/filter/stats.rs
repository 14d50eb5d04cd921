//! What each worker counts about its filter, beyond the refusals.

use super::Ground;
use crate::telemetry::Cell;

#[derive(Default)]
pub(crate) struct FilterStats {
    /// What rules that only report would have refused, in the order of [`Ground::ALL`].
    pub(crate) reports: [Cell; Ground::ALL.len()],
    pub(crate) bans: Cell,
    /// Entries that made way for another before their time.
    pub(crate) evicted: Cell,
    /// Entries that there was no room for.
    pub(crate) untracked: Cell,
}
