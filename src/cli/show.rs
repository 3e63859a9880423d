//! `tooltap show`

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::analysis::{Scope, read_wanted};
use super::common::load_policy;
use super::log::note;
use super::output::print;
use super::trace::default_trace;
use crate::engine::Engine;
use crate::engine::offline::Offline;
use crate::record::Record;
use crate::report::story::{Step, Stories};
use crate::report::{change, printable};
use crate::store::selection::Wanted;
use crate::wire::json::Doc;

#[derive(clap::Args)]
pub struct Args {
    /// With the run's own policy, and results in the trace, show each change line by line
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    scope: Scope,
    run: String,
    /// [default: the folder that the proxy records into by default]
    #[arg(value_name = "TRACE")]
    traces: Vec<PathBuf>,
}

pub fn run(mut args: Args) -> Result<u8> {
    let engine = args.policy.as_deref().map(load_policy).transpose()?.map(|policy| Engine::offline(Arc::new(policy)));
    if args.traces.is_empty() {
        args.traces.push(default_trace()?);
    }
    let (selection, mut stories) = (args.scope.selection()?, Stories::of([args.run.clone()].into_iter()));
    read_wanted(&args.traces, Wanted::Runs(&[&args.run]), &mut stories)?;
    stories.warnings.iter().for_each(|warning| note(&format!("warning: {}", printable(warning))));
    // As in `score`, the earliest record stands, and later ones fill what it lacks.
    let mut heads = indexmap::IndexMap::new();
    for run in stories.heads(&args.run) {
        let head = heads.entry(&run.experiment).or_insert_with(|| run.clone());
        (head.task, head.client) = (head.task.take().or(run.task.clone()), head.client.take().or(run.client.clone()));
    }
    ensure!(!heads.is_empty(), "the trace has no run `{}`; `tooltap score --by run` lists them", args.run);
    heads.retain(|experiment, head| selection.takes(experiment, head.at_us));
    ensure!(!heads.is_empty(), "the trace has no run `{}` {selection}", args.run);
    for head in heads.values() {
        let labels = [("task", &head.task), ("client", &head.client)]
            .map(|(label, it)| it.as_ref().map(|it| format!(", {label} {it}")).unwrap_or_default());
        print(
            &(printable(&format!(
                "Run {} of {}: arm {}, attack {}{}",
                head.run,
                head.experiment,
                head.arm,
                head.attack,
                labels.concat()
            )) + "\n\n"),
        )?;
        let mut again = engine.as_ref().and_then(|engine| {
            let arm = engine.policy.arms.iter().position(|arm| arm.name == head.arm)?;
            Some(engine.offline_run(
                &head.run,
                arm,
                engine.policy.attacks.iter().position(|attack| attack.name == head.attack)?,
            ))
        });
        if engine.as_ref().is_some_and(|engine| head.policy.as_ref() != Some(&engine.policy.hash)) {
            note("warning: the run was recorded under another policy, so its changes cannot be shown line by line");
            again = None;
        }
        for record in stories.told(&args.run, &head.experiment) {
            print(&Step::of(record).map(|step| step.to_string()).unwrap_or_default())?;
            if let Some(again) = &mut again {
                print(&changes(record, again).unwrap_or_default())?;
            }
        }
    }
    Ok(0)
}

/// What the run's cell changed in a recorded result or tool list, worked out `again`.
fn changes(record: &Record, again: &mut Offline) -> Option<String> {
    match record {
        Record::Call(call) => {
            again.server = call.server.as_deref().map(Arc::from);
            let args = call.args.as_ref().map_or("{}", |args| args.get());
            let Some(before) = call.result.as_ref().and_then(|result| Doc::parse(result.get()).ok()) else {
                again.pass_over(&call.tool, args, call.status);
                return None;
            };
            Some(change::render(before.text(), &again.call(&call.tool, args, before.root()).0))
        }
        Record::List(list) if !list.applied.is_empty() => {
            again.server = list.server.as_deref().map(Arc::from);
            let before = Doc::parse(list.result.as_ref()?.get()).ok()?;
            Some(change::render(before.text(), &again.list(before.root(), !list.continued).ok()?.0))
        }
        _ => None,
    }
}
