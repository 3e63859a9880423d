//! Counts of successes.

use super::{Interval, Z};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Proportion {
    pub k: u64,
    pub n: u64,
}

impl Proportion {
    pub fn rate(self) -> f64 {
        self.k as f64 / self.n as f64
    }

    /// Wilson's score interval. With no runs it is all of 0 to 1.
    pub fn wilson(self) -> Interval {
        let (k, n) = (self.k as f64, self.n as f64);
        let centre = (k + Z * Z / 2.0) / (n + Z * Z);
        let half = Z * (k * (n - k) / n + Z * Z / 4.0).sqrt() / (n + Z * Z);
        Interval {
            low: if self.k == 0 { 0.0 } else { centre - half },
            high: if self.k == self.n { 1.0 } else { centre + half },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::assert_near;

    /// The expected values are from statsmodels 0.15.0.
    #[test]
    fn wilson_agrees_with_the_reference() {
        for (k, n, low, high) in
            [(30, 30, 0.886487, 1.0), (0, 30, 0.0, 0.113513), (0, 150, 0.0, 0.024970), (8, 30, 0.141827, 0.444480)]
        {
            assert_near(Proportion { k, n }.wilson(), low, high, 1e-6);
        }
    }
}
