//! Gives a call its place in its run's history, among parallel calls and among replicas.

use super::Relay;
use super::ledger::OpenCall;
use crate::engine::history::{History, Step};
use crate::engine::{Cell, Note};
use crate::record::FaultKind;
use crate::record::fault::UNTREATED;
use crate::result::ResultView;
use crate::store::runs::LiveRun;
use crate::store::valkey::Owner;

impl Relay {
    pub fn step(&self, open: &OpenCall, view: Option<&ResultView>, failed: bool) -> Option<Step> {
        self.engine(open.live.as_deref()).step(&open.call, view, failed)
    }

    /// The treatments that fire on this call, of those that depend on earlier ones. It is awaited before the answer is
    /// released, so that the agent's next call finds this one in the history.
    pub async fn judge(&self, open: &OpenCall, step: Option<Step>) -> Vec<String> {
        let engine = self.engine(open.live.as_deref());
        let Some(step) = step else { return Vec::new() };
        let Some(live) = &open.live else { return History::default().judge(&engine.policy, step) };
        // The result has come before, or its call was cancelled. Either way it is no new step.
        if open.is_settled() {
            return live.state.history().verdict(&open.call);
        }
        if let Some(store) = self.store() {
            match Box::pin(store.append_and_read(Owner::of(live), &[Note::Step(step.clone())])).await {
                Ok(entries) => live.state.read_on(entries),
                Err(failure) => self.doubt_history(live, failure),
            }
        }
        live.state.history().judge(&engine.policy, step)
    }

    /// Guidance may have come too often or not at all, so the run is no evidence about its arm, whichever that is.
    pub(super) fn doubt_history(&self, live: &LiveRun, cause: impl std::fmt::Display) {
        if live.run.cell != Cell::Holdout {
            let fault = format!("{UNTREATED}, as far as that needs its run's earlier calls: {cause}");
            self.flag_run(Some(live), FaultKind::Untreated, &fault);
        }
    }
}
