//! The field names that the parser recognises.

use throughline_simd::eq_lowercase;

use crate::hint::Hints;

macro_rules! known_fields {
    ($($variant:ident $name:literal,)*) => {
        /// A field name that servers and proxies act on, recognised in any case.
        ///
        /// A later release may recognise more, so find any other field by its name alone, without
        /// first testing for [`Known::Other`].
        ///
        /// ```
        /// use throughline_parser::Known;
        ///
        /// assert_eq!(Known::of(b"CONTENT-length"), Known::ContentLength);
        /// assert_eq!(Known::of(b"Content_Length"), Known::Other);
        /// assert_eq!(Known::ETag.name(), Some("etag"));
        /// ```
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum Known {
            /// Any other name.
            #[default]
            Other,
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Known {
            pub(crate) const NAMED: &[(Self, &str)] = &[$((Self::$variant, $name),)*];
            const PATTERNS: &[[u8; 32]] = &[[0; 32], $(pattern($name),)*];
        }
    };
}

known_fields! {
    Host "host",
    ContentLength "content-length",
    TransferEncoding "transfer-encoding",
    Connection "connection",
    Upgrade "upgrade",
    Expect "expect",
    KeepAlive "keep-alive",
    ProxyConnection "proxy-connection",
    Te "te",
    Trailer "trailer",
    Authorization "authorization",
    Accept "accept",
    Cookie "cookie",
    MaxForwards "max-forwards",
    Via "via",
    Forwarded "forwarded",
    XForwardedFor "x-forwarded-for",
    XForwardedProto "x-forwarded-proto",
    XForwardedHost "x-forwarded-host",
    IfMatch "if-match",
    IfNoneMatch "if-none-match",
    IfModifiedSince "if-modified-since",
    IfUnmodifiedSince "if-unmodified-since",
    IfRange "if-range",
    Date "date",
    Server "server",
    ContentType "content-type",
    ETag "etag",
}

impl Known {
    /// Recognises a field name.
    #[inline]
    pub fn of(name: &[u8]) -> Self {
        let mut candidates = const { &Hints::KNOWN }.of(name).candidates();
        candidates
            .find(|known| known.name().is_some_and(|lower| eq_lowercase(name, lower.as_bytes())))
            .unwrap_or_default()
    }

    /// The name in lower case; `None` for [`Known::Other`].
    #[inline]
    pub const fn name(self) -> Option<&'static str> {
        match self {
            Self::Other => None,
            _ => Some(Self::NAMED[self as usize - 1].1),
        }
    }

    /// The start of this field's line in lower case, up to the colon, and then zeros.
    #[inline(always)]
    pub(crate) fn pattern(self) -> &'static [u8; 32] {
        &Self::PATTERNS[self as usize]
    }

    /// Whether the parser itself acts on the value.
    #[inline(always)]
    pub(crate) const fn is_noted(self) -> bool {
        matches!(
            self,
            Self::Host
                | Self::ContentLength
                | Self::TransferEncoding
                | Self::Connection
                | Self::Upgrade
                | Self::Expect
        )
    }
}

const fn pattern(name: &str) -> [u8; 32] {
    let mut pattern = [0; 32];
    pattern.split_at_mut(name.len()).0.copy_from_slice(name.as_bytes());
    pattern[name.len()] = b':';
    pattern
}
