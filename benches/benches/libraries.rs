//! Every race under criterion.

use std::time::Instant;

use criterion::{Criterion, Throughput};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for race in throughline_benches::races() {
        let mut group = criterion.benchmark_group(race.name);
        group.throughput(Throughput::Elements(race.items));
        for mut runner in race.runners {
            group.bench_function(runner.name, |bencher| {
                bencher.iter_custom(|laps| {
                    let start = Instant::now();
                    (runner.run)(laps);
                    start.elapsed()
                });
            });
        }
        group.finish();
    }
    criterion.final_summary();
}
