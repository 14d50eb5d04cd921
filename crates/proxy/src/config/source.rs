//! Turns a file's bytes into a TOML document, and names the ways in which editors spoil one.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::ConfigError;

/// Far above any real file; it keeps a mistaken path such as `/dev/zero` from filling memory.
const LARGEST_FILE: u64 = 64 << 20;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// The text of a configuration, and the directory that its relative paths start from.
pub(super) struct Source<'a> {
    pub(super) text: &'a str,
    pub(super) directory: &'a Path,
}

impl<'a> Source<'a> {
    pub(super) fn new(text: &'a str, directory: &'a Path) -> Self {
        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        Self { text, directory }
    }

    pub(super) fn document(&self) -> Result<Spanned<DeValue<'a>>, ConfigError> {
        match DeTable::parse(self.text) {
            Ok(table) => Ok(Spanned::new(table.span(), DeValue::Table(table.into_inner()))),
            Err(error) => Err(self.syntax_error(&error)),
        }
    }

    fn syntax_error(&self, error: &toml::de::Error) -> ConfigError {
        let reason = format!("not valid TOML: {}", error.message());
        let Some(span) = error.span() else {
            return ConfigError::new(reason);
        };
        let (before, after) = self.text.split_at_checked(span.start).unwrap_or_default();
        let line = before.rsplit('\n').next().into_iter().chain(after.lines().next());
        let reason = match line.flat_map(str::chars).find_map(lookalike) {
            Some(hint) => format!("{reason} (this line has {hint})"),
            None => reason,
        };
        ConfigError::new(reason).at(self.text, span.start)
    }
}

/// Describes a character that word processors and web pages put in place of TOML's own.
fn lookalike(character: char) -> Option<&'static str> {
    match character {
        '\u{2018}'..='\u{201f}' => Some("a curly quote; use a straight one"),
        '\u{a0}' | '\u{202f}' => Some("a no-break space; use a plain one"),
        '\u{200b}' | BYTE_ORDER_MARK => Some("an invisible zero-width character; delete it"),
        _ => None,
    }
}

/// Reads a whole file of bounded size.
pub(super) fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(bytes)
}

pub(super) fn read_text(path: &Path) -> Result<String, ConfigError> {
    let bytes = read_bytes(path)
        .map_err(|error| ConfigError::new(format!("cannot read the file: {error}")))?;
    let wide = match bytes[..] {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Some("UTF-32"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some("UTF-16"),
        [1..=0x7f, 0, 1..=0x7f, 0, ..] | [0, 1..=0x7f, 0, 1..=0x7f, ..] => Some("UTF-16"),
        _ => None,
    };
    if let Some(encoding) = wide {
        return Err(ConfigError::new(format!("the file is in {encoding}; save it as UTF-8")));
    }
    String::from_utf8(bytes).map_err(|error| {
        let text = String::from_utf8_lossy(error.as_bytes());
        let source = Source::new(&text, path);
        let offset = error.utf8_error().valid_up_to() - (text.len() - source.text.len());
        ConfigError::new("this byte is not UTF-8; save the file as UTF-8").at(source.text, offset)
    })
}
