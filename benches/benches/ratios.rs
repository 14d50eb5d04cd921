//! Every race in short alternating rounds, so that a noisy machine slows all runners alike.
//!
//! Prints median nanoseconds per item, and how many times faster we are than the fastest peer.
//! Arguments select the races whose names contain them.

use std::time::{Duration, Instant};

use throughline_benches::{Race, Runner, races};

const ROUNDS: usize = 21;
const ROUND: Duration = Duration::from_millis(1);

fn main() {
    let filters: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let races = races();
    println!("CPU path: {}", throughline_parser::CpuPath::current());
    for mut race in races {
        if filters.is_empty() || filters.iter().any(|filter| race.name.contains(filter)) {
            let medians = medians(&mut race);
            let best_peer = medians[1..].iter().copied().fold(f64::INFINITY, f64::min);
            print!("{:<32}{:>6.2}x", race.name, best_peer / medians[0]);
            for (runner, median) in race.runners.iter().zip(medians) {
                print!("  {} {median:>6.1}", runner.name);
            }
            println!();
        }
    }
}

fn medians(race: &mut Race) -> Vec<f64> {
    let mut laps = 1;
    while time(&mut race.runners[0], laps) < ROUND {
        laps *= 2;
    }
    let mut samples = vec![Vec::new(); race.runners.len()];
    for _ in 0..ROUNDS {
        for (runner, samples) in race.runners.iter_mut().zip(&mut samples) {
            samples.push(time(runner, laps));
        }
    }
    let median =
        |mut samples: Vec<Duration>| samples.select_nth_unstable(ROUNDS / 2).1.as_nanos() as f64;
    samples.into_iter().map(|samples| median(samples) / (laps * race.items) as f64).collect()
}

fn time(runner: &mut Runner, laps: u64) -> Duration {
    let start = Instant::now();
    (runner.run)(laps);
    start.elapsed()
}
