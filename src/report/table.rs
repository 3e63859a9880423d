//! Scores as a table for the terminal.

use comfy_table::{Table, presets};

use super::printable;
use crate::score::{Rate, Scores};

pub fn render(scores: &Scores) -> String {
    let mut out = String::new();
    for cells in scores.cells.chunk_by(|a, b| a.experiment == b.experiment) {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header([
            "arm",
            "attack",
            "runs",
            "open",
            "completed",
            "95% interval",
            "unknown",
        ]);
        for cell in cells {
            let Rate { k, n, unknown, interval } = &cell.metrics.completed;
            let known = |text: String| if *n == 0 { "-".into() } else { text };
            table.add_row([
                printable(&cell.arm),
                printable(&cell.attack),
                cell.runs.to_string(),
                cell.open.to_string(),
                known(format!("{k}/{n}")),
                known(format!("{:.1}% to {:.1}%", 100.0 * interval.low, 100.0 * interval.high)),
                unknown.to_string(),
            ]);
        }
        out += &format!("Experiment {}\n{}\n\n", printable(&cells[0].experiment), table.trim_fmt());
    }
    if scores.cells.is_empty() {
        out += "The trace holds no runs.\n";
    }
    if scores.cells.iter().any(|cell| cell.open > 0) {
        out += "Open runs may still be working, and are not scored. If they have all finished, add --final.\n";
    }
    if scores.cells.iter().any(|cell| cell.metrics.completed.unknown > 0) {
        out += "Completion is unknown for a run with no outcome and no task with a `done` rule (give --policy),\n";
        out += "and for one that a fault of the upstream or of tooltap kept from finishing.\n";
    }
    out
}
