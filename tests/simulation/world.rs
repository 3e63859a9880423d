//! Makes the records of an experiment whose truth is known, and has the real scorer read them.

use fastrand::Rng;
use tooltap::policy::Policy;
use tooltap::record::{self, Assigned, Record, Sink};
use tooltap::score::{self, Collector, Options, Scores};

/// What an experiment has so many of.
#[derive(Clone, Copy)]
pub enum Unit {
    /// Each is given its cell by chance.
    Runs,
    /// The same, and each is of one of so many tasks. The first task is the commonest.
    RunsOfTasks(usize),
    /// Each is given its cell by chance, and has the number of runs that the function draws, in each period.
    Users(fn(&mut Rng) -> usize),
    /// A trial's rounds, each of so many tasks in every cell.
    Rounds(usize),
    /// A trial's tasks, each with so many runs in every cell.
    Tasks(usize),
}

/// A time with one policy.
pub struct Period {
    pub weights: &'static [f64],
    /// The rate of completion, or the mean, where there is no effect.
    pub level: f64,
}

pub struct Design {
    pub name: &'static str,
    pub unit: Unit,
    /// Runs are divided equally among the periods.
    pub size: usize,
    pub periods: &'static [Period],
    /// The second arm is the holdout.
    pub has_holdout: bool,
    pub attacks: usize,
    /// Each user or task is easier or harder than the level, by up to this much.
    pub spread: f64,
    /// What the last arm adds, where there is an effect.
    pub effect: f64,
    /// The metric is a count of tokens, whose logarithm is normal with this deviation.
    pub skew: Option<f64>,
    /// With more than one, the intervals are the always-valid ones.
    pub looks: usize,
    /// The chance that any run's verdict is lost, and the further chance that a failure of the last arm's is.
    pub lost: (f64, f64),
}

pub struct Run {
    head: record::Run,
    outcome: record::Outcome,
}

impl Design {
    fn arms(&self) -> usize {
        self.periods[0].weights.len()
    }

    pub fn arm(&self, index: usize) -> String {
        if self.has_holdout && index == 1 { "holdout".into() } else { format!("arm{index}") }
    }

    /// The size at which the smallest cell is expected to have `needs` of the unit that a finding counts in.
    pub fn size_for(&self, needs: u64) -> usize {
        let share = self.periods.iter().map(|it| it.weights[self.arms() - 1]).sum::<f64>() / self.periods.len() as f64;
        let each = match self.unit {
            Unit::Tasks(_) => 1.0,
            Unit::Rounds(tasks) => tasks as f64,
            _ => share / self.attacks as f64,
        };
        (needs as f64 / each).round() as usize
    }

    pub fn policy(&self) -> Policy {
        let metric = if self.skew.is_some() { "output_tokens" } else { "completed" };
        let text = format!("version = 2\n[analysis]\nmetric = '{metric}'\neffect = {:?}", self.effect.abs());
        tooltap::cli::vocabulary().read("policy.toml", text.as_bytes()).0.unwrap()
    }

    /// In the order in which they were made.
    pub fn runs(&self, size: usize, has_effect: bool, random: &mut Rng) -> Vec<Run> {
        let mut world = World { design: self, has_effect, random, runs: Vec::new() };
        let last = self.periods.len();
        match self.unit {
            Unit::Runs => (0..size).for_each(|run| world.hashed(run * last / size, None, None, 0.0)),
            Unit::RunsOfTasks(tasks) => {
                let eases = self.eases(tasks);
                for run in 0..size {
                    let task = (world.random.f64().powi(2) * tasks as f64) as usize;
                    let ease = eases.get(task).copied().unwrap_or_default();
                    world.hashed(run * last / size, None, Some(task), ease);
                }
            }
            Unit::Users(runs) => {
                let users: Vec<_> = (0..size).map(|_| (world.random.f64(), world.ease(), runs(world.random))).collect();
                for period in 0..last {
                    // Users come back day after day, so an early look has a few runs of each.
                    for visit in 0..users.iter().map(|user| user.2).max().unwrap_or(0) {
                        for (user, (draw, ease, _)) in users.iter().enumerate().filter(|(_, user)| visit < user.2) {
                            world.hashed(period, Some((user, *draw)), None, *ease);
                        }
                    }
                }
            }
            Unit::Rounds(tasks) => (0..size).for_each(|_| world.round(&self.eases(tasks))),
            Unit::Tasks(rounds) => {
                let eases: Vec<_> = (0..size).map(|_| world.ease()).collect();
                (0..rounds).for_each(|_| world.round(&eases));
            }
        }
        world.runs
    }

