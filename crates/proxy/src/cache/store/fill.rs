//! A body on its way into the store.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::{Cache, Charge};

/// What is first set aside for a body of unknown length.
const FIRST_GUESS: usize = 4096;

pub(crate) struct Fill {
    bytes: Vec<u8>,
    /// For the capacity of `bytes`.
    charge: Charge,
}

impl Fill {
    /// `None` if a body of this length is too large, or there is no room for it.
    pub(crate) fn new(cache: &Cache, length: Option<u64>) -> Option<Self> {
        let mut fill = Self { bytes: Vec::new(), charge: Charge::nothing(&cache.budget) };
        let length = length.unwrap_or(0);
        (cache.admits(length) && fill.grow(cache, length as usize)).then_some(fill)
    }

    /// Takes all of `data` or none of it, and says which.
    pub(crate) fn push(&mut self, cache: &Cache, data: &[u8]) -> bool {
        let needed = self.bytes.len() + data.len();
        if needed > self.charge.amount() {
            let most = cache.max_object.load(Relaxed);
            let ample = (needed + needed / 2).max(FIRST_GUESS).min(most);
            if needed > most || !self.grow(cache, ample) {
                return false;
            }
        }
        self.bytes.extend_from_slice(data);
        true
    }

    /// The body, which keeps its charge for as long as any part of it is in use.
    pub(crate) fn finish(mut self) -> Bytes {
        self.bytes.shrink_to_fit();
        self.charge.lower_to(self.bytes.len());
        Bytes::from_owner(self)
    }

    fn grow(&mut self, cache: &Cache, capacity: usize) -> bool {
        let more = capacity - self.charge.amount();
        cache.charge(&mut self.charge, more)
            && self.bytes.try_reserve_exact(capacity - self.bytes.len()).is_ok()
    }
}

impl AsRef<[u8]> for Fill {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
