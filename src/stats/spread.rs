//! How much an estimate varies when runs are not independent. Runs of one user, or of one task, are alike, so they say
//! less than as many independent runs would. But where cells have the same tasks, how hard each task is cancels out.

use foldhash::HashMap;
use indexmap::IndexMap;

use super::critical::{Interval, student};
use super::sum::{Sample, Sum};
use super::weights::{Weighing, Weighted};

#[derive(Clone, Copy, Debug)]
pub struct Spread {
    /// The variance, over that of independent runs.
    pub ratio: f64,
    /// The degrees of freedom with which it is known.
    pub freedom: f64,
    /// Those with which the cells together say how a larger experiment would vary.
    pub pooled_freedom: f64,
    pub clusters: usize,
    /// The clusters of the cell that has the fewest.
    pub fewest: usize,
}

/// Runs that are alike, with their values taken from their cell's mean.
#[derive(Clone, Copy, Default)]
struct Cluster {
    runs: f64,
    total: f64,
    squares: f64,
    /// The sum of their weights, and that of the weights' squares.
    share: f64,
    share_squares: f64,
    /// The sum of their values, each times its weight.
    pull: f64,
}

impl Cluster {
    fn add(&mut self, weight: f64, residual: f64) {
        self.runs += 1.0;
        self.total += residual;
        self.squares += residual * residual;
        self.share += weight;
        self.share_squares += weight * weight;
        self.pull += weight * residual;
    }

    /// Its part of the variance, going by its own values. A large cluster draws the mean towards itself, which the divisor
    /// makes up for.
    fn observed(&self) -> f64 {
        self.pull.powi(2) / (1.0 - self.share).max(1e-9)
    }

    /// Its part of the variance, if clusters differ by `between` and their runs by `within`.
    fn expected(&self, between: f64, within: f64) -> f64 {
        between * self.share.powi(2) + within * self.share_squares
    }
}

/// A run with no name is a cluster of its own.
fn gather(runs: impl Iterator<Item = (Option<u32>, f64, f64)>) -> Vec<Cluster> {
    let (mut named, mut alone) = (IndexMap::<u32, Cluster, foldhash::fast::RandomState>::default(), Vec::new());
    for (name, weight, residual) in runs {
        let cluster = name.map_or_else(|| alone.push_mut(Cluster::default()), |name| named.entry(name).or_default());
        cluster.add(weight, residual);
    }
    alone.into_iter().chain(named.into_values()).collect()
}

/// Satterthwaite's degrees of freedom for a sum of such variances about their own mean. Equal parts have one fewer than
/// their number, and a few large ones have little more than they would by themselves.
fn freedom_of(parts: impl Iterator<Item = f64>) -> f64 {
    let (total, squares) = parts.fold((0.0, 0.0), |(total, squares), part| (total + part, squares + part * part));
    (total * total / squares - 1.0).max(1.0)
}

/// The degrees of freedom of a sum of variances, each given with its own.
fn joint_freedom(parts: &[(f64, f64)]) -> f64 {
    let total: f64 = parts.iter().map(|(variance, _)| variance).sum();
    total * total / parts.iter().map(|(variance, freedom)| variance * variance / freedom).sum::<f64>()
}

/// The variance between clusters and within them, by an analysis of variance over all cells.
fn components(cells: &[Vec<Cluster>]) -> (f64, f64) {
    let sum = |of: fn(&Cluster) -> f64| cells.iter().flatten().map(of).sum::<f64>();
    let (runs, clusters, across) = (sum(|it| it.runs), sum(|_| 1.0), sum(|it| it.total.powi(2) / it.runs));
    let within = ((sum(|it| it.squares) - across) / (runs - clusters)).max(0.0);
    let usual_size = |cell: &Vec<Cluster>| {
        cell.iter().map(|it| it.runs.powi(2)).sum::<f64>() / cell.iter().map(|it| it.runs).sum::<f64>()
    };
    let excess = across - (clusters - cells.len() as f64) * within;
    ((excess / (runs - cells.iter().map(usual_size).sum::<f64>()).max(1.0)).max(0.0), within)
}

