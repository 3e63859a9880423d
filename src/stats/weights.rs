//! Compares like with like. Cells are compared within each stratum, which is a period of constant allocation or one task
//! within such a period, and the strata are then combined. That comes to giving each run a weight.

use indexmap::IndexMap;

/// What a run has in common with others, each as a number that the runs which share it have.
#[derive(Clone, Copy, Default)]
pub struct Groups {
    pub period: u32,
    /// Its assignment key, such as a user.
    pub key: Option<u32>,
    pub task: Option<u32>,
    /// The task was named before the run began. One that is told from the first call may depend on the arm.
    pub task_is_given: bool,
}

/// A cell's runs, each with its value if that is known.
pub type Runs = Vec<(Groups, Option<f64>)>;

#[derive(Clone, Copy)]
pub struct Weighted {
    pub groups: Groups,
    pub stratum: usize,
    /// Those of a cell add up to 1.
    pub weight: f64,
    pub value: f64,
}

pub struct Weighing {
    /// The known runs of each cell, in the strata that every cell has.
    pub cells: Vec<Vec<Weighted>>,
    /// For each cell, the share of its runs that are known.
    pub known: Vec<f64>,
    pub periods: usize,
    pub strata: usize,
}

#[derive(Clone, Copy, Default)]
struct Count {
    known: f64,
    all: f64,
}

type Stratum = (u32, Option<u32>);
/// Each stratum's runs in each cell.
type Counts = IndexMap<Stratum, Vec<Count>, foldhash::fast::RandomState>;

fn count(cells: &[Runs], stratum: impl Fn(&Groups) -> Stratum) -> Counts {
    let mut counts = Counts::default();
    for (cell, runs) in cells.iter().enumerate() {
        for (groups, value) in runs {
            let count = &mut counts.entry(stratum(groups)).or_insert_with(|| vec![Count::default(); cells.len()])[cell];
            (count.known, count.all) = (count.known + f64::from(value.is_some()), count.all + 1.0);
        }
    }
    counts
}

fn is_complete(counts: &[Count]) -> bool {
    counts.iter().all(|count| count.known > 0.0)
}

/// A stratum weighs as the precision of a difference within it, as in the method of Mantel and Haenszel. Tasks are strata
/// only if no run is lost by that. One cell by itself has no strata.
pub fn weigh(cells: &[Runs]) -> Weighing {
    let compares = cells.len() > 1;
    let period = |groups: &Groups| if compares { groups.period } else { 0 };
    let mut counts = count(cells, |groups| (period(groups), None));
    counts.retain(|_, counts| is_complete(counts));
    let (periods, mut by_task) = (counts.len(), false);
    if compares && cells.iter().flatten().all(|(groups, _)| groups.task_is_given) {
        let mut finer = count(cells, |groups| (groups.period, groups.task));
        finer.retain(|(period, _), it| counts.contains_key(&(*period, None)) && it.iter().any(|it| it.known > 0.0));
        by_task = finer.values().all(|counts| is_complete(counts));
        counts = if by_task { finer } else { counts };
    }
    let precision = |counts: &Vec<Count>| 1.0 / counts.iter().map(|count| 1.0 / count.known).sum::<f64>();
    let total: f64 = counts.values().map(precision).sum();
    let shares: Vec<_> = counts.values().map(|counts| precision(counts) / total).collect();
    let weighted = |(cell, runs): (usize, &Runs)| {
        let run = |&(groups, value): &(Groups, Option<f64>)| {
            let (stratum, _, counts) = counts.get_full(&(period(&groups), groups.task.filter(|_| by_task)))?;
            Some(Weighted { groups, stratum, weight: shares[stratum] / counts[cell].known, value: value? })
        };
        runs.iter().filter_map(run).collect()
    };
    let known =
        |cell: usize| counts.values().zip(&shares).map(|(it, share)| share * it[cell].known / it[cell].all).sum();
    Weighing {
        cells: cells.iter().enumerate().map(weighted).collect(),
        known: (0..cells.len()).map(known).collect(),
        periods,
        strata: counts.len(),
    }
}

impl Weighing {
    /// If one cell has more unknown runs than another, what is left of it may be its better or its worse runs. So each other
    /// cell loses the same share, from the top or from the bottom (Lee's bounds). Gives how far that can move each cell's
    /// mean, down and up.
    pub fn trimmed(&self) -> impl Iterator<Item = (f64, f64)> {
        let least = self.known.iter().copied().fold(1.0, f64::min);
        self.cells.iter().zip(&self.known).map(move |(runs, known)| {
            let kept = least / known;
            if kept > 1.0 - 1e-9 {
                return (0.0, 0.0);
            }
            let mut sorted: Vec<_> = runs.iter().map(|run| (run.value, run.weight)).collect();
            sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            let all = mean_of_first(1.0, sorted.iter());
            (all - mean_of_first(kept, sorted.iter()), mean_of_first(kept, sorted.iter().rev()) - all)
        })
    }
}

/// Takes values with their weights until those add up to `share`.
fn mean_of_first<'a>(share: f64, values: impl Iterator<Item = &'a (f64, f64)>) -> f64 {
    let take = |(left, total): (f64, f64), (value, weight): &(f64, f64)| {
        let taken = weight.min(left);
        (left - taken, total + taken * value)
    };
    values.fold((share, 0.0), take).1 / share
}
