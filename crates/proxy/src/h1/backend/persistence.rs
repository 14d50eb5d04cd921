//! What a response says about the connection that carried it, and about who is on its other end.

use std::str::FromStr;
use std::time::Duration;

use throughline_parser::tokens;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Persistence {
    /// Whether the server will take another request on this connection.
    pub(crate) keep_alive: bool,
    pub(crate) http11: bool,
    /// It has said `Connection: close`, and not merely left the close to be inferred.
    pub(crate) announces_close: bool,
    /// `Keep-Alive: max`: how many more requests it will take.
    pub(crate) requests_left: Option<u32>,
    /// `Keep-Alive: timeout`: how long it keeps an idle connection.
    pub(crate) idle_timeout: Option<Duration>,
    /// Whether every `Server` field names listed software; `None` if there is no such field.
    listed: Option<bool>,
}

impl Persistence {
    pub(super) fn new(keep_alive: bool, http11: bool) -> Self {
        Self { keep_alive, http11, ..Self::default() }
    }

    /// Whether the server frames responses itself, whatever the application behind it does.
    pub(crate) fn is_listed(&self) -> bool {
        self.listed == Some(true)
    }

    #[inline]
    pub(super) fn note_server(&mut self, value: &[u8]) {
        self.listed = Some(self.listed != Some(false) && names_listed_software(value));
    }

    pub(super) fn note_keep_alive(&mut self, value: &[u8]) {
        for parameter in tokens(value) {
            let mut halves = parameter.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
            let (Some(name), Some(amount)) = (halves.next(), halves.next().and_then(number)) else {
                continue;
            };
            if name.eq_ignore_ascii_case(b"max") {
                self.requests_left = Some(amount);
                self.keep_alive &= amount > 0;
            } else if name.eq_ignore_ascii_case(b"timeout") && amount > 0 {
                self.idle_timeout = Some(Duration::from_secs(amount.into()));
            }
        }
    }
}

/// The list behind `pipeline = "auto"`. Each entry needs a case in `cargo xtask interop`.
#[inline]
fn names_listed_software(value: &[u8]) -> bool {
    match value.strip_prefix(b"nginx/") {
        // From 1.19.1 on, nginx discards what an application sends beyond the stated length.
        Some(version) => nginx_version(version).is_some_and(|version| version >= [1, 19, 1]),
        None => value == b"Caddy",
    }
}

/// Reads `1.22.1`, alone or before a comment such as ` (Ubuntu)`.
#[inline]
fn nginx_version(text: &[u8]) -> Option<[u32; 3]> {
    let (mut version, mut part) = ([0_u32; 3], 0);
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' => {
                version[part] = version[part].checked_mul(10)?.checked_add((byte - b'0').into())?
            }
            b'.' if part < 2 => part += 1,
            b' ' if text[at..].starts_with(b" (") && text.ends_with(b")") => break,
            _ => return None,
        }
    }
    (part == 2).then_some(version)
}

fn number<T: FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(servers: &[&str]) -> bool {
        let mut persistence = Persistence::new(true, true);
        servers.iter().for_each(|value| persistence.note_server(value.as_bytes()));
        persistence.is_listed()
    }

    #[test]
    fn only_caddy_and_nginx_from_1_19_1_are_listed() {
        for server in
            ["Caddy", "nginx/1.19.1", "nginx/1.22.1 (Ubuntu)", "nginx/1.100.0", "nginx/2.0.0"]
        {
            assert!(listed(&[server]), "{server}");
        }
        for server in [
            "nginx",
            "nginx/1.19.0",
            "nginx/1.9.15",
            "nginx/1.22",
            "nginx/1.22.1 + Passenger",
            "gunicorn",
        ] {
            assert!(!listed(&[server]), "{server}");
        }
    }

    #[test]
    fn every_server_field_must_be_listed() {
        assert!(listed(&["Caddy", "nginx/1.22.1"]));
        assert!(!listed(&["uvicorn", "Caddy"]));
        assert!(!listed(&["Caddy", "uvicorn"]));
        assert!(!listed(&[]));
    }

    #[test]
    fn keep_alive_parameters_are_read_and_nonsense_is_passed_over() {
        let mut persistence = Persistence::new(true, true);
        persistence.note_keep_alive(b"Timeout = 5, max=x, other, max=100");
        assert_eq!(persistence.idle_timeout, Some(Duration::from_secs(5)));
        assert_eq!((persistence.requests_left, persistence.keep_alive), (Some(100), true));
        persistence.note_keep_alive(b"max=0");
        assert!(!persistence.keep_alive);
    }
}
