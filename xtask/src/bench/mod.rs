//! `cargo xtask bench`: races the contestants through the scenarios in alternating rounds.

mod chart;
mod clients;
mod contestant;
mod figure;
mod front;
mod idle;
mod origin;
mod peers;
mod relay;
mod report;
mod requests;
mod results;
mod rig;
mod scenario;
mod schedule;
mod setup;
mod slow_heads;
mod summary;
mod target;
mod trial;

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use clap::value_parser;

use self::contestant::Contestant;
use self::figure::{Figure, Sample};
use self::origin::Origin;
use self::results::{Results, Row};
use self::rig::Rig;
use self::scenario::Scenario;
use self::schedule::{Entry, Heat};
use self::setup::Pace;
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
    /// How often each contestant runs each scenario [default: the scenario's own]
    #[arg(short, long, value_parser = value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// The length of one measurement, after warming up [default: the scenario's own]
    #[arg(short = 'd', long, value_parser = value_parser!(u16).range(1..))]
    seconds: Option<u16>,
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
    /// Measure nothing, and report the results that an earlier run saved in target/bench
    #[arg(long, value_name = "PATH")]
    #[arg(conflicts_with_all = ["scenarios", "contestants", "rounds", "seconds"])]
    #[arg(conflicts_with_all = ["binaries", "wrap", "settings", "list"])]
    from: Option<PathBuf>,
    /// Draw the chart in this SVG file
    #[arg(long, value_name = "PATH")]
    chart: Option<PathBuf>,
    /// Replace the tables in docs/performance.md, and the chart in docs/performance.svg
    #[arg(long)]
    docs: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    if options.list {
        options.chosen_scenarios()?.into_iter().for_each(|it| report::list(it, options));
        return Ok(());
    }
    let mut failed = Vec::new();
    let results = match &options.from {
        None => measure(options, &mut failed)?,
        Some(path) => {
            let results = Results::load(path)?;
            report::preamble(&results);
            scenario::all().filter_map(|it| results.table(it)).for_each(report::scenario);
            results
        }
    };
    println!("\n## Summary\n\n{}", summary::tables(&results));
    let docs = workspace::root().join("docs");
    if options.docs {
        summary::publish(&results, &docs.join("performance.md"))?;
    }
    for path in options.chart.iter().chain(&options.docs.then(|| docs.join("performance.svg"))) {
        fs::write(path, chart::draw(&results))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(failed.is_empty(), "these turns failed: {}", failed.join(" "));
    Ok(())
}

/// A turn that fails is added to `failed`, and costs the others nothing.
fn measure(options: &Options, failed: &mut Vec<String>) -> Result<Results> {
    let is_chosen = |it| options.contestants.is_empty() || options.contestants.contains(&it);
    let scenarios = options.chosen_scenarios()?;
    let heats = schedule::heats(&scenarios, is_chosen, options.binaries.len().max(1));
    let runs = Vec::from_iter(heats.iter().flat_map(Heat::runs).map(|(run, _)| run));
    ensure!(
        !runs.is_empty(),
        "none of these contestants runs in these scenarios; --list shows who does"
    );
    let tools = runs.iter().flat_map(|it| it.setup.tools().into_iter().chain(it.contestant.tool()));
    let tools = Vec::from_iter(tools);
    tool::require(tools.iter().copied().chain([tool::TASKSET]))?;
    let binaries = match runs.iter().any(|run| run.contestant.is_ours()) {
        true => options.binaries()?,
        false => Vec::new(),
    };
    let rig = Rig::prepare(&runs, binaries)?;

    let conditions = report::conditions(options, &rig, &tools)?;
    let mut results = Results { conditions, cores: rig.cores.len(), rows: Default::default() };
    let directory = workspace::target_directory()?.join("bench");
    fs::create_dir_all(&directory)?;
    let file = directory.join(format!("{}.json", UNIX_EPOCH.elapsed()?.as_secs()));
    report::preamble(&results);
    let began = Instant::now();
    for heat in &heats {
        race(heat, &rig, options, &mut results, failed)?;
        results.save(&file)?;
        heat.scenarios.iter().filter_map(|(it, _)| results.table(it)).for_each(report::scenario);
    }
    eprintln!("Took {:.0?}. To report it again: --from {}", began.elapsed(), file.display());
    Ok(results)
}

