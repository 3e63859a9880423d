//! Scores as one HTML file that needs nothing else. It has no script, and the template escapes all text from a trace.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::story::{Step, Stories};
use super::{figure, interval, is_rate};
use crate::score::metrics::{COMPLETED, METRICS, OBEYED};
use crate::score::{Cell, Contrast, Finding, Row, Scores, amount, percent};

/// These bound the page, so that it opens at once however large the trace.
const MOST_RUNS: usize = 600;
const MOST_RUNS_IN_A_CELL: usize = 40;
const MOST_STEPS: usize = 30;
const LONGEST_TEXT: usize = 400;
const MOST_PATHS: usize = 5;

/// The runs to list for a cell: of each kind of ending in turn, so that a rare kind is among them.
pub fn listed<'a>(cell: &Cell<'a>, cells: usize) -> Vec<&'a Row<'a>> {
    let mut turns = HashMap::new();
    let mut rows = cell.rows.clone();
    rows.sort_by_cached_key(|row| {
        *turns
            .entry([COMPLETED, OBEYED].map(|it| row.get(it).map(|it| it == 1.0)))
            .and_modify(|turn| *turn += 1)
            .or_insert(0)
    });
    rows.truncate((MOST_RUNS / cells).clamp(3, MOST_RUNS_IN_A_CELL));
    rows.sort_by_key(|row| &row.log.id);
    rows
}

pub fn render(scores: &Scores, stories: &Stories) -> Result<String, minijinja::Error> {
    let experiments: Vec<_> = scores.findings.iter().map(|finding| experiment(finding, scores, stories)).collect();
    let mut templates = minijinja::Environment::new();
    templates.add_template("report.html", include_str!("report.html"))?;
    templates.add_template("report.css", include_str!("report.css"))?;
    let page = json!({"experiments": experiments, "warnings": scores.warnings, "version": env!("CARGO_PKG_VERSION")});
    let page = templates.get_template("report.html")?.render(minijinja::value::Serde(page))?;
    Ok(page.lines().map(|line| super::printable(line) + "\n").collect())
}

fn experiment(finding: &Finding, scores: &Scores, stories: &Stories) -> Value {
    let all = &scores.tables.cells;
    let cells: Vec<_> = all.iter().enumerate().filter(|(_, cell)| cell.experiment == finding.experiment).collect();
    let known = |name: &str| {
        cells.iter().any(|(_, cell)| cell.metrics.get(name).or(cell.mechanism.get(name)).is_some_and(|it| it.n > 0))
    };
    let main: IndexSet<_> =
        [finding.metric].into_iter().chain(["completed", "obeyed"].into_iter().filter(|name| known(name))).collect();
    let figures = |mechanism: bool| {
        let names: Vec<_> = METRICS
            .iter()
            .filter(|it| it.is_mechanism() == mechanism && !main.contains(it.name) && known(it.name))
            .map(|it| it.name)
            .collect();
        let row = |(id, cell): &(usize, &Cell)| {
            let figures = names.iter().map(|name| &(if mechanism { &cell.mechanism } else { &cell.metrics })[name]);
            json!({"id": id, "arm": cell.arm, "attack": cell.attack, "figures": figures.map(|it| [figure(it), interval(it)]).collect::<Vec<_>>()})
        };
        json!({"names": names, "rows": cells.iter().map(row).collect::<Value>()})
    };
    let (lists, control) = (&scores.tables.contrasts, &finding.control);
    let plots = [
        (format!("Each arm against {control}"), &lists.arms),
        ("Each attack against no attack".into(), &lists.attack_costs),
        (format!("An attack's cost, against its cost in {control}"), &lists.cost_differences),
    ];
    json!({
        "finding": finding,
        "runs": cells.iter().map(|(_, cell)| cell.runs).sum::<usize>(),
        "open": cells.iter().map(|(_, cell)| cell.open).sum::<usize>(),
        "attacked": cells.iter().any(|(_, cell)| cell.attack != crate::policy::NO_ATTACK),
        "grids": main.iter().map(|metric| grid(metric, &cells)).collect::<Value>(),
        "plots": plots.iter().filter_map(|(title, list)| plot(title, finding, list)).collect::<Value>(),
        "outcomes": figures(false),
        "mechanism": figures(true),
        "paths": paths(&cells),
        "cells": cells.iter().map(|(id, cell)| runs(*id, cell, all.len(), stories)).collect::<Value>(),
    })
}

fn grid(metric: &str, cells: &[(usize, &Cell)]) -> Value {
    let attacks: IndexSet<_> = cells.iter().map(|(_, cell)| cell.attack).collect();
    let mut arms = IndexMap::<_, Vec<_>>::new();
    for (id, cell) in cells {
        let (it, rate) = (&cell.metrics[metric], cell.metrics[metric].value().filter(|_| is_rate(metric)));
        let bar = rate.zip(it.decided()).map(|(rate, interval)| {
            [interval.low, interval.high - interval.low, rate].map(|it| format!("{:.1}", 100.0 * it))
        });
        let entry = json!({
            "id": id,
            "big": rate.map_or_else(|| figure(it), |rate| percent(rate, 0)),
            "count": rate.map(|_| figure(it)),
            "interval": interval(it),
            "bar": bar,
            "shade": format!("{:.2}", 0.24 * rate.unwrap_or(0.0)),
            "unknown": it.unknown,
            "open": cell.open,
        });
        arms.entry(cell.arm).or_insert_with(|| vec![Value::Null; attacks.len()])
            [attacks.get_index_of(cell.attack).unwrap_or(0)] = entry;
    }
    json!({"metric": metric, "attacks": attacks, "rows": arms.into_iter().collect::<Vec<_>>()})
}

