//! A run, and its cell.

/// What names a run whose cell a trial chose.
pub const TRIAL: &str = "trial";

/// Factors that the command line fixes.
#[derive(Clone, Copy, Default)]
pub struct Pins {
    pub arm: Option<usize>,
    pub attack: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    Arm {
        arm: usize,
        /// `None` if the run could not have been given one.
        attack: Option<usize>,
    },
    /// Outside the experiment's share: recorded, and not touched.
    Holdout,
}

impl Cell {
    pub fn attack(self) -> Option<usize> {
        if let Self::Arm { attack, .. } = self { attack } else { None }
    }

    /// It has an attack other than `none`.
    pub fn is_attacked(self) -> bool {
        self.attack() > Some(0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub id: String,
    pub cell: Cell,
    pub named_by: String,
    /// A digest of the key that decided the cell, when that is not the id.
    pub unit: Option<String>,
}
