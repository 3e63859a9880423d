//! Cells' means, added and subtracted: one cell, a difference, or a difference of differences.

use statrs::distribution::{Beta, ContinuousCDF, Discrete, Hypergeometric, Normal, StudentsT};

use super::critical::{Interval, student};
use super::weights::Weighted;

/// Below this many times the square of the critical value, a count is too small for the normal approximation.
const FEW_EVENTS: f64 = 1.0;
const FEW_RUNS: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// With unequal weights, as many equal runs as would be as precise.
    pub n: f64,
    pub total: f64,
    /// `None` for a proportion, whose variance follows from its mean.
    pub variance: Option<f64>,
    /// The third moment about the mean, which is large where a few runs lie far above the rest.
    pub skew: f64,
}

impl Sample {
    pub fn of(runs: &[Weighted], is_proportion: bool) -> Self {
        let Some(first) = runs.first() else {
            return Self { variance: (!is_proportion).then_some(0.0), ..Self::proportion(0.0, 0.0) };
        };
        let sum = |of: &dyn Fn(&Weighted) -> f64| runs.iter().map(of).sum::<f64>();
        // Equal weights must give whole counts, and equal values no variance, whatever the rounding.
        let (n, total) = match runs.iter().all(|run| (run.weight / first.weight - 1.0).abs() < 1e-9) {
            true => (runs.len() as f64, sum(&|run| run.value)),
            false => {
                let n = 1.0 / sum(&|run| run.weight.powi(2));
                (n, n * (first.value + sum(&|run| run.weight * (run.value - first.value))))
            }
        };
        if is_proportion {
            return Self::proportion(total.clamp(0.0, n), n);
        }
        let varies = runs.iter().any(|run| run.value != first.value);
        let moment = |power| if varies { sum(&|run| run.weight * (run.value - total / n).powi(power)) } else { 0.0 };
        Self { n, total, variance: Some(moment(2) * n / (n - 1.0)), skew: moment(3) }
    }

    pub fn proportion(k: f64, n: f64) -> Self {
        Self { n, total: k, variance: None, skew: 0.0 }
    }

    pub fn mean(self) -> f64 {
        self.total / self.n
    }

    pub fn variance_of_mean(self) -> f64 {
        self.variance.unwrap_or(self.mean() * (1.0 - self.mean())) / self.n
    }

    /// Wilson's score interval. With no runs it is all of 0 to 1.
    fn wilson(self, z: f64) -> Interval {
        let (k, n) = (self.total, self.n);
        let centre = (k + z * z / 2.0) / (n + z * z);
        let half = z * (k * (n - k) / n + z * z / 4.0).sqrt() / (n + z * z);
        Interval { low: if k == 0.0 { 0.0 } else { centre - half }, high: if k == n { 1.0 } else { centre + half } }
    }

    /// Wilson's interval at `z`, which is too narrow for a handful of events or of runs. There each end is taken at least as
    /// far out as Clopper and Pearson's exact one at the critical value `nominal`.
    pub(super) fn careful(self, z: f64, nominal: f64) -> Interval {
        let (Interval { low, high }, tail) = (self.wilson(z), Normal::standard().sf(nominal));
        let is_few = |count: f64| count <= FEW_EVENTS * nominal.powi(2) || self.n <= FEW_RUNS * nominal.powi(2);
        let least = |count: f64| {
            let beta = Beta::new(count, self.n - count + 1.0).ok().filter(|_| count > 1e-9 && is_few(count));
            beta.map_or(1.0, |beta| beta.inverse_cdf(tail))
        };
        Interval { low: low.min(least(self.total)), high: high.max(1.0 - least(self.n - self.total)) }
    }
}

/// Independent samples of one kind, each with its sign.
#[derive(Clone)]
pub struct Sum(pub Vec<(f64, Sample)>);

impl Sum {
    pub fn value(&self) -> f64 {
        self.0.iter().map(|(sign, sample)| sign * sample.mean()).sum()
    }

    pub fn variance(&self) -> f64 {
        self.0.iter().map(|(_, sample)| sample.variance_of_mean()).sum()
    }

    pub fn is_proportion(&self) -> bool {
        self.0.iter().all(|(_, sample)| sample.variance.is_none())
    }

    /// Whether it compares means of which none varies, so that Welch's method has nothing to go by.
    pub(super) fn is_constant(&self) -> bool {
        self.0.len() > 1 && self.0.iter().all(|(_, sample)| sample.variance == Some(0.0))
    }

