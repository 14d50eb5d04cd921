//! A table that tells, from a name's first letter and length, whether it needs a closer look.

use throughline_simd::Vectors;

use crate::Known;

/// What a name might be. Names share entries, so a hint is always confirmed against the name.
#[derive(Clone, Copy)]
pub(crate) struct Hint {
    known: Known,
    flags: u8,
}

const KNOWN: u8 = 1;
const OWN_ALPHABET: u8 = 1 << 1;
const GRAMMAR: u8 = 1 << 2;

impl Hint {
    /// Which field the name is, given the first 32 bytes of its line.
    #[inline(always)]
    pub(crate) fn confirm<V: Vectors>(self, vectors: V, line: V::Vector, name_len: usize) -> Known {
        if spells(vectors, line, name_len, self.known) {
            return self.known;
        }
        match twin(self.known) {
            Some(twin) if spells(vectors, line, name_len, twin) => twin,
            _ => Known::Other,
        }
    }

    /// The known fields that the name can be.
    #[inline]
    pub(crate) fn candidates(self) -> impl Iterator<Item = Known> {
        [Some(self.known), twin(self.known)].into_iter().flatten()
    }

    #[inline(always)]
    pub(crate) fn has_own_rule(self) -> bool {
        self.flags > KNOWN
    }

    #[inline(always)]
    pub(crate) fn has_own_alphabet(self) -> bool {
        self.flags & OWN_ALPHABET != 0
    }

    #[inline(always)]
    pub(crate) fn has_grammar(self) -> bool {
        self.flags & GRAMMAR != 0
    }

    #[inline(always)]
    pub(crate) fn is_plain(self) -> bool {
        self.flags == 0
    }
}

#[derive(Clone)]
pub(crate) struct Hints([Hint; 32 * 32]);

impl Hints {
    /// The known fields, none with a rule of its own.
    pub(crate) const KNOWN: Self = {
        let mut hints = [Hint { known: Known::Other, flags: 0 }; 32 * 32];
        let mut rest = Known::NAMED;
        while let [(known, name), after @ ..] = rest {
            let hint = &mut hints[index_of(name.as_bytes())];
            if matches!(hint.known, Known::Other) {
                *hint = Hint { known: *known, flags: KNOWN };
            } else {
                assert!(matches!(twin(hint.known), Some(twin) if twin as u8 == *known as u8));
            }
            rest = after;
        }
        Self(hints)
    };

    #[inline(always)]
    pub(crate) fn get(&self, first: u8, len: usize) -> Hint {
        self.0[index(first, len)]
    }

    #[inline]
    pub(crate) fn of(&self, name: &[u8]) -> Hint {
        self.0[index_of(name)]
    }

    pub(crate) const fn add_own_alphabet(&mut self, name: &[u8]) {
        self.0[index_of(name)].flags |= OWN_ALPHABET;
    }

    pub(crate) const fn add_grammar(&mut self, name: &[u8]) {
        self.0[index_of(name)].flags |= GRAMMAR;
    }
}

/// The other known field with the same first letter and length.
#[inline(always)]
const fn twin(known: Known) -> Option<Known> {
    match known {
        Known::IfMatch => Some(Known::IfRange),
        _ => None,
    }
}

/// The pattern's colon matches too only if the lengths are equal.
#[inline(always)]
fn spells<V: Vectors>(vectors: V, line: V::Vector, name_len: usize, known: Known) -> bool {
    vectors.equal_folded(line, known.pattern()).trailing_ones() as usize > name_len
}

/// The remainder drops the letter's case bit.
#[inline(always)]
const fn index(first: u8, len: usize) -> usize {
    (first as usize * 32 + len) % (32 * 32)
}

#[inline]
const fn index_of(name: &[u8]) -> usize {
    match name.first() {
        Some(first) => index(*first, name.len()),
        None => 0,
    }
}
