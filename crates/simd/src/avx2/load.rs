//! Every read of memory on the AVX2 path. Each goes through an array, so none can leave its slice.

use core::arch::x86_64::*;

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn whole(bytes: &[u8; 32]) -> __m256i {
    // SAFETY: the array has 32 bytes, and the load needs no alignment.
    unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) }
}

#[inline]
#[target_feature(enable = "sse2")]
pub(super) fn half(bytes: &[u8; 16]) -> __m128i {
    // SAFETY: the array has 16 bytes, and the load needs no alignment.
    unsafe { _mm_loadu_si128(bytes.as_ptr().cast()) }
}

/// The `N` bytes at `at`, which the caller knows to be there.
#[inline(always)]
pub(super) fn array<const N: usize>(input: &[u8], at: usize) -> &[u8; N] {
    input[at..].first_chunk().expect("the length was checked")
}

/// The same 16 bytes in both halves, as a shuffle needs its table.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn twice(bytes: &[u8; 16]) -> __m256i {
    _mm256_broadcastsi128_si256(half(bytes))
}

/// The bytes after the first `skip`, followed by zeros.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn after(bytes: &[u8; 32], skip: usize) -> __m256i {
    /// The shuffle indices 0 to 15, among others that select zero.
    const SLIDE: &[u8; 64] = &{
        let (mut slide, mut index) = ([0x80; 64], 0);
        while index < 16 {
            slide[16 + index] = index as u8;
            index += 1;
        }
        slide
    };
    let skip = skip.min(32);
    // A shuffle stays within each half, so the bytes that change halves need a second one.
    let staying = _mm256_shuffle_epi8(whole(bytes), twice(array(SLIDE, 16 + skip)));
    let crossing = _mm_shuffle_epi8(half(array(bytes, 16)), half(array(SLIDE, skip)));
    _mm256_or_si256(staying, _mm256_zextsi128_si256(crossing))
}

/// The first 8 and the last 8 bytes of an input of 8 to 16.
#[inline]
#[target_feature(enable = "sse2")]
pub(super) fn end_words(input: &[u8]) -> __m128i {
    let word = |at| i64::from_le_bytes(*array(input, at));
    _mm_set_epi64x(word(input.len() - 8), word(0))
}
