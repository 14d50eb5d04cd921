//! Prints the results as Markdown on stdout, and progress on stderr.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use anyhow::Result;

use super::Options;
use super::contestant::{Contestant, Entrant};
use super::figure::{Figure, Row, Sample};
use super::rig::Rig;
use super::scenario::Scenario;
use crate::system::procfs;
use crate::system::tool::{self, Tool};

pub(super) fn list(scenario: &Scenario) {
    println!("{}", heading(scenario));
    let names = scenario.contestants.iter().map(ToString::to_string);
    println!("    Run by {}", Vec::from_iter(names).join(", "));
    for target in scenario.targets {
        println!("    {target}");
    }
}

pub(super) fn preamble(
    options: &Options,
    rig: &Rig,
    tools: &[Tool],
    entrants: &[Entrant],
) -> Result<()> {
    let cpu = procfs::field("/proc/cpuinfo", "model name").unwrap_or("An unnamed CPU".into());
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let versions = tools.iter().map(|tool| tool.version());
    let versions = Vec::from_iter(versions.collect::<Result<BTreeSet<_>>>()?);
    println!("# Benchmark\n");
    println!(
        "- {cpu}, Linux {}. The proxy is alone on core {}; the clients and the origin share core {}.",
        kernel.trim(),
        rig.proxy_core,
        rig.origin_core,
    );
    println!("- {}.", versions.join(", "));
    for entrant in entrants {
        if let Some(binary) = &entrant.binary {
            let version = tool::banner(Command::new(binary).arg("--version"))?;
            println!("- {}: {version}, `{}`.", entrant.name, binary.display());
        }
    }
    for change in options.settings.iter().chain(&options.wrap) {
        println!("- Throughline runs with `{change}`.");
    }
    println!(
        "- Medians of {} alternating rounds of {} s, each with new processes. Errors are totals.\n\
         - Backend connections are the peak at the origin from two seconds in; memory is the peak \
         resident size.\n\
         - With the origin core near 100%, the clients and the origin limit the rate: compare CPU \
         per request.",
        options.rounds, options.seconds,
    );
    Ok(())
}

pub(super) fn progress(label: &str, sample: &Sample) {
    let figures = sample.iter().take_while(|(it, _)| **it <= Figure::Errors);
    let figures = figures.map(|(it, value)| format!("{} {}", it.name(), it.format(*value)));
    eprintln!("{label}: {}", Vec::from_iter(figures).join(", "));
}

pub(super) fn scenario(scenario: &Scenario, rows: &[Row]) {
    println!("\n## {}\n", heading(scenario));
    table(rows);
    let peers: Vec<_> = (scenario.contestants.iter())
        .filter(|contestant| contestant.is_peer())
        .map(|&peer| rows.iter().find(|row| row.entrant.contestant == peer))
        .collect();
    let is_ours = |row: &&Row| row.entrant.contestant == Contestant::Throughline;
    println!();
    for target in scenario.targets {
        let verdicts: Vec<_> = (rows.iter().filter(is_ours))
            .filter_map(|row| {
                let verdict = target.judge(row, &peers)?;
                let word = if verdict.met { "met" } else { "MISSED" };
                let name = &row.entrant.name;
                Some(format!("**{word}** by {name} ({})", verdict.evidence))
            })
            .collect();
        if verdicts.is_empty() {
            println!("- {target}: not judged, as a contestant did not run");
        } else {
            println!("- {target}: {}", verdicts.join("; "));
        }
    }
}

fn heading(scenario: &Scenario) -> String {
    let settings = scenario.settings.iter().map(|line| format!(", `{line}`"));
    let (name, title, clients) = (scenario.name, scenario.title, scenario.clients);
    let settings: String = settings.collect();
    format!("{name}: {title} ({clients} clients{settings})")
}

fn table(rows: &[Row]) {
    let samples = rows.iter().flat_map(|row| &row.rounds);
    let figures: BTreeSet<_> = samples.flat_map(Sample::keys).copied().collect();
    let column = |name: &str, cell: &dyn Fn(&Row) -> Option<String>| {
        let cells = rows.iter().map(|row| cell(row).unwrap_or("–".into()));
        Vec::from_iter([name.to_owned()].into_iter().chain(cells))
    };
    let mut columns = vec![column("Contestant", &|row| Some(row.entrant.name.clone()))];
    for figure in figures {
        columns.push(column(figure.name(), &|row| Some(figure.format(row.summary(figure)?))));
        if figure == Figure::Rate {
            columns.push(column("Range", &|row| {
                let (low, high) = row.range(figure)?;
                Some(format!("{}–{}", figure.format(low), figure.format(high)))
            }));
        }
    }

    let mut lines = vec![String::from("|"); rows.len() + 2];
    for mut column in columns {
        let width = column.iter().map(|cell| cell.chars().count()).max();
        let width = width.unwrap_or_default();
        column.insert(1, format!("{:->width$}", ":"));
        for (line, cell) in lines.iter_mut().zip(column) {
            *line += &format!(" {cell:>width$} |");
        }
    }
    println!("{}", lines.join("\n"));
}
