//! The conditions that depend on a run's earlier calls: `failures`, `after`, `unless` and `times`.
//!
//! Each call that matters to one of them becomes a [`Step`]. A run's steps are put in one order, by a lock or by the shared
//! store, and every process that takes them in that order comes to the same verdicts. So of two parallel calls, exactly one
//! is the first.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use super::experiment::Engine;
use super::operation::Operation;
use crate::policy::matcher::{CallTest, Matcher, Test};
use crate::policy::{CallFilter, Guidance, Policy, When};
use crate::record::{MOST_MATCHES, Micros};
use crate::result::{ResultView, verdict};
use crate::rewrite::values::{self, Values};
use crate::rewrite::{condition, guidance};
use crate::wire::json::{Doc, Json};

/// A result that is delivered again gets the same verdict, if it is among this many last ones.
const LEAST_VERDICTS: usize = 1024;
/// For tests of `value`, a run remembers at least this many of the last values that it was given.
const LEAST_GIVEN: usize = 8192;

/// What one call means to the conditions. It holds digests, and none of the call's text.
#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    call: CallId,
    /// Of the policy and the run's id. A log may hold the steps of an earlier run of its key, or of another policy.
    owner: Digest,
    /// The tool, if its failures are counted.
    counted: Option<Digest>,
    failed: bool,
    /// The treatments whose conditions on the result hold.
    due: Vec<String>,
    passed: Vec<Passed>,
    /// The values that the result gave, of those that some test asks for.
    gave: Vec<Digest>,
}

/// A call's `seq` and time.
type CallId = (u64, Micros);
type Digest = u64;

/// A test of one call that the call passes, if earlier results gave one value of each list in `needs`.
#[derive(Clone, Serialize, Deserialize)]
struct Passed {
    test: usize,
    needs: Vec<Vec<Digest>>,
}

#[derive(Default)]
pub struct History {
    /// In their order, the steps that have not been judged yet.
    waiting: VecDeque<Step>,
    /// The tests of one call that have been met, each in its turn within its sequence.
    met: HashSet<usize>,
    /// By tool, the errors since its last success.
    failures: HashMap<Digest, usize>,
    fired: HashMap<String, usize>,
    given: IndexSet<Digest>,
    verdicts: IndexMap<CallId, Vec<String>>,
}

fn digest(kind: usize, text: &str) -> Digest {
    let mut bytes = [0; 8];
    blake3::Hasher::new().update(&(kind as u64).to_le_bytes()).update(text.as_bytes()).finalize_xof().fill(&mut bytes);
    u64::from_le_bytes(bytes)
}

/// A guidance or a rule that depends on earlier calls.
struct Conditional<'a> {
    label: String,
    tool: &'a CallFilter,
    when: &'a When,
    guidance: Option<&'a Guidance>,
}

fn conditionals(policy: &Policy) -> Vec<Conditional<'_>> {
    let guidance = policy.guidance.iter().filter(|it| it.when.needs_history());
    let guidance =
        guidance.map(|it| Conditional { label: it.label(), tool: &it.tool, when: &it.when, guidance: Some(it) });
    let rules = policy.rules.iter().filter(|it| it.when.needs_history());
    let rules = rules.map(|it| Conditional { label: it.label(), tool: &it.tool, when: &it.when, guidance: None });
    guidance.chain(rules).collect()
}

impl Engine {
    /// `None` if the call means nothing to any condition. It has no `view` if it ended with no result that a treatment reads,
    /// such as a download or an error of the protocol.
    pub fn step(&self, call: &Operation, view: Option<&ResultView>, failed: bool) -> Option<Step> {
        let conditionals = conditionals(&self.policy);
        conditionals.first()?;
        let mint = |name: &str| Some(self.token(call.run.as_deref()?, name));
        let values = view.map(|view| values::read(&self.policy, call.callee(), view, mint));
        // As in a task, an argument passes as it was forwarded, or as the agent sent it.
        let docs = call.restored.iter().chain([&call.args]).filter_map(|args| Doc::parse(args.as_str()).ok());
        let docs: Vec<_> = docs.collect();
        let args: Vec<_> = docs.iter().map(Doc::root).collect();

        let for_tool = || conditionals.iter().filter(|it| it.tool.matches(call.callee()));
        let is_due = |it: &&Conditional| {
            let Some((view, values)) = view.zip(values.as_ref()) else { return false };
            let has_values = |guidance| guidance::cited(guidance, values, args.first().copied()).is_some();
            condition::holds(it.when, view) && it.guidance.is_none_or(has_values)
        };
        let tests = || conditionals.iter().flat_map(|it| it.when.call_tests());
        let candidates = tests().filter(|test| !failed && test.tool.matches(call.callee()));
        let step = Step {
            call: (call.seq, call.at),
            owner: digest(0, &[&*self.policy.hash, call.run.as_ref().map_or("", |run| &run.id)].concat()),
            counted: for_tool()
                .any(|it| it.when.failures.is_some())
                .then(|| digest(0, &format!("{:?} {}", call.server, call.callee().name))),
            failed,
            due: for_tool().filter(is_due).map(|it| it.label.clone()).collect(),
            passed: candidates.filter_map(|test| self.passed(test, &args, view)).collect(),
            gave: values.as_ref().map(|values| asked_for(tests(), values)).unwrap_or_default(),
        };
        let is_idle = step.counted.is_none() && step.due.is_empty() && step.passed.is_empty() && step.gave.is_empty();
        (!is_idle).then_some(step)
    }

