//! Signs that the processes of an agent's servers did not make one run for each conversation.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::BuildHasher;

use super::log::RunLog;
use super::sentences::counted;
use crate::record::{self, BY_HOST};

#[derive(Default)]
pub struct Processes {
    /// By experiment and host: the commands of its unnamed servers, and their runs.
    unnamed: HashMap<(String, String), (HashSet<String>, HashSet<String>)>,
    by_host: HashSet<String>,
    /// Hashes, since there may be millions: of each run, and of where its first process kept state.
    folders: foldhash::HashMap<u64, u64>,
    in_two_folders: BTreeSet<String>,
}

impl Processes {
    pub fn add(&mut self, run: &record::Run) {
        if let Some((host, command)) = run.host.clone().zip(run.command.clone()) {
            let (commands, runs) = self.unnamed.entry((run.experiment.clone(), host)).or_default();
            commands.insert(command);
            runs.insert(run.run.clone());
        }
        if run.named_by.as_deref() == Some(BY_HOST) {
            self.by_host.insert(run.run.clone());
        }
        let hasher = self.folders.hasher();
        let (key, folder) = (hasher.hash_one((&run.experiment, &run.run)), hasher.hash_one(&run.folder));
        if run.folder.is_some() && *self.folders.entry(key).or_insert(folder) != folder {
            self.in_two_folders.insert(run.run.clone());
        }
    }

    pub fn warnings(self, runs: &[RunLog]) -> impl Iterator<Item = String> {
        let split = self.unnamed.into_values().filter(|(commands, _)| commands.len() > 1).flat_map(|(_, runs)| runs);
        let has_gap = |log: &&RunLog| {
            let idle = log.head.setting.idle_s.unwrap_or(f64::MAX);
            let mut gaps = log.events.calls.array_windows().filter_map(|[a, b]| b.at?.get().checked_sub(a.at?.get()));
            self.by_host.contains(&log.id) && gaps.any(|micros| micros as f64 / 1e6 > idle)
        };
        let signs = [
            (
                split.collect(),
                "came from different servers of one host, each a run by itself. If one agent uses those servers together, \
                 give each a --name, which makes them one run",
            ),
            (
                runs.iter().filter(has_gap).map(|log| log.id.clone()).collect(),
                "of a host's process went idle and then went on, and may be several conversations. Have the host name each, \
                 or set `runs.split_on_idle`",
            ),
            (
                self.in_two_folders,
                "had processes in different trace folders, which shared no state, so guards and conditions missed some \
                 calls. Give them one --trace, or --state",
            ),
        ];
        let warning = |(ids, what): (BTreeSet<String>, &str)| {
            Some(format!("{} (such as `{}`) {what}", counted(ids.len() as u64, "run"), ids.first()?))
        };
        signs.into_iter().filter_map(warning)
    }
}
