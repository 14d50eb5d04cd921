//! Tests the simulation itself: puts known bugs into a copy of the proxy, and expects each to be found.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::SEEDS;
use crate::system::Scratch;
use crate::workspace;

struct Bug {
    name: &'static str,
    /// Within the proxy's engine.
    file: &'static str,
    sound: &'static str,
    broken: &'static str,
    /// What the simulation should say.
    symptom: &'static str,
}

const BUGS: &[Bug] = &[
    Bug {
        name: "a POST is resent",
        file: "exchange/retry.rs",
        sound: "self.request.kind != Kind::Other",
        broken: "true",
        symptom: "is a POST, and was sent twice",
    },
    Bug {
        name: "the slot of a cancelled request is skipped",
        file: "link/receive.rs",
        sound: "if !link.reader.is_in_body() {",
        broken: "if !link.reader.is_in_body() {
            while link.depth() > 1 && self.exchanges.get(link.slots[0].exchange).is_none() {
                link.remove_slot(0, &mut self.pools[link.pool]);
            }",
        symptom: "got another's",
    },
    Bug {
        name: "nothing is rescued",
        file: "link/stall.rs",
        sound: "if self.has_refuge(id) {",
        broken: "if false {",
        symptom: "was left behind a slow one",
    },
];

pub(super) fn run(seeds: u64) -> Result<()> {
    let (root, scratch) = (workspace::root(), Scratch::new()?);
    for part in ["Cargo.toml", "Cargo.lock", "benches", "config", "crates", "tests", "xtask"] {
        copy(&root.join(part), &scratch.path().join(part))?;
    }
    for bug in BUGS {
        let file = scratch.path().join("crates/proxy/src/engine").join(bug.file);
        let source = fs::read_to_string(&file)?;
        ensure!(
            source.matches(bug.sound).count() == 1,
            "{} no longer has `{}` once",
            bug.file,
            bug.sound
        );
        fs::write(&file, source.replace(bug.sound, bug.broken))?;
        let output = workspace::cargo()
            .current_dir(scratch.path())
            .env("CARGO_TARGET_DIR", workspace::target_directory()?)
            .env(SEEDS, seeds.to_string())
            .args(["test", "--quiet", "-p", "throughline", "--lib", "sim::", "--", "--nocapture"])
            .output()?;
        fs::write(&file, source)?;
        let report = String::from_utf8_lossy(&output.stderr);
        let line = |text| report.lines().find(|line| line.contains(text));
        let found = line(bug.symptom).zip(line("replay it"));
        let (symptom, seed) =
            found.with_context(|| format!("not found: {}\n{report}", bug.name))?;
        println!("found: {}\n  {symptom}\n  {}", bug.name, seed.split(';').next().unwrap_or(seed));
    }
    Ok(())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_file() {
        fs::copy(from, to)?;
    } else if !from.ends_with("node_modules") {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))?;
        }
    }
    Ok(())
}
