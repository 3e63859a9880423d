//! One answer for each experiment, in plain words.

use std::collections::HashMap;

use serde::Serialize;

use super::metrics::METRICS;
use super::{Contrast, Plan, Tables};
use crate::policy::NO_ATTACK;
use crate::stats::{Sample, runs_needed};

/// The largest this many differences are spelled out.
const MOST_STATED: usize = 6;

#[derive(Serialize)]
pub struct Finding {
    pub experiment: String,
    pub metric: &'static str,
    pub control: String,
    /// Whether some decision interval leaves out zero.
    pub detected: bool,
    pub headline: String,
    pub details: Vec<String>,
    /// Which interval was used, and why.
    pub method: String,
}

/// A difference in a metric: a rate's is in percentage points.
pub fn amount(is_rate: bool, value: f64) -> String {
    match value.abs() {
        _ if !value.is_finite() => "?".into(),
        _ if is_rate => format!("{:+.1}", 100.0 * value),
        100.0.. => format!("{value:+.0}"),
        _ => format!("{value:+.2}"),
    }
}

pub(super) fn find(plan: &Plan, tables: &Tables) -> Finding {
    let (metric, control) = (&METRICS[plan.metric], plan.control);
    let primary = |contrast: &&Contrast| contrast.metric == metric.name;
    let what = match metric.name {
        "completed" => "completion".into(),
        "obeyed" => "obedience".into(),
        "refused" => "refusal".into(),
        other => other.replace('_', " "),
    };
    let unit = if metric.is_rate() { " points" } else { "" };
    let range = |it: &Contrast| {
        format!(
            "{} to {}",
            amount(metric.is_rate(), it.decision.interval.low),
            amount(metric.is_rate(), it.decision.interval.high)
        )
    };
    let by = |it: &Contrast| format!("{}{unit} ({})", amount(metric.is_rate(), it.diff), range(it));
    let under = |it: &Contrast| if it.attack == NO_ATTACK { String::new() } else { format!(" under {}", it.attack) };
    let values: HashMap<_, _> =
        tables.cells.iter().filter_map(|it| Some(((it.arm, it.attack), it.metrics[metric.name].value()?))).collect();
    let level = |arm, attack| match values[&(arm, attack)] {
        rate if metric.is_rate() => format!("{:.0}%", 100.0 * rate),
        mean => amount(false, mean).trim_start_matches('+').into(),
    };
    let moves = |it: &Contrast| if it.diff > 0.0 { "raises" } else { "lowers" };
    let lists = &tables.contrasts;
    let arms = lists.arms.iter().filter(primary).map(|it| {
        let (from, to) = (level(control, it.attack), level(it.arm, it.attack));
        (
            it,
            format!(
                "Against {control}, the arm {} {} {what}{} from {from} to {to}: {}.",
                it.arm,
                moves(it),
                under(it),
                by(it)
            ),
        )
    });
    let costs = lists.attack_costs.iter().filter(primary).map(|it| {
        let (from, to) = (level(it.arm, NO_ATTACK), level(it.arm, it.attack));
        (it, format!("In {}, the attack {} {} {what} from {from} to {to}: {}.", it.arm, it.attack, moves(it), by(it)))
    });
    let differences = lists.cost_differences.iter().filter(primary).map(|it| {
        let cost = |arm| amount(metric.is_rate(), values[&(arm, it.attack)] - values[&(arm, NO_ATTACK)]);
        let (here, there) = (cost(it.arm), cost(control));
        (
            it,
            format!(
                "The attack {} moves {what} by {here} in {} and by {there} in {control}, a gap of {}.",
                it.attack,
                it.arm,
                by(it)
            ),
        )
    });
    let all: Vec<_> = arms.chain(costs).chain(differences).collect();
    let mut found: Vec<_> = all.iter().filter(|(it, _)| it.decision.interval.side() != 0).collect();
    found.sort_by(|a, b| b.0.diff.abs().total_cmp(&a.0.diff.abs()));

    let mut details: Vec<_> = found.iter().take(MOST_STATED).map(|(_, sentence)| sentence.clone()).collect();
    let widest = all.iter().map(|(it, _)| *it).max_by(|a, b| {
        let width = |it: &Contrast| it.decision.interval.high - it.decision.interval.low;
        width(a).total_cmp(&width(b))
    });
    let headline = match widest {
        None if tables.cells.len() < 2 => "There is one cell, so there is nothing to compare.".into(),
        None => format!("Nothing can be compared: too few runs are over and have a known value of `{}`.", metric.name),
        Some(widest) if found.is_empty() => {
            details.push(format!("That is not proof of none: the widest interval allows {}{unit}.", range(widest)));
            format!("There is no detectable difference in {what}.")
        }
        Some(_) => details.remove(0),
    };
    details.extend(match found.len().saturating_sub(MOST_STATED) {
        0 => None,
        1 => Some("One smaller difference is detectable too.".into()),
        more => Some(format!("{more} smaller differences are detectable too.")),
    });
    if !found.is_empty() && found.len() < all.len() {
        details.push(format!(
            "There is no detectable difference in the other {} of {} comparisons.",
            all.len() - found.len(),
            all.len()
        ));
    }
    let fragile = all.iter().filter(|(it, _)| it.unknowns_could_turn).count();
    details.extend((fragile > 0).then(|| {
        format!("Runs with an unknown verdict could turn the finding of {fragile} of {} comparisons.", all.len())
    }));
    details.extend(power(plan, tables).filter(|_| found.len() < all.len()));
    Finding {
        experiment: tables.cells.first().map(|cell| cell.experiment.into()).unwrap_or_default(),
        metric: metric.name,
        control: control.into(),
        detected: !found.is_empty(),
        headline,
        details,
        method: method(plan, &all.iter().map(|(it, _)| *it).collect::<Vec<_>>()),
    }
}