/// What the runs of each period have in common in all cells, and so does not move a comparison.
fn period_levels(sum: &Sum, weighing: &Weighing) -> HashMap<u32, f64> {
    let mut periods = HashMap::<u32, Cluster>::default();
    for (runs, (_, sample)) in weighing.cells.iter().zip(&sum.0).filter(|_| weighing.periods > 1) {
        runs.iter().for_each(|run| periods.entry(run.groups.period).or_default().add(0.0, run.value - sample.mean()));
    }
    periods.into_iter().map(|(period, runs)| (period, runs.total / runs.runs)).collect()
}

impl Spread {
    /// A few keys can agree by chance, and so hide how much keys differ. So the variance is at least what all cells
    /// together lead one to expect. `None` unless some key repeats.
    pub fn by_key(sum: &Sum, weighing: &Weighing) -> Option<Self> {
        weighing.cells.iter().flatten().find_map(|run| run.groups.key)?;
        let levels = period_levels(sum, weighing);
        let residual = |run: &Weighted, mean: f64| run.value - mean - levels.get(&run.groups.period).unwrap_or(&0.0);
        let clusters = |(runs, (_, sample)): (&Vec<Weighted>, &(f64, Sample))| {
            gather(runs.iter().map(|run| (run.groups.key, run.weight, residual(run, sample.mean()))))
        };
        let cells: Vec<_> = weighing.cells.iter().zip(&sum.0).map(clusters).collect();
        cells.iter().flatten().find(|cluster| cluster.runs > 1.0)?;
        // Where every run agrees, nothing shows how alike a cluster's runs are, so each cluster counts as one.
        let agree = sum.variance() == 0.0;
        let (between, within) = if agree { (1.0, 0.0) } else { components(&cells) };
        let expected = |cell: &Vec<Cluster>| {
            let parts = cell.iter().map(|cluster| cluster.expected(between, within));
            (parts.clone().sum::<f64>(), freedom_of(parts))
        };
        let parts: Vec<_> = cells.iter().map(expected).collect();
        let observed: f64 = cells.iter().flatten().map(Cluster::observed).sum();
        let independent = if agree { cells.iter().flatten().map(|it| it.share_squares).sum() } else { sum.variance() };
        let unclustered =
            Self::within_strata(sum, weighing).filter(|_| weighing.periods > 1).map_or(1.0, |it| it.ratio);
        Some(Self {
            ratio: (observed.max(parts.iter().map(|(variance, _)| variance).sum()) / independent).max(unclustered),
            freedom: joint_freedom(&parts).max(1.0),
            pooled_freedom: freedom_of(cells.iter().flatten().map(|it| between * it.runs.powi(2) + within * it.runs)),
            clusters: cells.iter().map(Vec::len).sum(),
            fewest: cells.iter().map(Vec::len).min()?,
        })
    }

    /// For tasks that stand for others like them. A task's runs in all cells are one cluster, which pairs them. `None`
    /// unless there are two tasks, and one repeats.
    pub fn by_task(sum: &Sum, weighing: &Weighing) -> Option<Self> {
        weighing.cells.iter().flatten().find_map(|run| run.groups.task)?;
        let cells = sum.0.len() as f64;
        let runs = weighing.cells.iter().zip(&sum.0).flat_map(|(runs, (sign, sample))| {
            runs.iter()
                .map(move |run| (run.groups.task, run.weight / cells, cells * sign * (run.value - sample.mean())))
        });
        let tasks = gather(runs);
        tasks.iter().find(|task| task.runs > 1.0).filter(|_| tasks.len() > 1)?;
        let total = |of: fn(&Cluster) -> f64| tasks.iter().map(of).sum::<f64>();
        let (variance, independent) = (total(Cluster::observed), sum.variance());
        let (as_one, as_many) = (total(|it| it.share.powi(2)), total(|it| it.share_squares));
        let (ratio, between) = match independent {
            0.0 => (as_one / as_many / cells, 1.0),
            _ => (variance / independent, (variance - independent).max(0.0) / as_one),
        };
        let freedom = freedom_of(tasks.iter().map(|task| task.expected(between, independent / as_many)));
        Some(Self {
            ratio: if is_paired(weighing) { ratio } else { ratio.max(1.0) },
            freedom,
            pooled_freedom: freedom,
            clusters: tasks.len(),
            fewest: tasks.len(),
        })
    }

