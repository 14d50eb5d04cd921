//! The field names that the parser recognises.

use throughline_simd::eq_lowercase;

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

        const NAMES: &[(Known, &str)] = &[$((Known::$variant, $name),)*];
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
        NAMES
            .iter()
            .find(|(_, lower)| eq_lowercase(name, lower.as_bytes()))
            .map_or(Self::Other, |entry| entry.0)
    }

    /// The name in lower case; `None` for [`Known::Other`].
    pub const fn name(self) -> Option<&'static str> {
        match self {
            Self::Other => None,
            _ => Some(NAMES[self as usize - 1].1),
        }
    }
}
