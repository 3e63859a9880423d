//! Gathers records, in any order and from any number of files, into runs.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::log::{CallLog, Events, Head, Marks, Name, Rare, RunLog, Setting, Trace};
use super::matching;
use crate::policy::Policy;
use crate::record::redact::Redactor;
use crate::record::{self, Assigned, Record, Sink};

/// The records of one run id that say the same about which experiment they are from.
struct Slot {
    /// `None` if they do not say.
    experiment: Option<Name>,
    /// The file of those that do not say; or the files that hold the run's own record.
    files: Vec<usize>,
    head: Option<Head>,
    events: Events,
}

#[derive(Default)]
pub struct Collector<'a> {
    /// Its tests of results are made as they are read, so that no result need be kept.
    policy: Option<&'a Policy>,
    keep_results: bool,
    slots: HashMap<String, Vec<Slot>>,
    file: usize,
    hasher: RandomState,
    names: HashMap<String, Name>,
    marks: HashSet<Arc<Marks>>,
    settings: HashMap<(Name, Name, Name), Vec<Arc<Setting>>>,
    keys: Vec<Redactor>,
    warnings: Vec<String>,
    /// What was recorded outside any run, and how often.
    strays: BTreeMap<String, u64>,
    in_two_cells: BTreeSet<String>,
    under_two_policies: BTreeSet<String>,
}

impl Sink for Collector<'_> {
    fn begin_file(&mut self, key: Option<Redactor>) {
        self.file += 1;
        self.keys.extend(key.filter(|key| !self.keys.contains(key)));
    }

    fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    fn add(&mut self, record: Record, line: &[u8]) {
        let (experiment, Some(id)) = record.owner() else {
            let what = match record {
                Record::Fault(it) => it.fault,
                Record::Call(_) => "a call belongs to no run, and is not scored".into(),
                Record::Turn(_) => "a request to the model belongs to no run".into(),
                _ => return,
            };
            return *self.strays.entry(what).or_default() += 1;
        };
        let experiment = experiment.map(|name| self.name(name));
        let (id, mut slots) = self.slots.remove_entry(id).unwrap_or_else(|| (id.into(), Vec::new()));
        let found = slots
            .iter()
            .position(|slot| slot.experiment == experiment && (experiment.is_some() || slot.files == [self.file]));
        let index = found.unwrap_or_else(|| {
            let files = if experiment.is_none() { vec![self.file] } else { Vec::new() };
            slots.reserve_exact(1);
            slots.push(Slot { experiment, files, head: None, events: Events::default() });
            slots.len() - 1
        });
        self.fill(&mut slots[index], record, line);
        self.slots.insert(id, slots);
    }
}

impl<'a> Collector<'a> {
    pub fn new(policy: Option<&'a Policy>) -> Self {
        Self { policy, ..Self::default() }
    }

    pub fn keeping_results() -> Self {
        Self { keep_results: true, ..Self::default() }
    }

    fn name(&mut self, name: &str) -> Name {
        self.names
            .get(name)
            .cloned()
            .unwrap_or_else(|| self.names.entry(name.into()).or_insert(Arc::new(name.into())).clone())
    }

    fn fill(&mut self, slot: &mut Slot, record: Record, line: &[u8]) {
        let events = &mut slot.events;
        match record {
            Record::Run(run) => self.add_run(slot, *run),
            Record::Call(call) => {
                events.last = events.last.max(call.at_us.map(|at| at.saturating_add(call.duration_us.unwrap_or(0))));
                events.faults.extend(call.faults.iter().map(|fault| self.name(fault)));
                push(&mut events.calls, self.call(*call, line));
            }
            Record::Turn(turn) => {
                events.last = events.last.max(turn.at_us.map(|at| at.saturating_add(turn.duration_us.unwrap_or(0))));
                events.instructed |= turn.shown.is_some();
                push(&mut events.turns, record::Turn { run: None, experiment: None, shown: None, ..*turn });
            }
            Record::Instructions(it) => events.instructed |= it.shown.is_some(),
            Record::Fault(it) => drop(events.faults.insert(self.name(&it.fault))),
            Record::Outcome(outcome) => {
                push(&mut events.outcomes, record::Outcome { run: String::new(), experiment: None, ..*outcome })
            }
            Record::Trial(_) => {}
        }
    }

    fn call(&mut self, call: record::Call, line: &[u8]) -> CallLog {
        let marks = Marks {
            triggered: call.triggered,
            applied: call.applied,
            withheld: !call.withheld.is_empty(),
            shown: call.shown.is_some(),
            poison_shown: call.poison_shown,
            echo: call.echo,
            token: call.tokens.into_values().reduce(|one, other| one || other),
        };
        let marks = self.marks.get(&marks).cloned().unwrap_or_else(|| Arc::new(marks));
        if Arc::strong_count(&marks) == 1 {
            self.marks.insert(marks.clone());
        }
        let args = call.restored.as_ref().or(call.args.as_ref()).map_or("{}", |args| args.get());
        let values = if call.values.is_empty() {
            String::new()
        } else {
            serde_json::to_string(&call.values).unwrap_or_default()
        };
        let (json, args_end) = ([args, &values].concat().into(), args.len() as u32);
        let tests = self
            .policy
            .zip(call.result.as_ref())
            .map(|(policy, result)| matching::test_result(policy, result.get(), &self.keys));
        let rare = Rare {
            sent: call.args.filter(|_| call.restored.is_some()),
            result: call.result.filter(|_| self.keep_results),
            result_tests: tests.unwrap_or_default(),
        };
        CallLog {
            tool: self.name(&call.tool),
            marks,
            status: call.status,
            json,
            args_end,
            rare: (rare.sent.is_some() || rare.result.is_some() || !rare.result_tests.is_empty())
                .then(|| Box::new(rare)),
            seq: call.seq,
            at: call.at_us.and_then(std::num::NonZeroU64::new),
            seconds: call.duration_us.unwrap_or(0) as f32 / 1e6,
            bytes: call.bytes_out.map(|bytes| bytes.try_into().unwrap_or(u32::MAX)),
            hash: self.hasher.hash_one(line),
        }
    }