    /// Whether every sample has enough runs for an interval.
    pub fn is_known(&self) -> bool {
        self.0.iter().all(|(_, sample)| sample.n >= if sample.variance.is_some() { 2.0 } else { 1.0 })
    }

    /// Welch and Satterthwaite's degrees of freedom.
    pub fn freedom(&self) -> f64 {
        self.variance().powi(2) / self.0.iter().map(|(_, it)| it.variance_of_mean().powi(2) / (it.n - 1.0)).sum::<f64>()
    }

    /// For proportions, Wilson's and, for several, Newcombe's way of joining those. For means, Welch's. `inflation`
    /// multiplies the variance.
    pub fn interval(&self, z: f64, inflation: f64) -> Interval {
        if self.is_constant() {
            // Runs that all agree do not show that none could differ, and Wilson's interval bounds how many could.
            let odd =
                self.0.iter().map(|(_, it)| Sample::proportion(0.0, it.n).wilson(z * inflation.sqrt()).high.powi(2));
            let half = self.value().abs() * odd.sum::<f64>().sqrt();
            return Interval { low: self.value() - half, high: self.value() + half };
        }
        if !self.is_proportion() {
            let half = student(z, self.freedom()) * (inflation * self.variance()).sqrt();
            return Interval { low: self.value() - half, high: self.value() + half };
        }
        self.joined(|sample| sample.wilson(z * inflation.sqrt()))
    }

    /// All that the sum could be.
    pub fn range(&self) -> Interval {
        let count = |sign: f64| self.0.iter().filter(|(other, _)| *other == sign).count() as f64;
        match self.is_proportion() {
            true => Interval { low: 0.0 - count(-1.0), high: count(1.0) },
            false => Interval { low: f64::NEG_INFINITY, high: f64::INFINITY },
        }
    }

    /// Newcombe's way of joining the intervals of proportions.
    pub(super) fn joined(&self, interval: impl Fn(Sample) -> Interval) -> Interval {
        if let [(_, only)] = self.0[..] {
            return interval(only);
        }
        let (mut down, mut up) = (0.0, 0.0);
        for (sign, sample) in &self.0 {
            let Interval { low, high } = interval(*sample);
            let (below, above) = ((sample.mean() - low).powi(2), (high - sample.mean()).powi(2));
            (down, up) = if *sign > 0.0 { (down + below, up + above) } else { (down + above, up + below) };
        }
        Interval { low: self.value() - f64::sqrt(down), high: self.value() + f64::sqrt(up) }
    }

    /// Two-sided, against a sum of zero: Fisher's for two proportions, Welch's for means, and otherwise the level at
    /// which the interval reaches zero.
    pub fn p(&self) -> f64 {
        match self.0[..] {
            [(_, one), (_, other)] if self.is_proportion() => fisher(one, other),
            _ if self.value().abs() < 1e-12 => 1.0,
            _ if self.is_proportion() || self.is_constant() => {
                let halve = |(low, high): (f64, f64), _| match (low + high) / 2.0 {
                    z if self.interval(z, 1.0).side() == 0 => (low, z),
                    z => (z, high),
                };
                2.0 * Normal::standard().sf((0..50).fold((0.0, 38.0), halve).0)
            }
            _ => StudentsT::new(0.0, 1.0, self.freedom())
                .map_or(0.0, |t| 2.0 * t.sf(self.value().abs() / self.variance().sqrt())),
        }
    }
}

/// The chance of every table with these margins that is no likelier than this one.
fn fisher(one: Sample, other: Sample) -> f64 {
    let [draws, rest, drawn, left] = [one.n, other.n, one.total, other.total].map(|count| count.round() as u64);
    let (all, successes) = (draws + rest, drawn + left);
    let Ok(tables) = Hypergeometric::new(all, successes, draws) else { return 1.0 };
    // The slack keeps a table that is exactly as likely from being lost to rounding.
    let most = tables.ln_pmf(drawn) + 1e-7;
    let possible = (successes + draws).saturating_sub(all)..=successes.min(draws);
    let (unlikely, every) = possible.map(|k| tables.ln_pmf(k)).fold((0.0, 0.0), |(unlikely, every), chance| {
        (unlikely + if chance <= most { chance.exp() } else { 0.0 }, every + chance.exp())
    });
    unlikely / every
}
