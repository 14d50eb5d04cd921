//! Copies parsed heads into the types of the `http` crate.

use http::header::{HOST, HeaderMap, HeaderName, HeaderValue};

use crate::{Field, Request, Response, Version};

impl Request {
    /// This head as an [`http::Request`], from the buffer and slots that it was parsed with.
    ///
    /// An authority in the target replaces the `Host` field (RFC 9112 §3.2.2).
    ///
    /// ```
    /// use throughline_parser::{Field, RequestParser, Rules};
    ///
    /// let (buf, mut fields) = (b"PUT http://b.test/x HTTP/1.1\r\nHost: a.test\r\n\r\n", [Field::EMPTY; 8]);
    /// let head = RequestParser::new().parse(&Rules::web(), buf, &mut fields)?.complete().unwrap();
    /// let request = head.to_http(buf, &fields)?;
    /// assert_eq!((request.method().as_str(), request.uri().path()), ("PUT", "/x"));
    /// assert_eq!(request.headers()["host"], "b.test");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `http` refuses a byte that the rules allowed, such as `<` in a target.
    pub fn to_http(&self, buf: &[u8], fields: &[Field]) -> Result<http::Request<()>, http::Error> {
        let builder =
            http::Request::builder().method(self.method_span.of(buf)).uri(self.target.of(buf));
        let mut request = builder.version(self.version.into()).body(())?;
        *request.headers_mut() = to_header_map(buf, &fields[..self.field_count])?;
        if let Some(host) = self.host {
            request.headers_mut().try_insert(HOST, HeaderValue::from_bytes(host.of(buf))?)?;
        }
        Ok(request)
    }
}

impl Response {
    /// This head as an [`http::Response`], from the buffer and slots that it was parsed with.
    ///
    /// ```
    /// use throughline_parser::{Field, Method, ResponseParser, Rules};
    ///
    /// let (buf, mut fields) = (b"HTTP/1.0 404 Gone\r\nVia: a\r\nVia: b\r\n\r\n", [Field::EMPTY; 8]);
    /// let status = ResponseParser::new().parse(&Rules::web(), Method::Get, buf, &mut fields)?;
    /// let response = status.complete().unwrap().to_http(buf, &fields)?;
    /// assert_eq!((response.status().as_u16(), response.version()), (404, http::Version::HTTP_10));
    /// assert!(response.headers().get_all("via").iter().eq(["a", "b"].iter()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `http` refuses a byte that the rules allowed.
    pub fn to_http(&self, buf: &[u8], fields: &[Field]) -> Result<http::Response<()>, http::Error> {
        let mut response =
            http::Response::builder().status(self.status).version(self.version.into()).body(())?;
        *response.headers_mut() = to_header_map(buf, &fields[..self.field_count])?;
        Ok(response)
    }
}

/// Fields, such as a trailer's, as an [`http::HeaderMap`].
///
/// ```
/// use throughline_parser::{Field, Known, Span, to_header_map};
///
/// let field = Field::new(Span::new(0, 6), Span::new(8, 9), Known::Other);
/// assert_eq!(to_header_map(b"Digest: 7", &[field])?["digest"], "7");
/// # Ok::<(), http::Error>(())
/// ```
///
/// # Errors
///
/// If `http` refuses a byte that the rules allowed, or there are more fields than a map can hold.
pub fn to_header_map(buf: &[u8], fields: &[Field]) -> Result<HeaderMap, http::Error> {
    let mut map = HeaderMap::try_with_capacity(fields.len())?;
    for field in fields {
        map.try_append(
            HeaderName::from_bytes(field.name.of(buf))?,
            HeaderValue::from_bytes(field.value.of(buf))?,
        )?;
    }
    Ok(map)
}

impl From<Version> for http::Version {
    fn from(version: Version) -> Self {
        match version {
            Version::Http10 => Self::HTTP_10,
            Version::Http11 => Self::HTTP_11,
        }
    }
}
