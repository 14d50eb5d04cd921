//! The path that builds and runs on any target.

use crate::Alphabet;

#[inline]
pub(crate) fn prefix_len(alphabet: &Alphabet, input: &[u8]) -> usize {
    input
        .iter()
        .position(|&byte| !alphabet.contains(byte))
        .unwrap_or(input.len())
}
