//! The ID by which a request can be found in our log and in the backend's.

use std::ops::Deref;

use throughline_simd::{Alphabet, eq_ignore_case};

use crate::message::RequestHead;

/// Enough for UUIDs, base64 and the trace IDs of cloud balancers, and nothing that needs escaping.
static WELL_FORMED: Alphabet =
    Alphabet::range(b'0', b'9').with_range(b'a', b'z').with_range(b'A', b'Z').with(b"-_.:=+/@");
const LONGEST: usize = 128;

pub(super) enum RequestId<'a> {
    Given(&'a [u8]),
    /// Hexadecimal digits. They tell requests apart, and are no secret.
    Made([u8; 32]),
}

impl<'a> RequestId<'a> {
    /// The client's, if it sent exactly one field called `name` and that is well formed.
    pub(super) fn of(head: &RequestHead<'a>, name: &str, random: &mut fastrand::Rng) -> Self {
        let mut given = head
            .fields
            .iter()
            .filter(|field| eq_ignore_case(field.name.of(head.bytes), name.as_bytes()))
            .map(|field| field.value.of(head.bytes));
        match (given.next(), given.next()) {
            (Some(id), None)
                if (1..=LONGEST).contains(&id.len()) && WELL_FORMED.prefix_len(id) == id.len() =>
            {
                Self::Given(id)
            }
            _ => Self::Made(hex_digits(random.u128(..))),
        }
    }
}

/// In a shape that the compiler turns into a few vector instructions.
fn hex_digits(bits: u128) -> [u8; 32] {
    const LOW_HALVES: u128 = u128::from_ne_bytes([0x0f; 16]);
    let mut digits = [0; 32];
    digits[..16].copy_from_slice(&(bits & LOW_HALVES).to_le_bytes());
    digits[16..].copy_from_slice(&((bits >> 4) & LOW_HALVES).to_le_bytes());
    digits.map(|digit| digit + if digit < 10 { b'0' } else { b'a' - 10 })
}

impl Deref for RequestId<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Given(id) => id,
            Self::Made(id) => id,
        }
    }
}
