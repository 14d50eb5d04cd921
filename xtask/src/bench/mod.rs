//! `cargo xtask bench`: races the contestants through the scenarios in alternating rounds.

mod clients;
mod contestant;
mod figure;
mod origin;
mod report;
mod rig;
mod scenario;
mod target;
mod trial;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{ValueEnum, value_parser};

use self::contestant::{Contestant, Entrant};
use self::figure::Row;
use self::rig::Rig;
use self::scenario::{SCENARIOS, Scenario};
use crate::system::tool;
use crate::workspace;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only the scenarios whose names begin with one of these
    #[arg(short, long = "scenario", value_name = "NAME", value_delimiter = ',')]
    scenarios: Vec<String>,
    /// Race only these
    #[arg(short, long = "contestant", value_name = "NAME", value_delimiter = ',')]
    contestants: Vec<Contestant>,
    /// How often each contestant runs each scenario
    #[arg(short, long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of one measurement, after a second of warming up
    #[arg(short = 'd', long, default_value_t = 4, value_parser = value_parser!(u16).range(1..))]
    seconds: u16,
    /// Use this throughline binary and do not build one; repeat to race several
    #[arg(short, long = "binary", value_name = "PATH")]
    binaries: Vec<PathBuf>,
    /// Run Throughline under this shell command, in the current directory, such as
    /// 'perf record -g -o {}.data'; {} becomes the scenario, contestant and round
    #[arg(short, long, value_name = "COMMAND")]
    wrap: Option<String>,
    /// Set a key of Throughline's upstream, such as 'pipeline = "off"'; may be repeated
    #[arg(long = "set", value_name = "LINE")]
    settings: Vec<String>,
    /// List the scenarios and their targets
    #[arg(short, long)]
    list: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let scenarios = options.chosen_scenarios()?;
    if options.list {
        scenarios.iter().for_each(|it| report::list(it));
        return Ok(());
    }
    let contestants = options.chosen_contestants(&scenarios)?;
    let tools: Vec<_> = (contestants.iter().filter_map(|it| it.tool()))
        .chain(scenarios.iter().flat_map(|it| it.tools()))
        .collect();
    tool::require(tools.iter().copied().chain([tool::TASKSET]))?;
    let entrants = options.entrants(&contestants)?;
    let rig = Rig::prepare(&scenarios)?;

    report::preamble(options, &rig, &tools, &entrants)?;
    for scenario in scenarios {
        let rows = race(scenario, &entrants, &rig, options)?;
        if !rows.is_empty() {
            report::scenario(scenario, &rows);
        }
    }
    Ok(())
}

fn race<'a>(
    scenario: &Scenario,
    entrants: &'a [Entrant],
    rig: &Rig,
    options: &Options,
) -> Result<Vec<Row<'a>>> {
    let takes_part = |entrant: &&Entrant| scenario.contestants.contains(&entrant.contestant);
    let mut rows: Vec<_> = entrants.iter().filter(takes_part).map(Row::new).collect();
    let count = rows.len();
    for round in 1..=usize::from(options.rounds) {
        // Each round starts with the next contestant, so that none is always first.
        for turn in 0..count {
            let row = &mut rows[(round - 1 + turn) % count];
            let label = format!("{}-{}-{round}", scenario.name, row.entrant.name);
            let sample = trial::run(scenario, row.entrant, rig, options, &label)
                .with_context(|| label.clone())?;
            report::progress(&label, &sample);
            row.rounds.push(sample);
        }
    }
    Ok(rows)
}

impl Options {
    fn length(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    fn chosen_scenarios(&self) -> Result<Vec<&'static Scenario>> {
        for prefix in &self.scenarios {
            ensure!(
                SCENARIOS.iter().any(|it| it.name.starts_with(prefix)),
                "no scenario's name begins with {prefix:?}; --list shows them"
            );
        }
        let is_chosen = |scenario: &&Scenario| {
            let names_it = |prefix| scenario.name.starts_with(prefix);
            self.scenarios.is_empty() || self.scenarios.iter().any(names_it)
        };
        Ok(SCENARIOS.iter().filter(is_chosen).collect())
    }

    fn chosen_contestants(&self, scenarios: &[&Scenario]) -> Result<Vec<Contestant>> {
        let chosen: Vec<_> = (Contestant::value_variants().iter().copied())
            .filter(|it| self.contestants.is_empty() || self.contestants.contains(it))
            .filter(|it| scenarios.iter().any(|s| s.contestants.contains(it)))
            .collect();
        ensure!(
            !chosen.is_empty(),
            "none of these contestants runs in these scenarios; --list shows who does"
        );
        Ok(chosen)
    }

    fn entrants(&self, contestants: &[Contestant]) -> Result<Vec<Entrant>> {
        let mut entrants = Vec::new();
        for &contestant in contestants {
            let binaries = match contestant {
                Contestant::Throughline => self.binaries()?.into_iter().map(Some).collect(),
                Contestant::Unlogged => vec![self.binaries()?.into_iter().next()],
                _ => vec![None],
            };
            let several = binaries.len() > 1;
            entrants.extend(binaries.into_iter().zip(1..).map(|(binary, number)| Entrant {
                contestant,
                name: match several {
                    true => format!("{contestant}{number}"),
                    false => contestant.to_string(),
                },
                binary,
            }));
        }
        Ok(entrants)
    }

    fn binaries(&self) -> Result<Vec<PathBuf>> {
        if self.binaries.is_empty() {
            return Ok(vec![workspace::build_proxy("release")?]);
        }
        let paths = self.binaries.iter();
        paths.map(|path| workspace::existing_binary(path)).collect()
    }
}
