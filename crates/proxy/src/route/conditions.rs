//! What a route asks of a request besides its host and path.

use std::net::IpAddr;

use ipnet::IpNet;
use throughline_simd::eq_lowercase;

use super::Regex;
use crate::message::RequestHead;

/// All must hold. An empty list asks for nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Conditions {
    /// Any one of them.
    pub(crate) methods: Vec<String>,
    pub(crate) scheme: Option<Scheme>,
    /// Any one of them.
    pub(crate) clients: Vec<IpNet>,
    pub(crate) fields: Vec<FieldCondition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }
}

/// Who sent a request and how, as far as trusted proxies have said.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub(crate) address: IpAddr,
    pub(crate) scheme: Scheme,
}

#[derive(Clone, Debug)]
pub(crate) struct FieldCondition {
    /// In lower case.
    pub(crate) name: String,
    pub(crate) test: FieldTest,
}

/// A test of a value passes if any line of the field passes it.
#[derive(Clone, Debug)]
pub(crate) enum FieldTest {
    Present,
    Absent,
    /// Never empty.
    OneOf(Vec<String>),
    Matches(Regex),
}

impl Conditions {
    pub(super) fn is_empty(&self) -> bool {
        self.methods.is_empty() && self.fields.is_empty() && !self.asks_about_caller()
    }

    pub(super) fn hold(&self, head: &RequestHead<'_>, caller: impl Fn() -> Caller) -> bool {
        let is_method = |own: &String| own.as_bytes() == head.method_text;
        (self.methods.is_empty() || self.methods.iter().any(is_method))
            && (!self.asks_about_caller() || self.admit(caller()))
            && self.fields.iter().all(|field| field.holds(head))
    }

    fn asks_about_caller(&self) -> bool {
        self.scheme.is_some() || !self.clients.is_empty()
    }

    fn admit(&self, caller: Caller) -> bool {
        let is_within = |network: &IpNet| network.contains(&caller.address);
        self.scheme.is_none_or(|own| own == caller.scheme)
            && (self.clients.is_empty() || self.clients.iter().any(is_within))
    }
}

impl FieldCondition {
    fn holds(&self, head: &RequestHead<'_>) -> bool {
        let mut values = (head.fields.iter())
            .filter(|field| eq_lowercase(field.name.of(head.bytes), self.name.as_bytes()))
            .map(|field| field.value.of(head.bytes));
        match &self.test {
            FieldTest::Absent => values.next().is_none(),
            test => values.any(|value| test.passes(value)),
        }
    }
}

impl FieldTest {
    pub(super) fn passes(&self, value: &[u8]) -> bool {
        match self {
            Self::Present => true,
            Self::Absent => false,
            Self::OneOf(wanted) => wanted.iter().any(|wanted| wanted.as_bytes() == value),
            Self::Matches(regex) => regex.is_match(value),
        }
    }
}