fn race(
    heat: &Heat,
    rig: &Rig,
    options: &Options,
    results: &mut Results,
    failed: &mut Vec<String>,
) -> Result<()> {
    let runs = heat.runs();
    let setup = &runs[0].0.setup;
    let mut origin = Origin::start(setup, rig)?;
    let mut samples = vec![Vec::new(); runs.len()];
    let Pace { rounds, slices, .. } = options.pace(setup.pace);
    for round in 1..=usize::from(rounds) {
        // Each round starts with the next contestant, so that none is always first.
        for index in (0..runs.len()).map(|turn| (round - 1 + turn) % runs.len()) {
            let (run, name) = &runs[index];
            let label = format!("{name}-{round}");
            samples[index].push(match trial::run(run, &origin, rig, options, &label) {
                Ok(sample) => {
                    report::progress(&label, &sample);
                    sample
                }
                Err(error) => {
                    eprintln!("{label} failed: {error:#}");
                    failed.push(label);
                    origin = Origin::start(setup, rig)?;
                    Sample::from([(Figure::Errors, 1.0)])
                }
            });
        }
    }
    let mut legs = vec![Vec::new(); runs.len()];
    if let Some(slices) = slices {
        match relay::run(&runs, &origin, rig, options, slices, rounds) {
            Ok(measured) => legs = measured,
            Err(error) => {
                let label = format!("{}-relay", heat.scenarios[0].0.name);
                eprintln!("{label} failed: {error:#}");
                failed.push(label);
            }
        }
    }
    for (scenario, entries) in &heat.scenarios {
        let row = |&Entry { role, run }: &Entry| {
            let mut name = match (role, scenario.baseline) {
                (Contestant::Baseline, Some((name, _))) => name.to_owned(),
                _ => role.to_string(),
            };
            if role.is_ours() && rig.binaries.len() > 1 {
                name += &format!(" {}", run.binary + 1);
            }
            let index = runs.iter().position(|(it, _)| *it == run)?;
            let (rounds, legs) = (samples[index].clone(), legs[index].clone());
            Some(Row { contestant: role, binary: run.binary, name, rounds, legs })
        };
        results.rows.insert(scenario.name.into(), entries.iter().filter_map(row).collect());
    }
    Ok(())
}

impl Options {
    fn pace(&self, own: Pace) -> Pace {
        Pace {
            length: self.seconds.map_or(own.length, |it| Duration::from_secs(it.into())),
            rounds: self.rounds.unwrap_or(own.rounds),
            // A profile is of unbroken turns.
            slices: own.slices.filter(|_| self.wrap.is_none()),
            ..own
        }
    }

    fn chosen_scenarios(&self) -> Result<Vec<&'static Scenario>> {
        for prefix in &self.scenarios {
            ensure!(
                scenario::all().any(|it| it.name.starts_with(prefix)),
                "no scenario's name begins with {prefix:?}; --list shows them"
            );
        }
        let is_chosen = |scenario: &&Scenario| {
            let names_it = |prefix| scenario.name.starts_with(prefix);
            self.scenarios.is_empty() || self.scenarios.iter().any(names_it)
        };
        Ok(scenario::all().filter(is_chosen).collect())
    }

    fn binaries(&self) -> Result<Vec<PathBuf>> {
        if self.binaries.is_empty() {
            return Ok(vec![workspace::build_proxy("release")?]);
        }
        let paths = self.binaries.iter();
        paths.map(|path| workspace::existing_binary(path)).collect()
    }
}
