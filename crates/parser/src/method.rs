//! The request methods that change how a message is read or handled.

/// A request method. Methods are case-sensitive (RFC 9110 §9.1).
///
/// ```
/// use throughline_parser::Method;
///
/// assert_eq!(Method::of(b"HEAD"), Method::Head);
/// assert_eq!(Method::of(b"PROPFIND"), Method::Other);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    /// `GET`
    Get,
    /// `HEAD`
    Head,
    /// `POST`
    Post,
    /// `PUT`
    Put,
    /// `DELETE`
    Delete,
    /// `OPTIONS`
    Options,
    /// `TRACE`
    Trace,
    /// `CONNECT`
    Connect,
    /// `PATCH`
    Patch,
    /// Any other; [`Request::method_span`](crate::Request::method_span) has its name.
    Other,
}

impl Method {
    /// Recognises a method's name.
    #[inline]
    pub const fn of(name: &[u8]) -> Self {
        match name {
            b"GET" => Self::Get,
            b"HEAD" => Self::Head,
            b"POST" => Self::Post,
            b"PUT" => Self::Put,
            b"DELETE" => Self::Delete,
            b"OPTIONS" => Self::Options,
            b"TRACE" => Self::Trace,
            b"CONNECT" => Self::Connect,
            b"PATCH" => Self::Patch,
            _ => Self::Other,
        }
    }
}
