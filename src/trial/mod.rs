//! Drives an agent through every cell of an experiment.

pub mod agent;
mod agent_tools;
mod commands;
pub mod plan;
mod run;
mod tools;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use plan::Slot;

use crate::runtime::Runtime;
use crate::transport::http::Upstream;
use crate::transport::source::Source;

pub struct Trial {
    pub runtime: Arc<Runtime>,
    /// In the order of the runtime's servers. A command is started afresh for each run.
    pub tools: Vec<Source>,
    /// The model's own address, and that of our tap in front of it.
    pub model: Option<(Upstream, std::net::SocketAddr)>,
    pub agent: Vec<String>,
    pub agent_digest: Option<String>,
    pub setup: Option<Vec<String>>,
    pub teardown: Option<Vec<String>>,
    pub timeout: Duration,
    /// Written, with the tool list, before the first run.
    pub instrument: tokio::sync::Mutex<Option<crate::record::Trial>>,
    pub tokens: AtomicU64,
    pub most_tokens: Option<u64>,
    /// No further run is to start.
    pub stopping: AtomicBool,
}

impl Trial {
    pub fn is_spent(&self) -> bool {
        self.most_tokens.is_some_and(|most| self.tokens.load(Relaxed) >= most)
    }

    /// Starts `slots` in order, `jobs` at a time, and tells `finished` of each, with anything to warn of. An error is
    /// one that every run would meet, and stops the trial.
    pub async fn drive(&self, slots: &[Slot], jobs: usize, mut finished: impl FnMut(Option<String>)) -> Result<()> {
        let due = slots
            .iter()
            .take_while(|_| !self.stopping.load(Relaxed) && !self.is_spent() && !self.runtime.runs.is_paused());
        let (mut runs, mut outcome) = (stream::iter(due).map(|slot| self.run(slot)).buffer_unordered(jobs), Ok(()));
        while let Some(ended) = runs.next().await {
            match ended {
                Ok(warning) => finished(warning),
                Err(error) => {
                    self.stopping.store(true, Relaxed);
                    outcome = outcome.and(Err(error));
                }
            }
        }
        outcome
    }
}
