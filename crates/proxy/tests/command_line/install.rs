//! What an installed binary gives without a checkout: a starter file, the unit, and its manuals.

use std::fs;

use crate::program::Program;

#[test]
fn init_writes_a_valid_file_and_prints_a_unit_that_can_reach_it() {
    let stage = Program::start(&["--version"]);
    let output = stage.beside("init etc/it's.toml").exits_with(0);
    stage.beside("check etc/it's.toml").exits_with(0);
    // The service sees neither a home directory nor /tmp, so it is told to use copies.
    for expected in [
        "Type=notify\n",
        "throughline --config /etc/throughline/proxy.toml\n",
        "/etc/it'\\''s.toml' /etc/throughline/proxy.toml\n",
    ] {
        assert!(output.contains(expected), "{output}");
    }
}

#[test]
fn init_never_overwrites() {
    let stage = Program::with_file("mine", &["--version"]);
    let output = stage.beside("init").exits_with(0);
    assert!(output.contains("left as it is") && output.contains("[Service]"), "{output}");
    assert_eq!(fs::read_to_string(stage.path("proxy.toml")).unwrap(), "mine");
    assert!(stage.beside("init proxy.toml/below").exits_with(1).contains("cannot write"));
}

#[test]
fn the_completions_and_the_manual_know_every_command() {
    let help = Program::start(&["--help"]).exits_with(0);
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands = lines.map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = commands.filter(|name| *name != "help").collect();
    assert!(commands.contains(&"undrain"), "{help}");

    let manual = Program::start(&["man"]).exits_with(0);
    let scripts =
        ["bash", "zsh", "fish"].map(|it| Program::start(&["completions", it]).exits_with(0));
    let page = include_str!("../../../../docs/command-line.md");
    for command in commands {
        assert!(manual.contains(&format!(".SS throughline {command}")), "{command}");
        assert!(scripts.iter().all(|script| script.contains(command)), "{command}");
        assert!(page.contains(&format!("`throughline {command}")), "{command}");
    }
}