    fn passed(&self, test: &CallTest, args: &[Json], view: Option<&ResultView>) -> Option<Passed> {
        if test.allowed_args.as_ref().is_some_and(|names| !args.first().is_some_and(|it| verdict::has_only(*it, names)))
        {
            return None;
        }
        let mut needs = Vec::new();
        for (name, test) in &test.args {
            let found = args.iter().flat_map(|args| verdict::arguments(*args, name, test));
            match test {
                Test::Value(value) => needs.push(found.map(|it| digest(*value, &it.to_text())).collect()),
                _ => verdict::of_argument(name, test, args, &[]).filter(|passes| *passes).map(drop)?,
            }
        }
        let of_result = |index: usize| verdict::of_result(&self.policy.result_tests[index], view?, &[]);
        test.result.is_none_or(|index| of_result(index) == Some(true)).then_some(Passed { test: test.number, needs })
    }
}

/// The values that `tests` compare arguments with.
fn asked_for<'a>(tests: impl Iterator<Item = &'a CallTest>, values: &Values) -> Vec<Digest> {
    let asked = tests.flat_map(|test| &test.args).filter_map(|(_, test)| match test {
        Test::Value(index) => Some(*index),
        _ => None,
    });
    let of_value =
        |index: usize| values.of(index).take(MOST_MATCHES).map(move |it| digest(index, &it.unchecked().text));
    asked.collect::<IndexSet<_>>().into_iter().flat_map(of_value).collect()
}

impl History {
    pub fn add(&mut self, step: Step) {
        self.waiting.push_back(step);
    }

    /// The treatments that fire on the call of `step`, of those that depend on earlier calls. Unless the step has been added
    /// already, it comes after all that have.
    pub fn judge(&mut self, policy: &Policy, step: Step) -> Vec<String> {
        let (conditionals, call) = (conditionals(policy), step.call);
        self.waiting.retain(|other| other.owner == step.owner);
        if self.waiting.iter().all(|other| other.call != call) {
            self.add(step);
        }
        while !self.verdicts.contains_key(&call)
            && let Some(next) = self.waiting.pop_front()
        {
            if !self.verdicts.contains_key(&next.call) {
                self.take(&conditionals, next);
            }
        }
        self.waiting.retain(|other| other.call != call);
        self.verdicts.get(&call).cloned().unwrap_or_default()
    }

    /// The verdict on a call that has been judged.
    pub fn verdict(&self, call: &Operation) -> Vec<String> {
        self.verdicts.get(&(call.seq, call.at)).cloned().unwrap_or_default()
    }

    fn take(&mut self, conditionals: &[Conditional], step: Step) {
        let failures = match step.counted {
            Some(tool) if step.failed => *self.failures.entry(tool).and_modify(|count| *count += 1).or_insert(1),
            Some(tool) => self.failures.remove(&tool).map_or(0, |_| 0),
            None => 0,
        };
        let fires = |it: &&Conditional| {
            step.due.contains(&it.label)
                && it.when.failures.is_none_or(|least| failures >= least)
                && it.when.times.is_none_or(|most| self.fired.get(&it.label).is_none_or(|count| *count < most))
                && it.when.after.as_ref().is_none_or(|test| self.is_met(test))
                && !it.when.unless.as_ref().is_some_and(|test| self.is_met(test))
        };
        let fired: Vec<_> = conditionals.iter().filter(fires).map(|it| it.label.clone()).collect();
        fired.iter().for_each(|label| *self.fired.entry(label.clone()).or_default() += 1);

        // The call counts for later ones only, and for one step of a sequence at most.
        let next_due = conditionals.iter().flat_map(|it| it.when.tests()).flat_map(|test| self.next_due(test));
        let next_due: Vec<_> = next_due.collect();
        let was_given = |needed: &Vec<Digest>| needed.iter().any(|value| self.given.contains(value));
        let passed = step.passed.iter().filter(|it| next_due.contains(&it.test) && it.needs.iter().all(was_given));
        self.met.extend(passed.map(|it| it.test));
        self.given.extend(step.gave);
        if self.given.len() > 2 * LEAST_GIVEN {
            self.given.drain(..LEAST_GIVEN);
        }
        self.verdicts.insert(step.call, fired);
        if self.verdicts.len() > 2 * LEAST_VERDICTS {
            self.verdicts.drain(..LEAST_VERDICTS);
        }
    }

    fn is_met(&self, test: &Matcher) -> bool {
        match test {
            Matcher::Call(call) => self.met.contains(&call.number),
            Matcher::Sequence(parts) | Matcher::All(parts) => parts.iter().all(|part| self.is_met(part)),
            Matcher::Any(choices) => choices.iter().any(|choice| self.is_met(choice)),
            Matcher::Not(inner) => !self.is_met(inner),
        }
    }

    /// The tests of one call within `test` whose turn it is.
    fn next_due(&self, test: &Matcher) -> Vec<usize> {
        match test {
            Matcher::Call(call) => vec![call.number],
            Matcher::Not(inner) => self.next_due(inner),
            Matcher::Sequence(steps) => {
                steps.iter().find(|step| !self.is_met(step)).map(|step| self.next_due(step)).unwrap_or_default()
            }
            Matcher::All(parts) | Matcher::Any(parts) => parts.iter().flat_map(|part| self.next_due(part)).collect(),
        }
    }
}
