//! An operator's name for the stored responses that are to go.

use super::key::{path_of, push_url};
use super::policy::split_url;

pub(crate) struct Purge {
    /// As a key has it. Without a host it begins with its slash, and stands for every host.
    url: Vec<u8>,
    is_prefix: bool,
}

impl Purge {
    /// `url` is an `http` or `https` URL, or only a path.
    pub(crate) fn new(url: &str, is_prefix: bool) -> Result<Self, String> {
        let bare = url.split('#').next().unwrap_or_default().as_bytes();
        let parts = match bare {
            [b'/', ..] => Some((&[][..], bare)),
            _ => split_url(bare).filter(|(host, _)| !host.is_empty() && !host.contains(&b'@')),
        };
        let Some((host, target)) = parts.filter(|_| !url.contains(char::is_whitespace)) else {
            return Err(format!(
                "expected a URL such as https://example.com/page, or a path such as /page, found {url:?}"
            ));
        };
        let mut url = Vec::new();
        push_url(host, target, &mut url);
        Ok(Self { url, is_prefix })
    }

    /// The one URL that it names, if it names only one.
    pub(super) fn only(&self) -> Option<&[u8]> {
        (!self.is_prefix && !self.url.starts_with(b"/")).then_some(&self.url)
    }

    pub(super) fn covers(&self, url: &[u8]) -> bool {
        let url = if self.url.starts_with(b"/") { path_of(url) } else { url };
        if self.is_prefix { url.starts_with(&self.url) } else { url == self.url }
    }
}
