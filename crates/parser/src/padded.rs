//! Lets the vector path look past the end of the input without reading there.

use throughline_simd::{Alphabet, Vectors};

/// The input, as if NUL followed it for ever. No alphabet has NUL, so every scan stops at the end.
///
/// Offsets are 32 bits wide so that adding to one cannot overflow, which saves a check in each use.
#[derive(Clone, Copy)]
pub(crate) struct Padded<'a, V> {
    pub(crate) vectors: V,
    pub(crate) buf: &'a [u8],
    last: &'a [u8; 32],
}

impl<'a, V: Vectors> Padded<'a, V> {
    /// `None` on the portable path, and for an input shorter than a vector.
    #[inline(always)]
    pub(crate) fn new(vectors: Option<V>, buf: &'a [u8]) -> Option<Self> {
        Some(Self { vectors: vectors?, buf, last: buf.last_chunk()? })
    }

    /// The `N` bytes at `at`, if they have all arrived.
    #[inline(always)]
    pub(crate) fn window<const N: usize>(self, at: u32) -> Option<&'a [u8; N]> {
        self.buf.get(at as usize..at as usize + N)?.first_chunk()
    }

    #[inline(always)]
    pub(crate) fn vector(self, at: u32) -> V::Vector {
        match self.window(at) {
            Some(bytes) => self.vectors.load(bytes),
            None => {
                rarely();
                self.vectors.load_after(self.last, at as usize + 32 - self.buf.len())
            }
        }
    }

    /// The bitmap of the 64 bytes at `at`, which is not past the end, that are not in the set.
    #[inline(always)]
    pub(crate) fn stops(self, set: V::AsciiSet, at: u32) -> u64 {
        if let Some([low, high]) = self.window::<64>(at).map(|block| block.as_chunks().0) {
            return self.outside(set, low) | self.outside(set, high) << 32;
        }
        rarely();
        let last = self.outside(set, self.last) | u64::MAX << 32;
        let rest = self.buf.len() - at as usize;
        match self.window(at) {
            Some(low) => self.outside(set, low) | last << (rest - 32),
            None => (last.cast_signed() >> (32 - rest)).cast_unsigned(),
        }
    }

    #[inline(always)]
    fn outside(self, set: V::AsciiSet, bytes: &[u8; 32]) -> u64 {
        self.vectors.outside(self.vectors.load(bytes), set).into()
    }

    /// The offset of the first byte from `start` on that is not ASCII of the alphabet.
    #[inline(always)]
    pub(crate) fn first_stop(self, alphabet: &Alphabet, start: u32) -> u32 {
        let set = self.vectors.ascii_set(alphabet);
        let (mut block, mut width) = (start, 32);
        let mut stops = u64::from(self.vectors.outside(self.vector(block), set));
        while stops == 0 {
            (block, width) = (block + width, 64);
            stops = self.stops(set, block);
        }
        block + stops.trailing_zeros()
    }
}

/// Tells the compiler to keep the branch that calls it out of the way, spills and all.
#[cold]
#[inline]
pub(crate) fn rarely() {}
