//! A range of the caller's buffer.

/// A range of bytes, as offsets from the start of the buffer that was parsed.
///
/// It borrows nothing, so the buffer may grow or move while spans are kept.
///
/// ```
/// let span = throughline_parser::Span::new(4, 9);
/// assert_eq!(span.of(b"GET /shop HTTP/1.1"), b"/shop");
/// assert_eq!((span.start(), span.end(), span.len(), span.is_empty()), (4, 9, 5, false));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    /// No bytes, at offset zero.
    pub const EMPTY: Self = Self { start: 0, end: 0 };

    /// The bytes from `start` up to, and not including, `end`.
    ///
    /// # Panics
    ///
    /// If `start` is past `end`, or `end` does not fit 32 bits.
    #[inline]
    pub const fn new(start: usize, end: usize) -> Self {
        assert!(start <= end && end <= u32::MAX as usize, "a span runs forwards within 4 GiB");
        Self::within(start, end)
    }

    /// For offsets into a buffer that the parser has already cut to 32 bits.
    #[inline(always)]
    pub(crate) const fn within(start: usize, end: usize) -> Self {
        debug_assert!(start <= end);
        Self { start: start as u32, end: end as u32 }
    }

    /// The offset of the first byte.
    #[inline]
    pub const fn start(self) -> usize {
        self.start as usize
    }

    /// The offset just past the last byte.
    #[inline]
    pub const fn end(self) -> usize {
        self.end as usize
    }

    /// The number of bytes.
    #[inline]
    pub const fn len(self) -> usize {
        (self.end - self.start) as usize
    }

    /// Whether it covers no bytes.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// The bytes that it covers.
    ///
    /// # Panics
    ///
    /// If `buf` is too short, and so not the buffer that was parsed.
    #[inline]
    pub fn of(self, buf: &[u8]) -> &[u8] {
        &buf[self.start()..self.end()]
    }
}
