//! Which instruction set this process uses.

use core::fmt;
use core::sync::atomic::{AtomicU8, Ordering};

/// An implementation of this crate's operations. All give the same answers.
///
/// ```
/// println!("scanning with {}", throughline_simd::CpuPath::current());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CpuPath {
    /// Tables and machine words, on any target.
    Portable = 1,
    /// 32 bytes at a time, on x86-64 with AVX2, BMI1 and BMI2.
    Avx2,
}

/// A `CpuPath` that the CPU supports, or zero before the first use.
static CURRENT: AtomicU8 = AtomicU8::new(0);

impl CpuPath {
    /// The path in use: the fastest that the CPU supports, unless another was selected.
    ///
    /// ```
    /// assert!(throughline_simd::CpuPath::current().is_supported());
    /// ```
    #[inline]
    pub fn current() -> Self {
        match CURRENT.load(Ordering::Relaxed) {
            2 => Self::Avx2,
            1 => Self::Portable,
            _ => Self::detect(),
        }
    }

    /// Makes the whole process use the portable path from now on.
    ///
    /// ```
    /// # use throughline_simd::CpuPath;
    /// CpuPath::force_portable();
    /// assert_eq!(CpuPath::current().to_string(), "portable");
    /// ```
    pub fn force_portable() {
        CURRENT.store(Self::Portable as u8, Ordering::Relaxed);
    }

    /// Whether this CPU and operating system can run the path.
    ///
    /// ```
    /// assert!(throughline_simd::CpuPath::Portable.is_supported());
    /// ```
    pub fn is_supported(self) -> bool {
        match self {
            Self::Portable => true,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => crate::avx2::is_supported(),
            #[cfg(not(target_arch = "x86_64"))]
            _ => false,
        }
    }

    #[cold]
    fn detect() -> Self {
        let best = if Self::Avx2.is_supported() {
            Self::Avx2
        } else {
            Self::Portable
        };
        CURRENT.store(best as u8, Ordering::Relaxed);
        best
    }
}

impl fmt::Display for CpuPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Portable => "portable",
            Self::Avx2 => "AVX2",
        })
    }
}
