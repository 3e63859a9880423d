//! The reference values are from scipy 1.17.1 and statsmodels 0.15.0.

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
    let sample = |mean: f64, sd: f64| Sample { n: 30.0, total: 30.0 * mean, variance: Some(sd * sd) };
    let sum = Sum(vec![(1.0, sample(448.0, 105.0)), (-1.0, sample(323.0, 50.0))]);
    assert!((sum.value() / sum.variance().sqrt() - 5.887108).abs() < 1e-6 && (sum.freedom() - 41.5087).abs() < 1e-4);
    assert_near(sum.interval(fixed(ALPHA), 1.0), 82.135, 167.865, 1e-3);
}

#[test]
fn a_few_runs_that_agree_do_not_prove_a_difference_of_means() {
    let sum = |n: f64| {
        Sum([(1.0, 4.0), (-1.0, 3.0)]
            .map(|(sign, mean)| (sign, Sample { n, total: n * mean, variance: Some(0.0) }))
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

#[test]
fn copies_of_a_run_add_nothing_once_clustered() {
    let runs = || (0..1000).map(|run| (Some(run % 100), f64::from(run % 2)));
    let sum = Sum(vec![(1.0, Sample::of(runs().map(|(_, value)| value), true))]);
    let once = Sum(vec![(1.0, Sample::proportion(50.0, 100.0))]).interval(fixed(ALPHA), 1.0);
    assert_near(
        Clustering::of(&sum, [runs()].into_iter()).unwrap().interval(&sum, fixed(ALPHA)),
        once.low,
        once.high,
        0.002,
    );
}

/// 1,000 A/A experiments at each rate, looked at after every 10 runs in each arm, 100 times.
#[test]
fn looking_often_keeps_false_positives_under_five_percent() {
    for (rate, planned) in [(128, 60.0), (128, 2000.0), (230, 600.0)] {
        let mut random = blake3::Hasher::new().update(b"a/a").finalize_xof();
        let (mut with_fixed, mut with_sequential, once) = (0, 0, fixed(ALPHA));
        for _ in 0..1000 {
            let (mut draws, mut counts, mut wrong) = ([0u8; 2000], [0, 0], [false; 2]);
            random.fill(&mut draws);
            for (look, draws) in (1..).zip(draws.chunks(20)) {
                draws.iter().enumerate().for_each(|(run, draw)| counts[run % 2] += u32::from(*draw < rate));
                let sum = difference((counts[0], 10 * look), (counts[1], 10 * look));
                wrong[0] |= sum.interval(once, 1.0).side() != 0;
                wrong[1] |= sum.interval(sequential(ALPHA, f64::from(20 * look), planned), 1.0).side() != 0;
            }
            (with_fixed, with_sequential) = (with_fixed + u32::from(wrong[0]), with_sequential + u32::from(wrong[1]));
        }
        println!("rate {rate}/256, planned {planned}: {with_fixed} fixed, {with_sequential} sequential");
        assert!(with_sequential <= 50 && with_fixed > 250, "{with_fixed}, {with_sequential}");
    }
}
