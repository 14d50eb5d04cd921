//! What the benchmark measures, and how the rounds of one contestant become one row.

use std::collections::BTreeMap;

use super::contestant::Entrant;

/// A column of the tables.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Figure {
    Rate,
    CpuPerRequest,
    P99,
    Errors,
    BackendConnections,
    Memory,
    OriginCore,
    ProxyCore,
    Duplicates,
    Pipelined,
    Retries,
    Rescues,
    Recovery,
}

/// The figures of one contestant in one round.
pub(super) type Sample = BTreeMap<Figure, f64>;

impl Figure {
    pub(super) fn name(self) -> &'static str {
        self.style().0
    }

    pub(super) fn format(self, value: f64) -> String {
        let (_, decimals, unit) = self.style();
        match (value.is_finite(), decimals) {
            (false, _) => "not seen".to_owned(),
            (true, 0) => grouped(value.round() as u64) + unit,
            (true, _) => format!("{value:.decimals$}{unit}"),
        }
    }

    /// The name, the number of decimals and the unit.
    fn style(self) -> (&'static str, usize, &'static str) {
        match self {
            Self::Rate => ("Requests/s", 0, ""),
            Self::CpuPerRequest => ("CPU/request", 2, " µs"),
            Self::P99 => ("p99", 2, " ms"),
            Self::Errors => ("Errors", 0, ""),
            Self::BackendConnections => ("Backend connections", 0, ""),
            Self::Memory => ("Memory", 1, " MiB"),
            Self::OriginCore => ("Origin core", 0, "%"),
            Self::ProxyCore => ("Proxy core", 0, "%"),
            Self::Duplicates => ("Duplicates", 3, "%"),
            Self::Pipelined => ("Pipelined", 0, "%"),
            Self::Retries => ("Retries", 0, ""),
            Self::Rescues => ("Rescues", 0, ""),
            Self::Recovery => ("Pipelining again after", 1, " s"),
        }
    }
}

pub(super) struct Row<'a> {
    pub(super) entrant: &'a Entrant,
    pub(super) rounds: Vec<Sample>,
}

impl<'a> Row<'a> {
    pub(super) fn new(entrant: &'a Entrant) -> Self {
        let rounds = Vec::new();
        Self { entrant, rounds }
    }

    /// The median of the rounds, but the total for errors, which a median would hide.
    pub(super) fn summary(&self, figure: Figure) -> Option<f64> {
        let values = self.sorted(figure);
        let last = values.len().checked_sub(1)?;
        Some(match figure {
            Figure::Errors => values.iter().sum(),
            _ => values[last / 2].midpoint(values[last.div_ceil(2)]),
        })
    }

    /// The lowest and highest of the rounds.
    pub(super) fn range(&self, figure: Figure) -> Option<(f64, f64)> {
        let values = self.sorted(figure);
        Some((*values.first()?, *values.last()?))
    }

    fn sorted(&self, figure: Figure) -> Vec<f64> {
        let values = self.rounds.iter().filter_map(|round| round.get(&figure));
        let mut values: Vec<_> = values.copied().collect();
        values.sort_by(f64::total_cmp);
        values
    }
}

fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
