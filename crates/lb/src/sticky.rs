//! Cookie values that name a server without revealing its address.

use std::fmt;

use hmac::{Hmac, Mac};
use sha2::Sha256;

/// Derives each server's [`Token`] from a secret. Instances that share the secret agree on the tokens.
///
/// Derive the tokens when the server list changes, and compare a request's cookie with them.
///
/// ```
/// use throughline_lb::Sticky;
///
/// let sticky = Sticky::new(b"thirty-two random bytes, ideally");
/// let tokens = ["10.0.0.1:80", "10.0.0.2:80"].map(|address| sticky.token(address));
///
/// let cookie = tokens[1].to_string();
/// assert_eq!(tokens.iter().position(|token| token.as_bytes() == cookie.as_bytes()), Some(1));
/// ```
#[derive(Clone)]
pub struct Sticky {
    keyed: Hmac<Sha256>,
}

impl Sticky {
    /// Takes a secret of any length. Whoever guesses it can test guesses of addresses against a token,
    /// so use at least 16 random bytes.
    pub fn new(secret: &[u8]) -> Self {
        Self { keyed: Hmac::new_from_slice(secret).expect("HMAC takes a key of any length") }
    }

    /// The first 128 bits of the HMAC-SHA-256 of `identity`, in every release.
    pub fn token(&self, identity: &str) -> Token {
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        let mac = self.keyed.clone().chain_update(identity).finalize().into_bytes();
        let mut text = [0; Token::LEN];
        for (pair, byte) in text.chunks_exact_mut(2).zip(mac) {
            pair[0] = DIGITS[usize::from(byte >> 4)];
            pair[1] = DIGITS[usize::from(byte & 0xf)];
        }
        Token(text)
    }
}

impl fmt::Debug for Sticky {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sticky").finish_non_exhaustive()
    }
}

/// A server's name in a cookie: lower-case hexadecimal digits, which need no quoting.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token([u8; Self::LEN]);

impl Token {
    /// The length of every token, in bytes.
    pub const LEN: usize = 32;

    /// The token as text.
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("hexadecimal digits are UTF-8")
    }

    /// The token as ASCII bytes.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Token").field(&self.as_str()).finish()
    }
}
