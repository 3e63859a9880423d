//! The reference values are from scipy 1.17.1 and statsmodels 0.15.0.

use super::weights::{Groups, Runs, Weighing, weigh};
use super::*;

fn assert_near(found: Interval, low: f64, high: f64, within: f64) {
    assert!((found.low - low).abs() < within && (found.high - high).abs() < within, "{found:?}");
}

fn difference(one: (u32, u32), other: (u32, u32)) -> Sum {
    Sum([(1.0, one), (-1.0, other)].map(|(sign, (k, n))| (sign, Sample::proportion(k.into(), n.into()))).into())
}

#[test]
fn wilson_agrees_with_the_reference() {
    for (k, n, low, high) in
        [(30., 30., 0.886487, 1.), (0., 30., 0., 0.113513), (0., 150., 0., 0.024970), (8., 30., 0.141827, 0.444480)]
    {
        assert_near(Sum(vec![(1.0, Sample::proportion(k, n))]).interval(fixed(ALPHA), 1.0), low, high, 1e-6);
    }
}

#[test]
fn newcombe_and_fisher_agree_with_the_reference() {
    let (clear, close) = (difference((30, 30), (8, 30)), difference((30, 60), (29, 60)));
    assert_near(clear.interval(fixed(ALPHA), 1.0), 0.522377, 0.858173, 1e-6);
    assert_near(close.interval(fixed(ALPHA), 1.0), -0.157451, 0.189367, 1e-6);
    assert!((clear.p() / 8.270184e-10 - 1.0).abs() < 1e-6);
    assert_eq!(close.p(), 1.0);
}

#[test]
fn welch_agrees_with_the_reference() {
    let sample = |mean: f64, sd: f64| Sample { n: 30.0, total: 30.0 * mean, variance: Some(sd * sd), skew: 0.0 };
    let sum = Sum(vec![(1.0, sample(448.0, 105.0)), (-1.0, sample(323.0, 50.0))]);
    assert!((sum.value() / sum.variance().sqrt() - 5.887108).abs() < 1e-6 && (sum.freedom() - 41.5087).abs() < 1e-4);
    assert_near(sum.interval(fixed(ALPHA), 1.0), 82.135, 167.865, 1e-3);
}

#[test]
fn a_few_runs_that_agree_do_not_prove_a_difference_of_means() {
    let sum = |n: f64| {
        Sum([(1.0, 4.0), (-1.0, 3.0)]
            .map(|(sign, mean)| (sign, Sample { n, total: n * mean, variance: Some(0.0), skew: 0.0 }))
            .into())
    };
    assert_eq!(sum(2.0).interval(sequential(ALPHA, 4.0, 200.0), 1.0).side(), 0);
    // 30/30 against 0/30 has the lower end 1 - 0.113513 * sqrt(2).
    assert_near(sum(30.0).interval(fixed(ALPHA), 1.0), 0.839468, 1.160532, 1e-5);
    assert!(sum(2.0).p() > 0.01 && sum(30.0).p() < 1e-9);
}

#[test]
fn the_sequential_width_agrees_with_the_reference() {
    for (planned, times) in [(60.0, 1.55), (5000.0, 4.27)] {
        assert!((sequential(ALPHA, 60.0, planned) / fixed(ALPHA) - times).abs() < 0.01);
    }
}

#[test]
fn holm_steps_down() {
    assert_eq!(holm(&[0.25, 0.0625, 0.1875, 0.75]), [0.5625, 0.25, 0.5625, 0.75]);
}

fn runs(values: impl Iterator<Item = (u32, u32)>, groups: impl Fn(u32) -> Groups) -> Runs {
    values.map(|(group, value)| (groups(group), Some(f64::from(value)))).collect()
}

fn rates(weighing: &Weighing) -> Sum {
    Sum([1.0, -1.0].into_iter().zip(&weighing.cells).map(|(sign, runs)| (sign, Sample::of(runs, true))).collect())
}

#[test]
fn copies_of_a_run_add_nothing_once_clustered() {
    let by_key = |key| Groups { key: Some(key), ..Default::default() };
    let weighing = weigh(&[runs((0..1000).map(|run| (run % 100, run % 2)), by_key)]);
    let (sum, once) = (rates(&weighing), Sum(vec![(1.0, Sample::proportion(50.0, 100.0))]).interval(fixed(ALPHA), 1.0));
    assert_near(sum.careful_interval(fixed(ALPHA), Spread::by_key(&sum, &weighing)), once.low, once.high, 0.002);
}

/// The strata weigh 10 × 30 / 40 = 7.5 and 20 × 20 / 40 = 10, and differ by 0.3 and by 0.1.
#[test]
fn periods_are_combined_as_by_mantel_and_haenszel() {
    let cell = |periods: [(u32, u32); 3]| {
        let values =
            (0..).zip(periods).flat_map(|(period, (k, n))| (0..n).map(move |run| (period, u32::from(run < k))));
        runs(values, |period| Groups { period, ..Default::default() })
    };
    let weighing = weigh(&[cell([(5, 10), (18, 20), (9, 9)]), cell([(6, 30), (16, 20), (0, 0)])]);
    assert_eq!(weighing.periods, 2);
    assert!((rates(&weighing).value() - (7.5 * 0.3 + 10.0 * 0.1) / 17.5).abs() < 1e-12);
}

/// The differences are 1, 2, 3, 2, 1, 3, 2, 2, 1 and 3, whose mean has the variance (2 / 3) / 10.
#[test]
fn tasks_that_every_cell_has_give_the_variance_of_a_paired_test() {
    let of_task = |task| Groups { task: Some(task), task_is_given: true, ..Default::default() };
    let cell = |more: [u32; 10]| runs((0..).zip(more).map(|(task, more)| (task, 10 * task + more)), of_task);
    let weighing = weigh(&[cell([1, 2, 3, 2, 1, 3, 2, 2, 1, 3]), cell([0; 10])]);
    let sum =
        Sum([1.0, -1.0].into_iter().zip(&weighing.cells).map(|(sign, it)| (sign, Sample::of(it, false))).collect());
    let spread = Spread::by_task(&sum, &weighing).unwrap();
    assert!((spread.ratio * sum.variance() - 2.0 / 30.0).abs() < 1e-9 && (spread.freedom - 9.0).abs() < 1e-9);
}

/// The exact lower end for 1 of 3 is 1 - 0.975^(1/3), and for 4 of 4 it is 0.025^(1/4).
#[test]
fn a_handful_of_runs_gets_the_exact_interval() {
    let low = |k, n| Sum(vec![(1.0, Sample::proportion(k, n))]).careful_interval(fixed(ALPHA), None).low;
    assert!((low(1.0, 3.0) - 0.008404).abs() < 1e-5 && (low(4.0, 4.0) - 0.397635).abs() < 1e-5);
}

/// One or more of 5 has the chance 1 - 0.99^5, which Pearson's statistic puts at 2 in 100,000.
#[test]
fn a_small_count_is_judged_by_the_binomial() {
    assert!((goodness_of_fit(&[(1.0, 0.01), (4.0, 0.99)]).unwrap() - 2.0 * 0.0490099).abs() < 1e-6);
}
