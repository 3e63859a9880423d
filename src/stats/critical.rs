//! Intervals, critical values and p-values.

use statrs::distribution::{Binomial, ChiSquared, ContinuousCDF, DiscreteCDF, Normal, StudentsT};

pub const ALPHA: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// 1 if it is wholly above zero, -1 if wholly below, and otherwise 0.
    pub fn side(self) -> i8 {
        i8::from(self.low > 0.0) - i8::from(self.high < 0.0)
    }
}

/// The two-sided critical value for one look.
pub fn fixed(alpha: f64) -> f64 {
    -Normal::standard().inverse_cdf(alpha / 2.0)
}

/// The critical value after `n` runs that holds however often one looks, and is tightest near the `planned` number: the
/// asymptotic confidence sequence of Waudby-Smith and others (arXiv 2103.06476).
pub fn sequential(alpha: f64, n: f64, planned: f64) -> f64 {
    let spread = n / planned * (-2.0 * alpha.ln() + (1.0 - 2.0 * alpha.ln()).ln());
    (2.0 * (spread + 1.0) / spread * ((spread + 1.0).sqrt() / alpha).ln()).sqrt()
}

/// The value of Student's t that leaves the same tail as the normal's `z`.
pub fn student(z: f64, freedom: f64) -> f64 {
    let tail = Normal::standard().sf(z);
    // That far out, or with that much freedom, the two agree or the quantile cannot be computed.
    StudentsT::new(0.0, 1.0, freedom).ok().filter(|_| tail > 1e-15 && freedom < 1e5).map_or(z, |t| -t.inverse_cdf(tail))
}

/// Holm's adjusted p-values, in the order given.
pub fn holm(p: &[f64]) -> Vec<f64> {
    let mut order: Vec<_> = (0..p.len()).collect();
    order.sort_by(|&a, &b| p[a].total_cmp(&p[b]));
    let (mut adjusted, mut most) = (vec![1.0; p.len()], 0f64);
    for (rank, index) in order.into_iter().enumerate() {
        most = most.max(p[index] * (p.len() - rank) as f64);
        adjusted[index] = most.min(1.0);
    }
    adjusted
}

/// The p-value for counts, each with the chance that it should have had. It is Pearson's unless some count is expected to
/// be small. Then it is from the exact binomial tails of the count that is least likely.
pub fn goodness_of_fit(counts: &[(f64, f64)]) -> Option<f64> {
    const SMALL: f64 = 10.0;
    let total: f64 = counts.iter().map(|(count, _)| count).sum();
    let chi_squared = ChiSquared::new(counts.len() as f64 - 1.0).ok()?;
    if counts.iter().all(|(_, chance)| total * chance >= SMALL) {
        let deviation = |(count, chance): &(f64, f64)| (count - total * chance).powi(2) / (total * chance);
        return Some(chi_squared.sf(counts.iter().map(deviation).sum()));
    }
    let tail = |&(count, chance): &(f64, f64)| {
        let (binomial, count) = (Binomial::new(chance, total as u64).ok()?, count as u64);
        Some(binomial.cdf(count).min(count.checked_sub(1).map_or(1.0, |fewer| binomial.sf(fewer))))
    };
    // Of two counts, one says all.
    let tails = if counts.len() == 2 { 2.0 } else { 2.0 * counts.len() as f64 };
    counts.iter().filter_map(tail).reduce(f64::min).map(|least| (tails * least).min(1.0))
}