    /// For strata that stand only for themselves: what varies within each. `None` if there is one, or too few runs to tell.
    pub fn within_strata(sum: &Sum, weighing: &Weighing) -> Option<Self> {
        let strata = weighing.strata;
        let part = |(runs, (_, sample)): (&Vec<Weighted>, &(f64, Sample))| {
            let gathered = gather(runs.iter().map(|it| (Some(it.stratum as u32), it.weight, it.value - sample.mean())));
            let variance = |it: &Cluster| match it.runs {
                1.0 => it.squares,
                runs => (it.squares - it.total.powi(2) / runs).max(0.0) / (runs - 1.0),
            };
            (gathered.iter().map(|it| it.share_squares * variance(it)).sum::<f64>(), (runs.len() - strata) as f64)
        };
        let is_telling =
            strata > 1 && sum.variance() > 0.0 && weighing.cells.iter().all(|runs| runs.len() >= 2 * strata);
        let parts: Vec<_> = is_telling.then(|| weighing.cells.iter().zip(&sum.0).map(part).collect())?;
        let least = parts.iter().map(|(_, freedom)| *freedom).reduce(f64::min)?;
        Some(Self {
            ratio: parts.iter().map(|(variance, _)| variance).sum::<f64>() / sum.variance(),
            freedom: joint_freedom(&parts).max(least),
            pooled_freedom: parts.iter().map(|(_, freedom)| freedom).sum(),
            clusters: strata,
            fewest: strata,
        })
    }

    /// By how much to multiply the variance of `sum` at the critical value `z`. A few pairs that all agree do not show that
    /// pairs never differ, so a gain is damped by the term with which Wilson's interval allows for the same doubt.
    pub fn inflation(self, sum: &Sum, z: f64) -> f64 {
        let scale = if sum.is_proportion() { 0.25 } else { sum.value().powi(2) };
        let doubt = scale * z * z * sum.0.iter().map(|(_, sample)| sample.n.powi(-2)).sum::<f64>();
        match sum.variance() {
            variance if self.ratio < 1.0 && variance > 0.0 => (self.ratio * variance + doubt) / (variance + doubt),
            _ => self.ratio.max(1.0),
        }
    }
}

impl Sum {
    /// The interval to decide by. It is the plain one where that holds, and wider for a few runs, a rare event or a skewed
    /// mean. `spread` says how the runs depend on each other.
    pub fn careful_interval(&self, z: f64, spread: Option<Spread>) -> Interval {
        let (t, inflation) = spread.map_or((z, 1.0), |it| (student(z, it.freedom), it.inflation(self, z)));
        if self.is_proportion() {
            return self.joined(|sample| sample.careful(t * inflation.sqrt(), z * inflation.min(1.0).sqrt()));
        }
        if self.is_constant() {
            return self.interval(t, inflation);
        }
        // A small cell that happens to lack a long run has both a low mean and a low variance. The others' makes up for that.
        let each = |of: fn(&Sample) -> f64| self.0.iter().map(|(_, sample)| of(sample)).sum::<f64>();
        let freedom = each(|it| it.n - 1.0);
        let pooled = each(|it| (it.n - 1.0) * it.variance.unwrap_or(0.0)) / freedom * each(|it| 1.0 / it.n);
        let half = |freedom, variance: f64| student(z, freedom).max(t) * (inflation * variance).sqrt();
        let half = half(self.freedom(), self.variance()).max(half(freedom, pooled));
        // The mean of one skewed sample is more often too low than too high (Johnson, 1978).
        let lean = match self.0[..] {
            [(_, Sample { n, variance: Some(variance @ 1e-300..), skew, .. })] => {
                inflation * skew / variance * (2.0 * z * z + 1.0) / (6.0 * n)
            }
            _ => 0.0,
        };
        Interval { low: self.value() - half + lean.min(0.0), high: self.value() + half + lean.max(0.0) }
    }
}

/// Whether most runs are of tasks that every cell has.
fn is_paired(weighing: &Weighing) -> bool {
    let mut cells_of = HashMap::<u32, usize>::default();
    for (cell, runs) in weighing.cells.iter().enumerate() {
        runs.iter().filter_map(|run| run.groups.task).for_each(|task| *cells_of.entry(task).or_default() |= 1 << cell);
    }
    let (cells, runs) = (weighing.cells.len(), weighing.cells.iter().flatten());
    let shared = runs.filter(|run| run.groups.task.is_some_and(|task| cells_of[&task] == (1 << cells) - 1));
    cells > 1 && 2.0 * shared.map(|run| run.weight).sum::<f64>() > cells as f64
}
