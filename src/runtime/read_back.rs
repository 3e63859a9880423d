//! Answers calls of our own tools, from what a cap cut.

use std::sync::Arc;

use super::driver::{Relayed, Runtime};
use super::fleet::owner;
use crate::base::clock::now;
use crate::base::large::{LARGE, step_aside};
use crate::engine::own_tools::ReadBack;
use crate::engine::own_tools::Wanted;
use crate::record::Status;
use crate::rewrite::cap::{ask, search, select};
use crate::rewrite::write_back;
use crate::session::{Event, OpenCall, OwnAnswer, Pending};
use crate::store::remainders::Found;
use crate::store::shared::Cut;

impl Runtime {
    /// The answer to each of these requests.
    pub async fn read_back_all(&self, requests: &[Arc<Pending>]) -> Vec<String> {
        let mut replies = Vec::new();
        for request in requests {
            let Some(open) = request.call() else { continue };
            replies.extend(Box::pin(self.read_back(open, Some(request))).await.replies);
        }
        replies
    }

    pub(super) async fn read_back(&self, open: &Arc<OpenCall>, request: Option<&Arc<Pending>>) -> Relayed {
        let engine = self.runs.engine(open.live.as_deref());
        let least_cap = engine.policy.caps().filter_map(|cap| cap.bytes).min().unwrap_or(usize::MAX);
        let answer = match self.look_up(open).await {
            Ok(answer) => answer,
            Err((status, cause)) => OwnAnswer::of(status, ask::within(&cause, least_cap)),
        };
        self.run(Event::ReadBack(open, request, answer)).await
    }

    /// From this process or, if the id is one that some process gave, from the store that they share.
    async fn find_remainder(&self, open: &OpenCall, id: &str, was_given: bool) -> Result<Found, String> {
        let (run, loaded) = (open.call.run.as_ref().map(|run| &*run.id), self.runs.loaded(open.live.as_deref()));
        let found = self.remainders.get(id, run, now());
        if !was_given || matches!(found, Found::Live(_)) {
            return Ok(found);
        }
        // Its size is not known until it has been read.
        let _aside = step_aside(LARGE).await;
        let stored = match self.store() {
            Some(store) => {
                let owner = owner(&self.runs, open.live.as_deref(), &loaded);
                store.remainder(owner, id).await.map_err(|failure| failure.to_string())?
            }
            None => self.folder.checked(self.folder.state.remainder(loaded.policy(), id, run.unwrap_or_default()))?,
        };
        match stored {
            None => Ok(found),
            Some(Cut { call, kept: None }) => Ok(Found::Expired(call)),
            Some(Cut { call, kept: Some((remainder, left)) }) => {
                let remainder = Arc::new(remainder);
                self.keep_remainder(open, id.into(), call, remainder.clone(), left);
                Ok(Found::Live(remainder))
            }
        }
    }

    async fn look_up(&self, open: &OpenCall) -> Result<OwnAnswer, (Status, String)> {
        const AGAIN: &str = "Make the call that was cut again, for a new one.";
        let (agents, ours) = (|cause| (Status::ToolError, cause), |cause| (Status::ProxyError, cause));
        let ReadBack { remainder_id: id, page, wanted } = ReadBack::read(&open.call).map_err(agents)?;
        let loaded = self.runs.loaded(open.live.as_deref());
        let was_given = loaded.engine(false).gave_remainder(open.call.run.as_ref().map(|run| &*run.id), &id);
        let remainder = match self.find_remainder(open, &id, was_given).await {
            Ok(Found::Live(remainder)) => remainder,
            Ok(Found::Expired(call)) => {
                return Err(ours(format!("This handle has expired. For a new one, call {call}")));
            }
            Ok(Found::Unknown) if was_given => return Err(ours(format!("This handle has expired. {AGAIN}"))),
            Ok(Found::Unknown) => return Err(agents(format!("This run has no such handle. {AGAIN}"))),
            Err(failure) => return Err(ours(format!("tooltap: {failure}"))),
        };
        let _aside = step_aside(remainder.text.len()).await;
        // A selection has pages of its own, and is remembered as another result would be.
        let (remainder, id) = match &wanted {
            Wanted::Read { path: Some(path) } => {
                let id = format!("{id} {}", &blake3::hash(path.as_bytes()).to_hex()[..8]);
                (select::select(&remainder, path).map_err(agents)?.into(), id)
            }
            _ => (remainder, id),
        };
        let from = remainder.start_of(page).ok_or_else(|| agents(remainder.no_such_page()))?;
        let page_size = remainder.layout().page_size;
        let text = match (wanted, self.models.get(&loaded)) {
            (Wanted::Read { .. }, _) => {
                let texts = remainder.page(page).into_iter().flatten().collect();
                let (facts, is_for_user) = (write_back::page_read(&remainder, &id, page), remainder.is_for_user(page));
                return Ok(OwnAnswer { status: Status::Ok, texts, facts, is_for_user });
            }
            (Wanted::Search { query, is_pattern }, _) => {
                let searched =
                    tokio::task::spawn_blocking(move || search::search(&remainder, &query, is_pattern, page));
                searched.await.map_err(|error| ours(error.to_string()))?.map_err(agents)?
            }
            (Wanted::Ask { question }, Some(model)) => {
                let answer = model.answer(&remainder, &question, from, &self.runs.limits).await;
                answer.map_err(|error| ours(format!("tooltap: {error:#}")))?
            }
            (Wanted::Ask { .. }, None) => return Err(ours("tooltap: this replica has no model to ask".into())),
        };
        Ok(OwnAnswer::of(Status::Ok, ask::within(&text, page_size)))
    }
}
