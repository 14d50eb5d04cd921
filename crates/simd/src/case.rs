//! Equality that ignores ASCII case.

/// Whether `input`, in ASCII lower case, equals `lower`.
#[inline]
pub fn eq_lowercase(input: &[u8], lower: &[u8]) -> bool {
    input.len() == lower.len()
        && input
            .iter()
            .zip(lower)
            .all(|(a, b)| a.to_ascii_lowercase() == *b)
}

/// Whether the two are equal but for ASCII case.
#[inline]
pub fn eq_ignore_case(a: &[u8], b: &[u8]) -> bool {
    a.eq_ignore_ascii_case(b)
}
