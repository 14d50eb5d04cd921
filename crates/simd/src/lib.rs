//! Byte alphabets and case-blind comparison with AVX2.
//!
#![doc = include_str!("../README.md")]
#![no_std]

mod alphabet;
// A target without SSE2 is a kernel, which does not save vector registers.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[allow(unsafe_code)]
mod avx2;
mod case;
mod path;
mod vectors;

pub use alphabet::Alphabet;
pub use case::{eq_ignore_case, eq_lowercase};
pub use path::CpuPath;
pub use vectors::{Routine, Vectors, dispatch};