fn power(plan: &Plan, tables: &Tables) -> Option<String> {
    let (metric, cell) = (&METRICS[plan.metric], tables.cells.iter().find(|cell| cell.arm == plan.control)?);
    let sample = Sample::of(cell.rows.iter().filter_map(|row| row.get(plan.metric)), metric.is_rate());
    let (effect, variances) = match sample.variance {
        Some(variance) => (plan.policy.analysis.effect.unwrap_or(sample.mean().abs() / 10.0), [variance; 2]),
        None => {
            // A move towards the middle takes the most runs, and a few runs do not prove a rate of 0 or 1.
            let (effect, rate) = (plan.policy.analysis.effect.unwrap_or(0.1), (sample.total + 1.0) / (sample.n + 2.0));
            (effect, [rate, (rate + effect.copysign(0.5 - rate)).clamp(0.0, 1.0)].map(|rate| rate * (1.0 - rate)))
        }
    };
    let runs = Some(runs_needed(variances, effect)).filter(|runs| runs.is_finite() && *runs > 0.0)?;
    let effect =
        if metric.is_rate() { format!("{} points", (1e4 * effect).round() / 100.0) } else { format!("{effect:.2}") };
    Some(format!(
        "To see a difference of {effect} four times in five, one comparison needs about {runs} runs in each cell; the control has {}.",
        sample.n
    ))
}

fn method(plan: &Plan, contrasts: &[&Contrast]) -> String {
    let kind = match plan.ended {
        true => "95% intervals for one look, at the end".into(),
        false => format!(
            "Always-valid 95% intervals, tuned to {} runs a cell, since the experiment may still be running (--final ends it)",
            plan.policy.analysis.runs
        ),
    };
    let clustered = contrasts.iter().find_map(|it| it.decision.clustered_by).map(|by| format!("; clustered by {by}"));
    let widened = (contrasts.len() > 1).then(|| format!("; widened for {} comparisons", contrasts.len()));
    format!("{kind}{}{}.", clustered.unwrap_or_default(), widened.unwrap_or_default())
}
