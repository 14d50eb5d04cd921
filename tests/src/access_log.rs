//! Reads a proxy's access log as it grows.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use crate::wait::wait_for;

/// A file for a proxy to log to, in a directory of its own.
pub struct AccessLog {
    directory: TempDir,
    taken: usize,
}

impl AccessLog {
    /// The file is left for the proxy to create.
    pub fn temporary() -> Self {
        Self { directory: tempfile::tempdir().unwrap(), taken: 0 }
    }

    /// Where the file is.
    pub fn path(&self) -> PathBuf {
        self.directory.path().join("access.log")
    }

    /// The `[log]` table that sends lines here in this format.
    pub fn table(&self, format: &str) -> String {
        let path = self.path();
        format!("\n[log]\naccess = {path:?}\naccess_format = {format:?}\n")
    }

    /// All the whole lines so far, but for those of [`Proxy::settle`](crate::Proxy::settle).
    pub fn lines(&self) -> Vec<String> {
        let text = fs::read_to_string(self.path()).unwrap_or_default();
        text.split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .filter(|line| !line.contains("OPTIONS"))
            .map(String::from)
            .collect()
    }

    /// Waits for the line after the last one taken.
    #[track_caller]
    pub fn next_line(&mut self) -> String {
        self.taken += 1;
        wait_for("a line in the access log", || self.lines().into_iter().nth(self.taken - 1))
    }

    /// Takes the next line, and asserts that it is JSON which [includes](assert_includes) this.
    #[track_caller]
    pub fn expect(&mut self, fields: Value) -> Value {
        let line = serde_json::from_str(&self.next_line()).expect("a line of JSON");
        assert_includes(&line, &fields);
        line
    }
}

/// Asserts that an object has all of these fields. `null` stands for one that is absent too.
#[track_caller]
pub fn assert_includes(object: &Value, fields: &Value) {
    for (name, value) in fields.as_object().expect("an object") {
        assert_eq!(&object[name], value, "{name} in {object}");
    }
}
