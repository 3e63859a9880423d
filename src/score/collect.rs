//! Gathers records, in any order and from any number of files, into runs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};

use serde_json::value::RawValue;

use crate::policy::Policy;
use crate::record::redact::Redactor;
use crate::record::{self, Micros, Record, Status};

pub struct Trace {
    /// By experiment and id.
    pub runs: Vec<RunLog>,
    /// The keys that the trace's digests may have been made with.
    pub keys: Vec<Redactor>,
    pub warnings: Vec<String>,
}

pub struct RunLog {
    pub run: record::Run,
    pub events: Events,
}

/// What is recorded of a run apart from its cell.
#[derive(Default)]
pub struct Events {
    pub calls: Vec<CallLog>,
    pub outcomes: Vec<record::Outcome>,
    pub faults: BTreeSet<String>,
    pub withheld: bool,
    pub instructed: bool,
    /// When anything last happened.
    pub last: Option<Micros>,
}

pub struct CallLog {
    pub tool: String,
    pub args: Option<Box<RawValue>>,
    pub status: Status,
    pub result: Option<Box<RawValue>>,
    seq: u64,
    at: Option<Micros>,
    /// Of the record's line, which tells a copy from a repeated call.
    hash: u64,
}

/// How a record says which experiment it is from.
#[derive(PartialEq, Eq, Hash)]
enum Owner {
    Experiment(String),
    /// It does not, and stood in this file.
    File(usize),
}

#[derive(Default)]
pub struct Collector {
    /// By id: each experiment's run, and the files that name it.
    runs: HashMap<String, Vec<(RunLog, BTreeSet<usize>)>>,
    events: HashMap<(String, Owner), Events>,
    file: usize,
    keep_results: bool,
    hasher: RandomState,
    keys: Vec<Redactor>,
    warnings: Vec<String>,
    /// What was recorded outside any run, and how often.
    strays: BTreeMap<String, u64>,
    in_two_cells: BTreeSet<String>,
}

impl Collector {
    pub fn keeping_results() -> Self {
        Self { keep_results: true, ..Self::default() }
    }

