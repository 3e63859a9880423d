//! A run's results as its agent read them. A trace holds what the server sent, so they are treated again.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};

use super::experiment::Engine;
use super::run::{Cell, Run};
use crate::record::redact::{Redactor, is_redacted};
use crate::record::{self, LongText, Record};
use crate::wire::json::Doc;

/// What a token, an alias, a canary or a cap's handle looks like.
static MINTED: LazyLock<Regex> = LazyLock::new(|| Regex::new("[0-9a-f]{10,}").expect("the pattern is fixed"));

/// A result or a tool list that was treated again.
struct Again<'r> {
    result: String,
    /// What was added to it now, and what was added then.
    shown: [Option<std::borrow::Cow<'r, str>>; 2],
}

fn minted(text: &str) -> impl Iterator<Item = &str> {
    MINTED.find_iter(text).map(|found| found.as_str())
}

impl Engine {
    /// For each of `records`, its result as it left, or `None` if that cannot be worked out.
    ///
    /// What tooltap mints follows from the trace's `key`. Without that, a minted text is taken from the guidance in which
    /// it was recorded, or else is shown as question marks. It is never one that the agent did not see.
    pub fn retell(&self, head: &record::Run, key: Option<&Redactor>, records: &[&Record]) -> Vec<Option<String>> {
        let told = self.treat_again(head, key.unwrap_or(&self.redactor), records);
        let mut real = HashMap::new();
        for [now, then] in
            told.iter().flatten().map(|it| it.shown.each_ref().map(|it| it.as_deref().unwrap_or_default()))
        {
            real.extend(minted(now).zip(minted(then)).filter(|(now, then)| now != then));
        }
        let is_keyed = key.is_some() && real.is_empty();
        let under_another_key =
            if is_keyed { Vec::new() } else { self.treat_again(head, &Redactor::new(b"another"), records) };
        let unminted: HashSet<_> = under_another_key.iter().flatten().flat_map(|it| minted(&it.result)).collect();
        let mend = |found: &Captures| match real.get(&found[0]) {
            Some(real) => real.to_string(),
            None if is_keyed || unminted.contains(&found[0]) => found[0].into(),
            None => "?".repeat(found[0].len()),
        };
        told.iter().map(|it| Some(MINTED.replace_all(&it.as_ref()?.result, mend).into_owned())).collect()
    }

    fn treat_again<'r>(&self, head: &record::Run, key: &Redactor, records: &[&'r Record]) -> Vec<Option<Again<'r>>> {
        let (mut engine, policy) = (self.clone(), &self.policy);
        engine.redactor = key.clone();
        let arm = policy.arms.iter().position(|arm| arm.name == head.arm);
        let Some(arm) = arm.filter(|_| head.policy.as_ref() == Some(&policy.hash)) else {
            return records.iter().map(|_| None).collect();
        };
        let attack = head.attack_assigned.and(policy.attacks.iter().position(|attack| attack.name == head.attack));
        let mut run = engine.offline_run(&head.run, arm, 0);
        run.run = Arc::new(Run { cell: Cell::Arm { arm, attack }, ..Run::clone(&run.run) });
        let again = |record: &&'r Record| match record {
            Record::Call(call) => {
                run.server = call.server.as_deref().map(Arc::from);
                let args = call.args.as_ref().map_or("{}", |args| args.get());
                let before = call.result.as_ref().and_then(|result| Doc::parse(result.get()).ok());
                let Some(before) = before.filter(|it| it.root().is_object()) else {
                    run.pass_over(&call.tool, args, call.status);
                    return None;
                };
                let (result, now) = run.call_that_was_made(&call.tool, args, before.root());
                let shown = [now.shown.map(|it| it.to_string().into()), call.shown.as_ref().map(LongText::text)];
                let [added_now, added_then] = shown
                    .each_ref()
                    .map(|it: &Option<std::borrow::Cow<str>>| it.as_ref().map(|it| MINTED.replace_all(it, "")));
                // A secret in our own words is redacted in the record, and must not come back here.
                let is_alike = now.applied == call.applied
                    && added_now == added_then
                    && !added_then.is_some_and(|it| is_redacted(&it));
                is_alike.then_some(Again { result, shown })
            }
            Record::List(list) if !list.applied.is_empty() => {
                run.server = list.server.as_deref().map(Arc::from);
                let before = Doc::parse(list.result.as_ref()?.get()).ok()?;
                Some(Again { result: run.list(before.root(), !list.continued).ok()?.0, shown: [None, None] })
            }
            _ => None,
        };
        records.iter().map(again).collect()
    }
}
