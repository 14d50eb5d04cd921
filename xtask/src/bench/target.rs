//! Judges Throughline's figures against a scenario's targets.

use std::fmt;

use super::figure::{Figure, Row};

#[derive(Clone, Copy)]
pub(super) enum Target {
    /// Our median over that of the peer that is best at this figure: a floor for the rate, and a
    /// ceiling for any other.
    Ratio(Figure, f64),
    /// A ceiling that holds in every round.
    AtMost(Figure, f64),
}

pub(super) struct Verdict {
    pub(super) met: bool,
    pub(super) evidence: String,
}

impl Target {
    pub(super) fn figure(self) -> Figure {
        let (Self::Ratio(figure, _) | Self::AtMost(figure, _)) = self;
        figure
    }

    /// `None` when a contestant that the verdict depends on did not run.
    pub(super) fn judge(self, ours: &Row, peers: &[Option<&Row>]) -> Option<Verdict> {
        match self {
            Self::Ratio(figure, bound) => {
                let sign = if figure == Figure::Rate { 1.0 } else { -1.0 };
                let medians = peers.iter().map(|&row| Some((row?.summary(figure)?, row?)));
                let (best, peer) = (medians.collect::<Option<Vec<_>>>()?.into_iter())
                    .max_by(|a, b| (sign * a.0).total_cmp(&(sign * b.0)))?;
                let ratio = ours.summary(figure)? / best;
                // These show whether the machine drifted by more than the margin.
                let by_round: Vec<_> = (ours.rounds.iter().zip(&peer.rounds))
                    .map(|(ours, theirs)| format!("{:.2}", ours[&figure] / theirs[&figure]))
                    .collect();
                let (name, by_round) = (&peer.entrant.name, by_round.join(", "));
                Some(Verdict {
                    met: ratio.is_finite() && sign * ratio >= sign * bound,
                    evidence: format!("{ratio:.3}× {name}; by round {by_round}"),
                })
            }
            Self::AtMost(figure, bound) => {
                let (_, worst) = ours.range(figure)?;
                Some(Verdict {
                    met: worst <= bound,
                    evidence: format!("{} in the worst round", figure.format(worst)),
                })
            }
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ", self.figure().name())?;
        match *self {
            Self::Ratio(Figure::Rate, bound) => write!(f, "at least {bound}× the best peer's"),
            Self::Ratio(_, bound) => write!(f, "at most {bound}× the best peer's"),
            Self::AtMost(figure, bound) => write!(f, "at most {}", figure.format(bound)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::contestant::{Contestant, Entrant};
    use super::*;

    static ENTRANT: Entrant =
        Entrant { contestant: Contestant::Nginx, name: String::new(), binary: None };

    fn row(figure: Figure, values: &[f64]) -> Row<'static> {
        let mut row = Row::new(&ENTRANT);
        row.rounds = values.iter().map(|&it| [(figure, it)].into()).collect();
        row
    }

    fn is_met(target: Target, ours: &[f64], peers: &[f64]) -> bool {
        let figure = target.figure();
        let peers: Vec<_> = peers.iter().map(|&it| row(figure, &[it])).collect();
        let peers: Vec<_> = peers.iter().map(Some).collect();
        target.judge(&row(figure, ours), &peers).unwrap().met
    }

    #[test]
    fn the_median_rate_is_held_against_the_faster_peer() {
        let target = Target::Ratio(Figure::Rate, 1.3);
        assert!(is_met(target, &[10.0, 131.0, 140.0], &[50.0, 100.0]));
        assert!(!is_met(target, &[10.0, 129.0, 900.0], &[50.0, 100.0]));
    }

    #[test]
    fn latency_is_held_against_the_peer_with_the_lowest() {
        let target = Target::Ratio(Figure::P99, 1.5);
        assert!(is_met(target, &[2.9], &[2.0, 10.0]));
        assert!(!is_met(target, &[3.1], &[2.0, 10.0]));
    }

    #[test]
    fn one_bad_round_breaks_a_ceiling() {
        let target = Target::AtMost(Figure::Errors, 0.0);
        assert!(is_met(target, &[0.0, 0.0, 0.0], &[]));
        assert!(!is_met(target, &[0.0, 1.0, 0.0], &[]));
    }

    #[test]
    fn a_ratio_is_not_judged_while_a_peer_is_absent() {
        let ours = row(Figure::Rate, &[2.0]);
        let verdict = Target::Ratio(Figure::Rate, 1.0).judge(&ours, &[Some(&ours), None]);
        assert!(verdict.is_none());
    }
}