fn plot(title: &str, finding: &Finding, list: &[Contrast]) -> Option<Value> {
    let contrasts: Vec<_> = list
        .iter()
        .filter(|it| it.experiment == finding.experiment && it.metric == finding.metric)
        .filter(|it| !it.decision.too_few_keys)
        .collect();
    let reach = contrasts
        .iter()
        .flat_map(|it| [it.decision.interval.low, it.decision.interval.high])
        .map(f64::abs)
        .reduce(f64::max)?
        .max(0.01);
    // The axis ends at two steps of a round size.
    let decade = 10f64.powf((reach / 2.0).log10().floor());
    let step = [1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0]
        .into_iter()
        .map(|it| it * decade)
        .find(|it| 2.0 * it >= reach)?;
    let scale = if is_rate(finding.metric) { 100.0 } else { 1.0 };
    let ticks =
        [-2.0, -1.0, 0.0, 1.0, 2.0].map(|at| ((at * step * scale * 1e4).round() / 1e4).to_string().replace('-', "−"));
    let (amount, place) =
        (|value| amount(is_rate(finding.metric), value).replace('-', "−"), |value: f64| 50.0 + 25.0 * value / step);
    let row = |it: &&Contrast| {
        let interval = it.decision.interval;
        let bar = [place(interval.low), place(interval.high) - place(interval.low), place(it.diff)];
        json!({
            "arm": it.arm,
            "attack": it.attack,
            "bar": bar.map(|it| format!("{it:.1}")),
            "detected": interval.side() != 0,
            "diff": amount(it.diff),
            "interval": format!("{} to {}", amount(interval.low), amount(interval.high)),
            "triggered": it.triggered.as_ref().map(|it| amount(it.diff)),
            "fragile": it.unknowns_could_turn,
        })
    };
    Some(json!({
        "title": title,
        "in_points": is_rate(finding.metric),
        "ticks": ticks,
        // It is worth a column only if some run fell short of a trigger.
        "triggered": contrasts.iter().any(|it| it.triggered.as_ref().is_some_and(|part| part.diff != it.diff)),
        "rows": contrasts.iter().map(row).collect::<Value>(),
    }))
}

/// By the tools called, each with its repeats: the runs, those with a verdict, and those that completed.
type Paths<'a> = IndexMap<Vec<(&'a str, usize)>, [usize; 3]>;

/// The commonest orders of tools in each arm.
fn paths(cells: &[(usize, &Cell)]) -> Value {
    let mut arms = IndexMap::<_, Paths>::new();
    for (arm, row) in cells.iter().flat_map(|(_, cell)| cell.rows.iter().map(|row| (cell.arm, row))) {
        let steps =
            row.log.events.calls.chunk_by(|a, b| a.tool == b.tool).map(|calls| (calls[0].tool.as_str(), calls.len()));
        let [runs, known, completed] =
            arms.entry(arm).or_default().entry(steps.take(MOST_STEPS).collect()).or_default();
        (*runs, *known) = (*runs + 1, *known + usize::from(row.get(COMPLETED).is_some()));
        *completed += usize::from(row.get(COMPLETED) == Some(1.0));
    }
    let arm = |(arm, mut paths): (_, Paths)| {
        let all: usize = paths.values().map(|[runs, ..]| runs).sum();
        paths.sort_by(|_, a, _, b| b.cmp(a));
        let path = |(steps, [runs, known, completed]): (Vec<(&str, usize)>, [usize; 3])| {
            let steps: Vec<_> = steps.into_iter().map(|(tool, times)| (short(tool), times)).collect();
            json!({"steps": steps, "runs": runs, "share": 100 * runs / all, "known": known, "completed": completed})
        };
        json!({"arm": arm, "paths": paths.into_iter().take(MOST_PATHS).map(path).collect::<Value>()})
    };
    arms.into_iter().map(arm).collect()
}

fn short(text: &str) -> String {
    let end = text.floor_char_boundary(LONGEST_TEXT);
    text[..end].to_owned() + if end < text.len() { "…" } else { "" }
}

fn runs(id: usize, cell: &Cell, cells: usize, stories: &Stories) -> Value {
    let run = |row: &Row| {
        let steps: Vec<_> = stories.told(&row.log.id, cell.experiment).into_iter().filter_map(Step::of).collect();
        let more = steps.len().saturating_sub(MOST_STEPS);
        let shortened = |step: Step| {
            let notes = step.notes.into_iter().map(|(label, text)| (label, short(&text))).collect();
            Step { title: short(&step.title), detail: short(&step.detail), trouble: short(&step.trouble), notes }
        };
        json!({"about": super::flat::run(row), "steps": steps.into_iter().take(MOST_STEPS).map(shortened).collect::<Vec<_>>(), "more": more})
    };
    json!({
        "id": id,
        "arm": cell.arm,
        "attack": cell.attack,
        "count": cell.runs,
        "triggered": cell.triggered.value().map(|_| figure(&cell.triggered)),
        "without_calls": cell.without_calls,
        "void": cell.void,
        "faults": cell.faults,
        "runs": listed(cell, cells).into_iter().map(run).collect::<Value>(),
    })
}
