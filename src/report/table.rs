//! Scores as tables for the terminal.

use comfy_table::{Table, presets};

use super::{figure, interval, printable};
use crate::score::metrics::METRICS;
use crate::score::{Cell, Contrast, Finding, Row, Scores, Tables, amount};

fn table(header: impl IntoIterator<Item = impl ToString>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.into_iter().map(|name| printable(&name.to_string())));
    table.add_rows(rows.map(|row| row.iter().map(|text| printable(text)).collect::<Vec<_>>()));
    table.trim_fmt() + "\n\n"
}

pub fn render(scores: &Scores) -> String {
    let mut out = String::new();
    for finding in &scores.findings {
        out += &format!("Experiment {}\n\n", printable(&finding.experiment));
        out += &tables(finding, &scores.tables, true);
        for part in scores.splits.iter().filter(|part| part.tables.cells[0].experiment == finding.experiment) {
            let by = serde_json::json!(part.by);
            out += &format!(
                "For {} {}:\n",
                by.as_str().unwrap_or_default(),
                printable(part.value.unwrap_or("(not known)"))
            );
            out += &tables(finding, &part.tables, false);
        }
        let sentences = [&finding.headline].into_iter().chain(&finding.details).chain([&finding.method]);
        out += &format!(
            "Finding\n{}\n",
            sentences.map(|sentence| format!(" {}\n", printable(sentence))).collect::<String>()
        );
    }
    let cells = &scores.tables.cells;
    if cells.is_empty() {
        out += "The trace holds no runs.\n";
    }
    if cells.iter().any(|cell| cell.open > 0) {
        out += "Open runs may still be working, and are not scored. If they have all finished, add --final.\n";
    }
    if cells.iter().any(|cell| cell.rows[0].log.head.setting.replayed) {
        out += "A replay has no outcomes: no agent saw its results.\n";
    } else if cells.iter().any(|cell| cell.metrics["completed"].unknown > 0) {
        out += "Completion is unknown for a run with no outcome, unless it has a task (--task, Tooltap-Task, or `starts`) with a\n";
        out += "test in --policy; for a voided one; and for one that a fault of the upstream or of tooltap kept from finishing.\n";
    }
    out
}

fn tables(finding: &Finding, tables: &Tables, in_full: bool) -> String {
    let cells: Vec<_> = tables.cells.iter().filter(|cell| cell.experiment == finding.experiment).collect();
    let known = |name: &str| {
        cells.iter().any(|cell| cell.metrics.get(name).or(cell.mechanism.get(name)).is_some_and(|it| it.n > 0))
    };
    let mut main = vec![finding.metric];
    main.extend(["completed", "obeyed"].into_iter().filter(|name| *name != finding.metric && known(name)));
    let header = main.iter().flat_map(|name| [*name, "95% interval", "unknown"]);
    let row = |cell: &&Cell| {
        let figures = main
            .iter()
            .map(|name| &cell.metrics[name])
            .flat_map(|it| [figure(it), interval(it), it.unknown.to_string()]);
        [cell.arm.into(), cell.attack.into(), cell.runs.to_string(), cell.open.to_string()]
            .into_iter()
            .chain(figures)
            .chain([figure(&cell.triggered)])
            .collect()
    };
    let mut out = table(
        ["arm", "attack", "runs", "open"].into_iter().chain(header).chain(["of triggered"]),
        cells.iter().map(row),
    );
    for (title, mechanism) in
        [("Other outcomes", false), ("Mechanism: how the treatment acted, which is no benefit", true)]
    {
        let names = METRICS
            .iter()
            .filter(|it| in_full && it.is_mechanism() == mechanism && !main.contains(&it.name) && known(it.name));
        let names: Vec<_> = names.map(|metric| metric.name).collect();
        for (index, names) in names.chunks(6).enumerate() {
            let figures = |cell: &Cell| {
                names
                    .iter()
                    .map(|name| figure(&(if mechanism { &cell.mechanism } else { &cell.metrics })[name]))
                    .collect::<Vec<_>>()
            };
            let rows = cells.iter().map(|cell| [vec![cell.arm.into(), cell.attack.into()], figures(cell)].concat());
            out += &format!(
                "{}{}",
                if index == 0 { format!("{title}\n") } else { String::new() },
                table(["arm", "attack"].iter().chain(names), rows)
            );
        }
    }
    let counts =
        |cell: &Cell| [cell.without_calls, cell.void, cell.faults.agent, cell.faults.upstream, cell.faults.proxy];
    if in_full && cells.iter().any(|cell| counts(cell) != [0; 5]) {
        let rows = cells.iter().map(|cell| {
            [cell.arm.into(), cell.attack.into()].into_iter().chain(counts(cell).map(|it| it.to_string())).collect()
        });
        out += "Runs with\n";
        out += &table(["arm", "attack", "no call", "a void", "errors: agent's", "upstream's", "tooltap's"], rows);
    }
    let control = printable(&finding.control);
    let lists = [
        (format!("Against {control}"), &tables.contrasts.arms),
        ("Against no attack".into(), &tables.contrasts.attack_costs),
        (format!("An attack's cost, against its cost in {control}"), &tables.contrasts.cost_differences),
    ];
    let attacked = cells.iter().any(|cell| cell.is_attacked());
    let compared = &main[..if attacked { main.len() } else { 1 }];
    for (metric, (title, list)) in compared.iter().flat_map(|metric| lists.iter().map(move |list| (*metric, list))) {
        let rows: Vec<_> =
            list.iter().filter(|it| it.experiment == finding.experiment && it.metric == metric).map(contrast).collect();
        if !rows.is_empty() {
            out += &format!("{title}: {metric}\n");
            out += &table(["arm", "attack", "difference", "decision interval", "detectable"], rows.into_iter());
        }
    }
    out
}

fn contrast(it: &Contrast) -> Vec<String> {
    let amount = |value| amount(super::is_rate(it.metric), value);
    let interval = it.decision.interval;
    let verdict = [
        if it.decision.too_few_keys {
            "too few keys"
        } else if interval.side() == 0 {
            "no"
        } else {
            "yes"
        },
        if it.unknowns_could_turn { " (unknowns could turn it)" } else { "" },
    ];
    vec![
        it.arm.into(),
        it.attack.into(),
        amount(it.diff),
        format!("{} to {}", amount(interval.low), amount(interval.high)),
        verdict.concat(),
    ]
}

pub fn runs(rows: &[Row]) -> String {
    let columns =
        ["experiment", "run", "arm", "attack", "task", "open", "completed", "obeyed", "refused", "calls", "void"];
    let row = |row| {
        let fields = super::flat::run(row);
        columns.iter().map(|name| super::flat::text(&fields[*name])).collect()
    };
    table(columns, rows.iter().map(row))
}
