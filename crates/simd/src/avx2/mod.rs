//! The AVX2 path: its detection, and the token through which safe code reaches it.

mod case;
mod load;
mod prefix;

use core::arch::x86_64::*;

use crate::vectors::sealed::Sealed;
use crate::{Alphabet, CpuPath, Routine, Vectors};

/// Proof that the CPU has AVX2, BMI1 and BMI2.
#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

impl Avx2 {
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        (CpuPath::current() == CpuPath::Avx2).then_some(Self(()))
    }

    #[inline]
    pub(crate) fn run<R: Routine>(self, routine: R) -> R::Output {
        #[target_feature(enable = "avx2,bmi1,bmi2")]
        fn enabled<R: Routine>(avx2: Avx2, routine: R) -> R::Output {
            routine.run(Some(avx2))
        }
        // SAFETY: `self` proves the features.
        unsafe { enabled(self, routine) }
    }

    /// For 8 bytes or more.
    #[inline]
    pub(crate) fn prefix_len(self, alphabet: &Alphabet, input: &[u8]) -> usize {
        // SAFETY: `self` proves the features.
        unsafe { prefix::prefix_len(alphabet, input) }
    }

    /// For equal lengths of 8 bytes or more.
    #[inline(always)]
    pub(crate) fn equal<const LOWER: bool>(self, a: &[u8], b: &[u8]) -> bool {
        // SAFETY: `self` proves the features.
        unsafe {
            if a.len() <= 32 {
                case::equal_short::<LOWER>(a, b)
            } else {
                case::equal_long::<LOWER>(a, b)
            }
        }
    }
}

impl Sealed for Avx2 {}

impl Vectors for Avx2 {
    type Vector = __m256i;

    type AsciiSet = __m256i;

    #[inline(always)]
    fn load(self, bytes: &[u8; 32]) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe { load::whole(bytes) }
    }

    #[inline(always)]
    fn load_after(self, bytes: &[u8; 32], skip: usize) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe { load::after(bytes, skip) }
    }

    #[inline(always)]
    fn ascii_set(self, alphabet: &Alphabet) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe { load::twice(&alphabet.rows[0]) }
    }

    #[inline(always)]
    fn outside(self, vector: __m256i, set: __m256i) -> u32 {
        // SAFETY: `self` proves the features.
        unsafe { prefix::outside_ascii(vector, set) }
    }

    #[inline(always)]
    fn equal_folded(self, vector: __m256i, pattern: &[u8; 32]) -> u32 {
        // SAFETY: `self` proves the features.
        unsafe { case::equal_folded(vector, pattern) }
    }
}

/// Asks the CPU itself, since `core` has no feature detection.
#[allow(unused_unsafe, reason = "CPUID is safe to call only in recent compilers")]
pub(crate) fn is_supported() -> bool {
    const OSXSAVE_AND_AVX: u32 = 1 << 27 | 1 << 28;
    const XMM_AND_YMM_STATE: u64 = 1 << 1 | 1 << 2;
    const BMI1_AVX2_AND_BMI2: u32 = 1 << 3 | 1 << 5 | 1 << 8;
    // Neither an enclave nor Miri can run CPUID.
    if cfg!(any(target_env = "sgx", miri)) {
        return cfg!(all(
            target_feature = "avx2",
            target_feature = "bmi1",
            target_feature = "bmi2"
        ));
    }
    // SAFETY: every x86-64 CPU has CPUID, and XGETBV runs only once OSXSAVE has been seen.
    unsafe {
        __cpuid(0).eax >= 7
            && __cpuid(1).ecx & OSXSAVE_AND_AVX == OSXSAVE_AND_AVX
            && _xgetbv(0) & XMM_AND_YMM_STATE == XMM_AND_YMM_STATE
            && __cpuid_count(7, 0).ebx & BMI1_AVX2_AND_BMI2 == BMI1_AVX2_AND_BMI2
    }
}
