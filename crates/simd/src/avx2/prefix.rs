//! Tests 32 bytes against an alphabet at once, by the two shuffles of Tempesta FW.
//!
//! A byte's low nibble looks up a row of the alphabet's bitmap, and its high nibble picks the bit.

use core::arch::x86_64::*;

use super::load::{array, end_words, half, twice, whole};
use crate::Alphabet;

#[target_feature(enable = "avx2,bmi1,bmi2")]
pub(super) fn prefix_len(alphabet: &Alphabet, input: &[u8]) -> usize {
    let [low, high] = &alphabet.rows;
    if *high == [0; 16] {
        Matcher::<false> { low: twice(low), high: _mm256_setzero_si256() }.prefix_len(input)
    } else {
        Matcher::<true> { low: twice(low), high: twice(high) }.prefix_len(input)
    }
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn outside_ascii(bytes: __m256i, low: __m256i) -> u32 {
    zeros(Matcher::<false> { low, high: _mm256_setzero_si256() }.members(bytes))
}

/// An alphabet's rows. Without `HIGH` it has no byte over 0x7F, and one shuffle is saved.
#[derive(Clone, Copy)]
struct Matcher<const HIGH: bool> {
    low: __m256i,
    high: __m256i,
}

impl<const HIGH: bool> Matcher<HIGH> {
    #[inline]
    #[target_feature(enable = "avx2,bmi1,bmi2")]
    fn prefix_len(self, input: &[u8]) -> usize {
        let len = input.len();
        if len <= 32 {
            let (ends, width) = if len < 16 {
                (_mm256_zextsi128_si256(end_words(input)), 8)
            } else {
                (_mm256_set_m128i(half(array(input, len - 16)), half(array(input, 0))), 16)
            };
            let outside = u64::from(zeros(self.members(ends)));
            let first = outside & ((1 << width) - 1);
            return (first | (outside >> width) << (len - width) | 1 << len).trailing_zeros()
                as usize;
        }
        // Callers often pass a long buffer with a short match, so the first vector goes alone.
        if let Some(found) = self.find(array(input, 0)) {
            return found;
        }
        let mut rest = &input[32..];
        while let Some(after) = self.skip::<128>(rest) {
            rest = after;
        }
        rest = self.skip::<64>(rest).unwrap_or(rest);
        while let Some((bytes, after)) = rest.split_first_chunk() {
            if let Some(found) = self.find(bytes) {
                return len - rest.len() + found;
            }
            rest = after;
        }
        // The last vector overlaps bytes that are known to be members.
        len - 32 + self.find(array(input, len - 32)).unwrap_or(32)
    }

    #[inline]
    #[target_feature(enable = "avx2,bmi1")]
    fn find(self, bytes: &[u8; 32]) -> Option<usize> {
        let outside = zeros(self.members(whole(bytes)));
        (outside != 0).then_some(outside.trailing_zeros() as usize)
    }

    /// What follows the first `N` bytes, if there are that many and all are members.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn skip<const N: usize>(self, input: &[u8]) -> Option<&[u8]> {
        let (block, after) = input.split_first_chunk::<N>()?;
        let mut least = _mm256_set1_epi8(-1);
        for bytes in block.as_chunks().0 {
            least = _mm256_min_epu8(least, self.members(whole(bytes)));
        }
        (zeros(least) == 0).then_some(after)
    }

    /// Zero in exactly the lanes whose byte is not a member.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn members(self, bytes: __m256i) -> __m256i {
        // A shuffle gives zero for an index over 0x7F, so each table answers for its own half.
        let mut rows = _mm256_shuffle_epi8(self.low, bytes);
        if HIGH {
            let flipped = _mm256_xor_si256(bytes, _mm256_set1_epi8(i8::MIN));
            rows = _mm256_or_si256(rows, _mm256_shuffle_epi8(self.high, flipped));
        }
        let high_nibbles = _mm256_and_si256(_mm256_srli_epi16(bytes, 4), _mm256_set1_epi8(0x0f));
        let bits = _mm256_set1_epi64x(i64::from_le_bytes([1, 2, 4, 8, 16, 32, 64, 128]));
        _mm256_and_si256(rows, _mm256_shuffle_epi8(bits, high_nibbles))
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn zeros(lanes: __m256i) -> u32 {
    _mm256_movemask_epi8(_mm256_cmpeq_epi8(lanes, _mm256_setzero_si256())) as u32
}
