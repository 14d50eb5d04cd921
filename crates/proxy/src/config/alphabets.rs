//! Reads `[alphabets]`, which narrows the bytes that the parser accepts from clients.

use throughline_parser::{Alphabet, Rules};

use super::Limits;
use super::setting::{Result, Setting, keys};

pub(super) fn request_rules(table: &Setting, limits: &Limits) -> Result<Rules> {
    keys!(table => preset, method, target, header_name, header_value, headers);
    let presets = [("web", Rules::web()), ("rfc", Rules::rfc())];
    let preset = preset.or(Rules::web(), |s| s.choice(&presets, &[]))?;
    let mut rules = preset
        .clone()
        .with_max_target(limits.max_target)
        .with_max_head(limits.max_head)
        .with_method(narrow(&method, preset.method())?)
        .with_target(narrow(&target, preset.target())?)
        .with_field_name(narrow(&header_name, preset.field_name())?)
        .with_field_value(narrow(&header_value, preset.field_value())?);
    if !rules.target().contains(b'/') {
        return Err(
            target.error("this refuses `/`, and so every request; expected it to be allowed")
        );
    }
    for header in headers.entries()? {
        let alphabet = narrow(&header.value, rules.field(header.name.as_bytes()))?;
        rules = rules.with_field(header.name, alphabet).map_err(|error| header.error(error))?;
    }
    Ok(rules)
}

fn narrow(table: &Setting, base: &Alphabet) -> Result<Alphabet> {
    keys!(table => allow, deny);
    let allowed = allow.or(*base, |s| set(s, base))?;
    let denied = deny.or(Alphabet::EMPTY, |s| set(s, &Alphabet::ALL))?;
    match base.intersection(&allowed).difference(&denied) {
        Alphabet::EMPTY => Err(table.error("this refuses every byte; expected some to be allowed")),
        alphabet => Ok(alphabet),
    }
}

/// Reads ranges and literal characters. A range may reach beyond `base`, but whoever names a
/// character that is outside it expects an effect that it would not have.
fn set(setting: &Setting, base: &Alphabet) -> Result<Alphabet> {
    let what = r#"ASCII characters such as "@{}", or one range such as "a-z" or "0x80-0xff""#;
    let mut set = Alphabet::EMPTY;
    for item in setting.one_or_more()? {
        if let Some((first, last)) = item.as_text().and_then(range) {
            set = set.with_range(first, last);
            continue;
        }
        let bytes = item.text(what, literal)?;
        if let Some(byte) = bytes.iter().find(|&&byte| !base.contains(byte)) {
            return Err(item.error(format_args!(
                "`{}` is already refused here, and `allow` can only narrow",
                byte.escape_ascii()
            )));
        }
        set = set.with(&bytes);
    }
    Ok(set)
}

fn range(text: &str) -> Option<(u8, u8)> {
    let (first, last) = match *text.as_bytes() {
        [first @ b'a'..=b'z', b'-', last @ b'a'..=b'z']
        | [first @ b'A'..=b'Z', b'-', last @ b'A'..=b'Z']
        | [first @ b'0'..=b'9', b'-', last @ b'0'..=b'9'] => (first, last),
        _ => {
            let (first, last) = text.split_once('-')?;
            (hex_byte(first)?, hex_byte(last)?)
        }
    };
    (first <= last).then_some((first, last))
}

/// Refuses what looks like a range gone wrong, such as "a-z0-9", rather than take it literally.
fn literal(text: &str) -> Option<Vec<u8>> {
    if let Some(byte) = hex_byte(text) {
        return Some(vec![byte]);
    }
    let bytes = text.as_bytes();
    let has_range = bytes.windows(3).any(|three| {
        let is_flanked = three[0].is_ascii_alphanumeric() && three[2].is_ascii_alphanumeric();
        three[1] == b'-' && (is_flanked || bytes.len() == 3)
    });
    let is_plain = !text.is_empty() && text.is_ascii() && !has_range && !text.contains("0x");
    is_plain.then(|| bytes.to_vec())
}

fn hex_byte(text: &str) -> Option<u8> {
    u8::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}
