//! Reads the files that become the bodies of responses, each once however many routes name it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::error::alternatives;
use super::quantity::{KIB, show_size};
use super::setting::{Result, Setting};
use super::{edits, source};
use crate::route::{Page, Syntax, Template, Variable};

/// A page with variables is written out for each response that shows it.
const LARGEST: u64 = 256 * KIB;

const TYPES: [(&str, &str, Syntax); 6] = [
    ("html", "text/html; charset=utf-8", Syntax::Markup),
    ("htm", "text/html; charset=utf-8", Syntax::Markup),
    ("json", "application/json", Syntax::Json),
    ("txt", "text/plain; charset=utf-8", Syntax::Plain),
    ("xml", "application/xml", Syntax::Markup),
    ("svg", "image/svg+xml", Syntax::Markup),
];

#[derive(Default)]
pub(super) struct Files {
    contents: HashMap<PathBuf, Bytes>,
    pages: HashMap<PathBuf, Arc<Page>>,
}

impl Files {
    pub(super) fn read(&mut self, setting: &Setting) -> Result<Bytes> {
        let path = path(setting)?;
        if let Some(known) = self.contents.get(&path) {
            return Ok(known.clone());
        }
        let bytes = source::read_bytes(&path)
            .map_err(|error| setting.error(format_args!("cannot read {path:?}: {error}")))?;
        if bytes.len() as u64 > LARGEST {
            return Err(setting.error(format_args!(
                "expected a file of at most {}, and {path:?} has {} bytes",
                show_size(LARGEST),
                bytes.len()
            )));
        }
        Ok(self.contents.entry(path).or_insert(bytes.into()).clone())
    }

    pub(super) fn page(&mut self, setting: &Setting, has_request_id: bool) -> Result<Arc<Page>> {
        let path = path(setting)?;
        if let Some(known) = self.pages.get(&path) {
            return Ok(Arc::clone(known));
        }
        let (media_type, syntax) = format(setting, &path)?;
        let known = [&edits::VARIABLES[..], &[Variable::Status, Variable::Reason, Variable::Cause]]
            .concat();
        // Any other `${…}` is the page's own business, as in a script.
        let (text, _) = Template::parse(&self.read(setting)?, &known);
        edits::ensure_request_id(setting, &text, has_request_id)?;
        let page = Arc::new(Page::new(media_type, syntax, text));
        Ok(Arc::clone(self.pages.entry(path).or_insert(page)))
    }
}

pub(super) fn media_type(setting: &Setting) -> Result<&'static str> {
    Ok(format(setting, &path(setting)?)?.0)
}

fn path(setting: &Setting) -> Result<PathBuf> {
    Ok(setting.resolve(setting.text("the path of a file", Some)?))
}

fn format(setting: &Setting, path: &Path) -> Result<(&'static str, Syntax)> {
    let extension = path.extension().unwrap_or_default();
    let found = TYPES.iter().find(|(known, ..)| extension.eq_ignore_ascii_case(known));
    found.map(|&(_, media_type, syntax)| (media_type, syntax)).ok_or_else(|| {
        let endings = alternatives(&TYPES.map(|(known, ..)| known), '`');
        setting.expected(format_args!("a file whose extension gives its type: {endings}"))
    })
}
