//! The cells of some runs, and their contrasts.

use serde::Serialize;

use super::cells::{self, Cell};
use super::contrasts::{self, Contrasts};
use super::plan::Plan;
use super::row::Row;

#[derive(Default, Serialize)]
pub struct Tables<'a> {
    pub cells: Vec<Cell<'a>>,
    #[serde(flatten)]
    pub contrasts: Contrasts<'a>,
}

impl<'a> Tables<'a> {
    pub(super) fn of(plan: &Plan<'a>, rows: impl Iterator<Item = &'a Row<'a>>) -> Self {
        let cells = cells::cells(plan, rows);
        Self { contrasts: contrasts::contrasts(plan, &cells), cells }
    }
}
