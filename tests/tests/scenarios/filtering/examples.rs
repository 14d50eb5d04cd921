//! Runs the examples of docs/filtering.md.

use super::{EACH_PROTOCOL, Site};

const PAGE: &str = include_str!("../../../../docs/filtering.md");

fn settings(text: &str) -> impl Iterator<Item = &str> {
    text.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next())
}

/// The rows of a table of a target, a field or none, and a status.
fn requests(text: &str) -> impl Iterator<Item = (String, Option<String>, u16)> {
    text.lines().filter_map(|line| {
        let cells: Vec<_> = line.split('|').map(|cell| cell.trim().trim_matches('`')).collect();
        let ["", target, field, status, ""] = cells[..] else { return None };
        let field = field.split_once(':').map(|(name, value)| name.to_lowercase() + ":" + value);
        Some((format!("GET {target}"), field, status.parse().ok()?))
    })
}

#[test]
fn every_example_is_accepted() {
    // One names a file of the reader's.
    let examples = settings(PAGE).filter(|example| !example.contains("file ="));
    assert!(examples.map(Site::start).count() >= 8);
}

#[test]
fn each_injection_is_stopped_as_the_page_says() {
    let sections: Vec<_> = PAGE.split("\n### ").filter(|it| requests(it).count() > 0).collect();
    assert_eq!(sections.len(), 4);
    for section in sections {
        let site = Site::start(settings(section).next().unwrap());
        for (line, field, status) in requests(section) {
            for ask in EACH_PROTOCOL {
                let before = site.origin.requests().len();
                let response = ask(&site, &line, field.as_deref().as_slice());
                assert_eq!(response.status(), status, "{line} {field:?}");
                assert_eq!(site.origin.requests().len() - before, usize::from(status == 200));
            }
        }
    }
}