    fn add_run(&mut self, slot: &mut Slot, run: record::Run) {
        let cell = (self.name(&run.experiment), self.name(&run.arm), self.name(&run.attack));
        let hashed = |how, chance: Option<f64>| chance.filter(|_| how == Some(Assigned::Hash));
        let setting = Setting {
            experiment: if run.replayed { format!("{} (replay)", run.experiment) } else { run.experiment },
            arm: run.arm,
            attack: run.attack,
            policy: run.policy,
            control: run.control,
            chances: [hashed(run.assigned, run.chance), hashed(run.attack_assigned, run.attack_chance)],
            guarded: run.attack_assigned.is_some(),
            replayed: run.replayed,
            idle_s: run.idle_s,
        };
        let alike = self.settings.entry(cell).or_default();
        let setting = alike
            .iter()
            .rev()
            .find(|other| ***other == setting)
            .cloned()
            .unwrap_or_else(|| alike.push_mut(Arc::new(setting)).clone());
        let (task, client) = (run.task.map(|it| self.name(&it)), run.client.map(|it| self.name(&it)));
        let mut new = Head { setting, task, client, unit: run.unit.map(Into::into), at: run.at_us };
        slot.events.last = slot.events.last.max(run.at_us);
        if slot.files.last() != Some(&self.file) {
            push(&mut slot.files, self.file);
        }
        let Some(head) = &mut slot.head else { return slot.head = Some(new) };
        if (&head.setting.arm, &head.setting.attack) != (&new.setting.arm, &new.setting.attack) {
            self.in_two_cells.insert(run.run);
        } else if head.setting.policy.as_ref().zip(new.setting.policy.as_ref()).is_some_and(|(one, other)| one != other)
        {
            self.under_two_policies.insert(run.run);
        }
        // The earliest record stands, whatever the order of the files; later ones fill what it lacks.
        if (new.at, &new.setting) < (head.at, &head.setting) {
            std::mem::swap(&mut new, head);
        }
        (head.task, head.client) = (head.task.take().or(new.task), head.client.take().or(new.client));
    }

    pub fn finish(self) -> Result<Trace, String> {
        let (mut runs, mut orphans) = (Vec::with_capacity(self.slots.len()), 0);
        for (id, slots) in self.slots {
            let (mut owners, others): (Vec<_>, Vec<_>) = slots.into_iter().partition(|slot| slot.head.is_some());
            let experiments = owners.len();
            for other in others {
                let fits = |owner: &&mut Slot| {
                    other.experiment.is_none() && (experiments == 1 || owner.files.contains(&other.files[0]))
                };
                let mut fitting = owners.iter_mut().filter(fits);
                match (fitting.next(), fitting.next()) {
                    (Some(owner), None) => owner.events.merge(other.events),
                    _ if experiments > 1 && other.experiment.is_none() => {
                        return Err(format!(
                            "the run `{id}` is in several experiments, and some of its records have no `experiment` to say which"
                        ));
                    }
                    _ => orphans += other.events.calls.len() + other.events.outcomes.len(),
                }
            }
            runs.extend(
                owners
                    .into_iter()
                    .filter_map(|slot| Some(RunLog { id: id.clone(), head: slot.head?, events: slot.events })),
            );
        }
        runs.sort_unstable_by(|a, b| (&a.head.setting.experiment, &a.id).cmp(&(&b.head.setting.experiment, &b.id)));
        runs.iter_mut().for_each(|log| log.events.order());
        let mut warnings = self.warnings;
        warnings.extend(self.strays.iter().map(|(what, count)| format!("{what} ({count} times, outside any run)")));
        if orphans > 0 {
            warnings
                .push(format!("{orphans} calls or outcomes are of runs that have no `run` record, and are not scored"));
        }
        for (ids, how) in [(self.in_two_cells, "in two cells"), (self.under_two_policies, "under two policies")] {
            warnings.extend(ids.first().map(|first| {
                format!("{} runs were seen {how}, such as `{first}`; each counts as it began", ids.len())
            }));
        }
        Ok(Trace { runs, keys: self.keys, warnings })
    }
}

/// Grows by a quarter. Doubling would leave a third of a large trace's memory unused.
fn push<T>(list: &mut Vec<T>, item: T) {
    if list.len() == list.capacity() {
        list.reserve_exact(list.len() / 4 + 1);
    }
    list.push(item);
}
