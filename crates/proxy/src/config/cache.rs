//! Reads `[cache]`.

use super::quantity::{self, GIB, KIB, buffer_size};
use super::setting::{Result, Setting, keys};

/// The bounds of the one cache that all routes share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CacheLimits {
    pub(crate) size: usize,
    /// Of a body.
    pub(crate) max_object: usize,
}

pub(super) fn limits(table: &Setting) -> Result<CacheLimits> {
    keys!(table => size, max_object);
    let size = size.or(256 << 20, |s| buffer_size(s, 64 * KIB..=1024 * GIB))?;
    let largest = max_object.or((size / 4).min(8 << 20), |s| buffer_size(s, 1..=4 * GIB))?;
    if largest > size {
        return Err(max_object.expected(format_args!(
            "at most `size` ({}), since the cache holds the object",
            quantity::show_size(size as u64)
        )));
    }
    Ok(CacheLimits { size, max_object: largest })
}
