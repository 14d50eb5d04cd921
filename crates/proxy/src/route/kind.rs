//! Decides whether a request may be pipelined and whether it may be repeated.

use throughline_parser::Method;

use crate::config::{KindRule, TargetPattern, Upstream};

/// What repeating a request would do (RFC 9110 section 9.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It changes nothing: it may be pipelined and resent.
    Safe,
    /// Twice is the same as once: it may be resent, but travels alone.
    Idempotent,
    /// It travels alone, and is resent only under `retry_non_idempotent`.
    Other,
}

impl Kind {
    #[inline]
    pub(crate) fn of_method(method: Method) -> Self {
        match method {
            Method::Get | Method::Head | Method::Options | Method::Trace => Self::Safe,
            Method::Put | Method::Delete => Self::Idempotent,
            _ => Self::Other,
        }
    }

    /// The kind of a request once the rules of its upstream have had their say.
    pub(super) fn under(upstream: &Upstream, method: Method, text: &[u8], target: &[u8]) -> Self {
        // Applications answer HEAD by running their handler for GET, side effects and all.
        let forbids = |rule: &KindRule| {
            rule.matches(text, target) || method == Method::Head && rule.matches(b"GET", target)
        };
        if upstream.non_idempotent.iter().any(forbids) {
            Self::Other
        } else if upstream.safe.iter().any(|rule| rule.matches(text, target)) {
            Self::Safe
        } else {
            Self::of_method(method)
        }
    }
}

impl KindRule {
    fn matches(&self, method: &[u8], target: &[u8]) -> bool {
        self.method.as_ref().is_none_or(|own| own.as_bytes() == method)
            && match &self.target {
                TargetPattern::Any => true,
                TargetPattern::Exact(whole) => target == whole,
                TargetPattern::StartsWith(start) => target.starts_with(start),
                TargetPattern::EndsWith(end) => target.ends_with(end),
            }
    }
}