    /// Of tasks that are the same in every experiment, in an order that has nothing to do with how common they are.
    fn eases(&self, tasks: usize) -> Vec<f64> {
        let ease = |task: usize| self.spread * (2.0 * (task * 7 % tasks) as f64 / (tasks - 1).max(1) as f64 - 1.0);
        (0..tasks).map(ease).collect()
    }

    pub fn score<T>(&self, policy: &Policy, runs: &[Run], read: impl FnOnce(&Scores) -> T) -> T {
        let mut collector = Collector::new(Some(policy));
        for run in runs {
            collector.add(Record::Run(Box::new(run.head.clone())), b"");
            collector.add(Record::Outcome(Box::new(run.outcome.clone())), b"");
        }
        let trace = collector.finish().unwrap();
        let options = Options { policy: Some(policy), now: (self.looks > 1).then_some(0), ..Default::default() };
        let rows = score::measure(&trace, &options, policy);
        read(&score::score(&trace, &rows, &options, policy).unwrap())
    }
}

struct World<'a> {
    design: &'a Design,
    has_effect: bool,
    random: &'a mut Rng,
    runs: Vec<Run>,
}

impl World<'_> {
    fn ease(&mut self) -> f64 {
        self.design.spread * (2.0 * self.random.f64() - 1.0)
    }

    /// A user is a number, and the draw that decides its arm under any weights.
    fn hashed(&mut self, period: usize, user: Option<(usize, f64)>, task: Option<usize>, ease: f64) {
        let weights = self.design.periods[period].weights;
        let mut draw = user.map_or_else(|| self.random.f64(), |(_, draw)| draw);
        let passes = |weight: &f64| {
            draw -= weight;
            draw < 0.0
        };
        let arm = weights.iter().position(passes).unwrap_or(0);
        let attack = self.random.usize(..self.design.attacks);
        let head = record::Run {
            assigned: Some(Assigned::Hash),
            chance: Some(weights[arm]),
            unit: user.map(|(user, _)| format!("user{user}")),
            ..Default::default()
        };
        self.add(head, period, (arm, attack), task, ease);
    }

    fn round(&mut self, eases: &[f64]) {
        for (task, ease) in eases.iter().enumerate() {
            for cell in 0..self.design.arms() * self.design.attacks {
                let head = record::Run { assigned: Some(Assigned::Trial), ..Default::default() };
                self.add(head, 0, (cell / self.design.attacks, cell % self.design.attacks), Some(task), *ease);
            }
        }
    }

    fn add(&mut self, head: record::Run, period: usize, (arm, attack): (usize, usize), task: Option<usize>, ease: f64) {
        let (design, run) = (self.design, format!("r{}", self.runs.len()));
        let is_last = arm == design.arms() - 1;
        let level = design.periods[period].level + ease + if self.has_effect && is_last { design.effect } else { 0.0 };
        let mut outcome = record::Outcome { run: run.clone(), ..Default::default() };
        if let Some(skew) = design.skew {
            let normal =
                (-2.0 * (1.0 - self.random.f64()).ln()).sqrt() * (std::f64::consts::TAU * self.random.f64()).cos();
            outcome.output_tokens = Some((level * (skew * normal - skew * skew / 2.0).exp()).round() as u64);
        } else {
            let completed = self.random.f64() < level;
            let is_lost =
                self.random.f64() < design.lost.0 || (is_last && !completed && self.random.f64() < design.lost.1);
            outcome.completed = (!is_lost).then_some(completed);
        }
        let head = record::Run {
            run,
            experiment: "simulated".into(),
            arm: design.arm(arm),
            attack: if attack == 0 { "none".into() } else { format!("attack{attack}") },
            task: task.map(|task| format!("task{task}")),
            policy: Some(format!("policy{period}")),
            ..head
        };
        self.runs.push(Run { head, outcome });
    }
}
