//! The AVX2 path.

use core::arch::x86_64::*;

use crate::{Alphabet, CpuPath};

/// Proof that the CPU has AVX2.
#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub(crate) fn current() -> Option<Self> {
        (CpuPath::current() == CpuPath::Avx2).then_some(Self(()))
    }

    pub(crate) fn prefix_len(self, alphabet: &Alphabet, input: &[u8]) -> usize {
        // SAFETY: `self` proves AVX2.
        unsafe { prefix_len(alphabet, input) }
    }
}

#[allow(unused_unsafe)]
pub(crate) fn is_supported() -> bool {
    // SAFETY: every x86-64 CPU has CPUID, and XGETBV runs only once OSXSAVE is seen.
    unsafe {
        __cpuid(0).eax >= 7
            && __cpuid(1).ecx >> 27 & 3 == 3
            && _xgetbv(0) & 6 == 6
            && __cpuid_count(7, 0).ebx & 0x128 == 0x128
    }
}

#[target_feature(enable = "avx2")]
fn prefix_len(alphabet: &Alphabet, input: &[u8]) -> usize {
    // SAFETY: each row is 16 bytes.
    let [low, high] = alphabet
        .rows
        .map(|row| unsafe { _mm256_broadcastsi128_si256(_mm_loadu_si128(row.as_ptr().cast())) });
    let bits = _mm256_set1_epi64x(0x8040_2010_0804_0201_u64 as i64);
    let (blocks, tail) = input.as_chunks::<32>();
    for (index, block) in blocks.iter().enumerate() {
        // SAFETY: the block is 32 bytes.
        let bytes = unsafe { _mm256_loadu_si256(block.as_ptr().cast()) };
        let flipped = _mm256_xor_si256(bytes, _mm256_set1_epi8(-128));
        let row = _mm256_or_si256(
            _mm256_shuffle_epi8(low, bytes),
            _mm256_shuffle_epi8(high, flipped),
        );
        let bit = _mm256_shuffle_epi8(
            bits,
            _mm256_and_si256(_mm256_srli_epi16(bytes, 4), _mm256_set1_epi8(15)),
        );
        let misses = _mm256_movemask_epi8(_mm256_cmpeq_epi8(
            _mm256_and_si256(row, bit),
            _mm256_setzero_si256(),
        ));
        if misses != 0 {
            return index * 32 + misses.trailing_zeros() as usize;
        }
    }
    blocks.len() * 32 + crate::portable::prefix_len(alphabet, tail)
}
