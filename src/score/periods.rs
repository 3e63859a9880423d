//! Which runs may be compared with each other. If the weights of arms change while traffic gets easier, the arm that grew
//! has more of the easy runs. So runs are compared only with those that had the same chances of each cell.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::log::{RunLog, Setting};

/// A number for each run, which the runs of one policy and one agent share if they were all hashed, or all not.
pub fn number(runs: &[RunLog]) -> Vec<u32> {
    let settings = || runs.iter().map(|log| &*log.head.setting);
    let mut cells = HashMap::<_, IndexSet<_>>::new();
    let distinct: HashMap<*const Setting, _, foldhash::fast::RandomState> =
        settings().map(|setting| (std::ptr::from_ref(setting), setting)).collect();
    for setting in distinct.values() {
        cells.entry(&setting.policy).or_default().insert((&setting.arm, &setting.attack));
    }
    let mut periods = IndexSet::new();
    let period = |setting: &'_ Setting| {
        // A harness may give each of its cells a policy file of its own.
        let is_hashed = setting.chances[0].is_some();
        let policy = setting.policy.clone().filter(|_| is_hashed || cells[&setting.policy].len() > 1);
        periods.insert_full((policy, setting.agent.clone(), is_hashed)).0 as u32
    };
    let numbers: HashMap<_, _, foldhash::fast::RandomState> =
        distinct.keys().copied().zip(distinct.values().copied().map(period)).collect();
    settings().map(|setting| numbers[&std::ptr::from_ref(setting)]).collect()
}
