//! Byte alphabets and case-blind comparison with AVX2.
#![no_std]

mod alphabet;
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod avx2;
mod case;
mod path;
mod portable;

pub use alphabet::Alphabet;
pub use case::{eq_ignore_case, eq_lowercase};
pub use path::CpuPath;