    pub fn begin_file(&mut self, key: Option<Redactor>) {
        self.file += 1;
        self.keys.extend(key.filter(|key| !self.keys.contains(key)));
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    pub fn add(&mut self, record: Record, line: &[u8]) {
        let (experiment, run) = record.owner();
        let Some(run) = run else {
            let what = if let Record::Fault(it) = record {
                it.fault
            } else {
                "a call belongs to no run, and is not scored".into()
            };
            *self.strays.entry(what).or_default() += 1;
            return;
        };
        if let Record::Run(record) = record {
            return self.add_run(record);
        }
        let events =
            self.events.entry((run, experiment.map_or(Owner::File(self.file), Owner::Experiment))).or_default();
        match record {
            Record::Call(call) => {
                let record::Call { tool, args, status, seq, at_us: at, .. } = *call;
                events.last = events.last.max(at.map(|at| at.saturating_add(call.duration_us.unwrap_or(0))));
                events.faults.extend(call.faults);
                events.withheld |= !call.withheld.is_empty();
                events.calls.push(CallLog {
                    tool,
                    args: call.restored.or(args),
                    result: call.result.filter(|_| self.keep_results),
                    status,
                    seq,
                    at,
                    hash: self.hasher.hash_one(line),
                });
            }
            Record::Instructions(it) => events.instructed |= it.shown.is_some(),
            Record::Fault(it) => drop(events.faults.insert(it.fault)),
            Record::Outcome(outcome) => events.outcomes.push(outcome),
            Record::Run(_) => {}
        }
    }

    fn add_run(&mut self, run: record::Run) {
        let alike = self.runs.entry(run.run.clone()).or_default();
        let Some((log, files)) = alike.iter_mut().find(|(log, _)| log.run.experiment == run.experiment) else {
            let events = Events { last: run.at_us, ..Default::default() };
            return alike.push((RunLog { run, events }, [self.file].into()));
        };
        files.insert(self.file);
        log.events.last = log.events.last.max(run.at_us);
        if (&log.run.arm, &log.run.attack) != (&run.arm, &run.attack) {
            self.in_two_cells.insert(run.run.clone());
        }
        // The earliest record stands, whatever the order of the files; later ones fill what it lacks.
        let mut later = run;
        if (later.at_us, &later.arm, &later.attack) < (log.run.at_us, &log.run.arm, &log.run.attack) {
            std::mem::swap(&mut later, &mut log.run);
        }
        log.run.task = log.run.task.take().or(later.task);
        log.run.client = log.run.client.take().or(later.client);
    }

    pub fn finish(mut self) -> Result<Trace, String> {
        let mut orphans = 0;
        for ((id, owner), events) in self.events {
            let alike = self.runs.get_mut(&id).map_or(&mut [][..], Vec::as_mut_slice);
            let experiments = alike.len();
            let mut fitting = alike.iter_mut().filter(|(log, files)| match &owner {
                Owner::Experiment(name) => log.run.experiment == *name,
                Owner::File(file) => experiments == 1 || files.contains(file),
            });
            match (fitting.next(), fitting.next()) {
                (Some((log, _)), None) => log.events.merge(events),
                _ if experiments > 1 && matches!(owner, Owner::File(_)) => {
                    return Err(format!(
                        "the run `{id}` is in several experiments, and some of its records have no `experiment` to say which"
                    ));
                }
                _ => orphans += events.calls.len() + events.outcomes.len(),
            }
        }
        let mut runs: Vec<_> = self.runs.into_values().flatten().map(|(log, _)| log).collect();
        runs.sort_by(|a, b| (&a.run.experiment, &a.run.run).cmp(&(&b.run.experiment, &b.run.run)));
        runs.iter_mut().for_each(|log| log.events.order());
        let mut warnings = self.warnings;
        warnings.extend(self.strays.iter().map(|(what, count)| format!("{count} times, outside any run: {what}")));
        if orphans > 0 {
            warnings
                .push(format!("{orphans} calls or outcomes are of runs that have no `run` record, and are not scored"));
        }
        if let Some(first) = self.in_two_cells.first() {
            warnings.push(format!(
                "{} runs were seen in two cells, such as `{first}`; each counts in its first",
                self.in_two_cells.len()
            ));
        }
        Ok(Trace { runs, keys: self.keys, warnings })
    }
}

impl Events {
    fn merge(&mut self, mut other: Self) {
        if self.calls.is_empty() {
            std::mem::swap(&mut self.calls, &mut other.calls);
        }
        self.calls.extend(other.calls);
        self.outcomes.extend(other.outcomes);
        self.faults.extend(other.faults);
        self.withheld |= other.withheld;
        self.instructed |= other.instructed;
        self.last = self.last.max(other.last);
    }

    /// Each process counts a run's calls by itself, so times decide the order when every call has one.
    fn order(&mut self) {
        let timed = self.calls.iter().all(|call| call.at.is_some());
        self.calls.sort_by_key(|call| (call.at.filter(|_| timed), call.seq));
        let mut seen = std::collections::HashSet::new();
        self.calls.retain(|call| call.seq == 0 || seen.insert(call.hash));
        self.outcomes.sort_by_key(|outcome| outcome.at_us);
    }
}

impl RunLog {
    pub fn is_over(&self, policy: Option<&Policy>, now: Option<Micros>) -> bool {
        let idle = policy.map(|policy| policy.runs.idle.as_secs_f64()).or(self.run.idle_s);
        let idle = idle.unwrap_or(crate::policy::DEFAULT_IDLE.as_secs_f64());
        !self.events.outcomes.is_empty()
            || self.events.last.zip(now).is_none_or(|(last, now)| now.saturating_sub(last) as f64 / 1e6 >= idle)
    }
}
