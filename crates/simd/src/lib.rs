//! Byte alphabets and case-blind comparison with AVX2.
