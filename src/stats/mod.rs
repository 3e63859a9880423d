//! Statistics, at 95%.

mod proportion;

pub use proportion::Proportion;

/// The standard normal's 97.5th percentile.
const Z: f64 = 1.959_963_984_540_054;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

#[cfg(test)]
fn assert_near(found: Interval, low: f64, high: f64, within: f64) {
    assert!((found.low - low).abs() < within && (found.high - high).abs() < within, "{found:?}");
}
