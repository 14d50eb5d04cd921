//! The configuration files that the repository offers as starting points.

use std::fs;
use std::path::{Path, PathBuf};

use throughline::Config;

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(name)
}

/// The reference with its examples switched on.
fn whole_reference() -> String {
    let text = fs::read_to_string(shipped("config/reference.toml")).unwrap();
    let uncomment = |line: &str| {
        let example = line
            .trim_start()
            .strip_prefix('#')
            .filter(|rest| !rest.starts_with(' '));
        format!("{}\n", example.unwrap_or(line))
    };
    text.lines().map(uncomment).collect()
}

#[test]
fn the_values_in_the_reference_are_the_defaults() {
    let load = |name| format!("{:#?}", Config::load(shipped(name)).unwrap());
    assert_eq!(load("config/reference.toml"), load("config/proxy.toml"));
}

#[test]
fn the_examples_in_the_reference_are_valid() {
    let config = Config::parse(&whole_reference()).unwrap();
    assert!(format!("{config:?}").contains("/healthz"));
}

#[test]
fn the_manual_describes_every_key_of_the_reference() {
    let manual = fs::read_to_string(shipped("docs/configuration.md")).unwrap();
    let reference = whole_reference();
    let settings = reference
        .lines()
        .filter(|line| line.starts_with(char::is_alphabetic));
    for key in settings.filter_map(|line| line.split([' ', '.']).next()) {
        assert!(manual.contains(&format!("`{key}")), "{key}");
    }
}
