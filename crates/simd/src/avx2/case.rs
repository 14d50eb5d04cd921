//! Case-blind equality, 32 bytes at a time, with overlapping loads for the tail.

use core::arch::x86_64::*;

use super::load::{array, end_words, half, whole};

/// For 8 to 32 bytes, where a call would cost more than the work: SSE2 inlines into any caller.
///
/// `LOWER` says that `b` is in lower case.
#[inline(always)]
pub(super) fn equal_short<const LOWER: bool>(a: &[u8], b: &[u8]) -> bool {
    let len = a.len();
    // SAFETY: this module is compiled only for targets that have SSE2.
    unsafe {
        let lanes = if len <= 16 {
            equal_lanes::<LOWER>(end_words(a), end_words(b))
        } else {
            let first = equal_lanes::<LOWER>(half(array(a, 0)), half(array(b, 0)));
            let last = equal_lanes::<LOWER>(half(array(a, len - 16)), half(array(b, len - 16)));
            _mm_and_si128(first, last)
        };
        _mm_movemask_epi8(lanes) == 0xffff
    }
}

#[inline]
#[target_feature(enable = "sse2")]
fn equal_lanes<const LOWER: bool>(a: __m128i, b: __m128i) -> __m128i {
    let case_bit = _mm_set1_epi8(0x20);
    let folded = _mm_or_si128(b, case_bit);
    // Moves the letters to the top of the signed range, where one comparison finds them.
    let moved = _mm_add_epi8(if LOWER { b } else { folded }, _mm_set1_epi8(i8::MAX - b'z' as i8));
    let ignored = _mm_and_si128(_mm_cmpgt_epi8(moved, _mm_set1_epi8(i8::MAX - 26)), case_bit);
    _mm_cmpeq_epi8(_mm_or_si128(a, ignored), if LOWER { b } else { _mm_or_si128(b, ignored) })
}

/// For more than 32 bytes.
#[target_feature(enable = "avx2")]
pub(super) fn equal_long<const LOWER: bool>(a: &[u8], b: &[u8]) -> bool {
    let len = a.len();
    let b = &b[..len];
    let mut tally = Tally::<LOWER>::new();
    match len {
        ..=64 => tally.add_ends::<32>(a, b),
        65..=128 => tally.add_ends::<64>(a, b),
        _ => {
            let (mut a_rest, mut b_rest) = (a, b);
            while a_rest.len() > 128 {
                tally.add_block::<128>(a_rest, b_rest, 0);
                if !tally.is_equal() {
                    return false;
                }
                (a_rest, b_rest) = (&a_rest[128..], &b_rest[128..]);
            }
            if a_rest.len() > 64 {
                tally.add_block::<64>(a, b, len - 128);
            }
            tally.add_block::<64>(a, b, len - 64);
        }
    }
    tally.is_equal()
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn equal_folded(bytes: __m256i, pattern: &[u8; 32]) -> u32 {
    _mm256_movemask_epi8(_mm256_cmpeq_epi8(with_case_bit(bytes), whole(pattern))) as u32
}

#[inline]
#[target_feature(enable = "avx2")]
fn with_case_bit(bytes: __m256i) -> __m256i {
    _mm256_or_si256(bytes, _mm256_set1_epi8(0x20))
}

/// Two inputs are equal if only case bits differ, and only in letters. Both facts accumulate lane
/// by lane, which takes fewer instructions than converting either side.
struct Tally<const LOWER: bool> {
    differing_bits: __m256i,
    /// The greatest distance from `a` of a byte that differed: 25 at most for a letter.
    farthest: __m256i,
}

impl<const LOWER: bool> Tally<LOWER> {
    #[inline]
    #[target_feature(enable = "avx2")]
    fn new() -> Self {
        Self { differing_bits: _mm256_setzero_si256(), farthest: _mm256_setzero_si256() }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn add(&mut self, a: __m256i, b: __m256i) {
        let difference = _mm256_xor_si256(a, b);
        let distance =
            _mm256_sub_epi8(if LOWER { b } else { with_case_bit(b) }, _mm256_set1_epi8(b'a' as i8));
        self.differing_bits = _mm256_or_si256(self.differing_bits, difference);
        // The sign instruction zeroes the lanes that do not differ.
        self.farthest = _mm256_max_epu8(self.farthest, _mm256_sign_epi8(distance, difference));
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn add_block<const N: usize>(&mut self, a: &[u8], b: &[u8], at: usize) {
        let (a, b) = (array::<N>(a, at), array::<N>(b, at));
        for (a, b) in a.as_chunks().0.iter().zip(b.as_chunks().0) {
            self.add(whole(a), whole(b));
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn add_ends<const N: usize>(&mut self, a: &[u8], b: &[u8]) {
        self.add_block::<N>(a, b, 0);
        self.add_block::<N>(a, b, a.len() - N);
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn is_equal(&self) -> bool {
        let other_bits = _mm256_andnot_si256(_mm256_set1_epi8(0x20), self.differing_bits);
        let faults =
            _mm256_or_si256(other_bits, _mm256_subs_epu8(self.farthest, _mm256_set1_epi8(25)));
        _mm256_testz_si256(faults, faults) != 0
    }
}
