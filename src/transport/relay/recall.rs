//! Answers calls of our own tools, from the store and, for `tooltap_ask`, with a model.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use serde_json::json;

use super::Relay;
use super::ledger::{OpenCall, Pending, Purpose};
use crate::base::clock::{micros, now};
use crate::engine::own_tools::{ReadBack, Wanted};
use crate::policy::Ask;
use crate::record::Status;
use crate::rewrite::cap::remainder::Remainder;
use crate::rewrite::cap::{ask, search};
use crate::store::remainders::Found;
use crate::store::valkey::{Cut, Failure};
use crate::transport::http::{Upstream, body};
use crate::wire::json::Doc;
use crate::wire::{mcp, rpc};

const PARTS_AT_ONCE: usize = 4;
const MODEL_TIME: Duration = Duration::from_secs(120);

/// The endpoint that a policy names for `tooltap_ask`.
pub struct Model {
    upstream: Upstream,
    headers: HeaderMap,
    name: String,
    context: usize,
}

impl Model {
    pub fn new(ask: &Ask) -> Result<Self> {
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        if let Some(variable) = &ask.key_env {
            let key = std::env::var(variable)
                .ok()
                .context("the environment variable that `remainders.ask.key_env` names is not set")?;
            headers.insert(
                AUTHORIZATION,
                format!("Bearer {}", key.trim())
                    .try_into()
                    .context("the key for `remainders.ask` is not one line of text")?,
            );
        }
        Ok(Self {
            upstream: Upstream::new(&ask.url, None, false)?,
            headers,
            name: ask.model.clone(),
            context: ask.context,
        })
    }

    async fn reply(&self, system: &str, user: String) -> Result<String> {
        let request = json!({"model": self.name, "messages": [{"role": "system", "content": system}, {"role": "user", "content": user}]});
        let path = format!("{}/chat/completions", self.upstream.url.path().trim_end_matches('/'));
        let exchange = async {
            let response =
                self.upstream.send(Method::POST, &path, self.headers.clone(), body::full(request.to_string())).await?;
            ensure!(
                response.status().is_success(),
                "the model at {} answered HTTP {}",
                self.upstream,
                response.status()
            );
            let bytes = body::read(response.into_body(), "the model's answer").await?;
            let doc = Doc::from_bytes(&bytes).context("cannot read the model's answer")?;
            let text =
                doc.root().get("choices").and_then(|choices| choices.items().next()?.str_at(&["message", "content"]));
            Ok(text.context("the model's answer holds no text")?.into_owned())
        };
        tokio::time::timeout(MODEL_TIME, exchange).await.context("the model did not answer in time")?
    }

    async fn answer(&self, remainder: &Remainder, question: &str, from: usize) -> Result<String> {
        let parts = ask::parts(remainder, from, self.context);
        let read_to = parts.last().map_or(from, |part| part.end);
        let replies = stream::iter(parts).map(|part| async move {
            let reply = self.reply(ask::READ_PART, ask::prompt(question, &remainder.text[part.clone()])).await?;
            anyhow::Ok(ask::finding(remainder, part, &reply))
        });
        let findings: Vec<_> =
            replies.buffered(PARTS_AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        let answers: Vec<_> = findings.iter().map(|finding| finding.answer.as_str()).collect();
        let combined = match answers[..] {
            [] => None,
            [only] => Some(only.into()),
            _ => Some(
                self.reply(ask::COMBINE, ask::prompt(question, &ask::within(&answers.join("\n\n"), self.context)))
                    .await?,
            ),
        };
        Ok(crate::rewrite::imitation::labelled(&ask::answer(remainder, combined.as_deref(), &findings, read_to)))
    }
}

impl Relay {
    /// The answer to a request for a tool of ours.
    pub async fn recall_rpc(&self, pending: &Arc<Pending>) -> String {
        let Purpose::Call(open) = &pending.purpose else {
            return self.fail(pending, Status::ProxyError, "this is not a call");
        };
        let (status, texts) = self.recall(open).await;
        self.ledger.remove(pending);
        rpc::result(&pending.id, &mcp::tool_result(&texts, status != Status::Ok, pending.modern))
    }

    pub async fn recall(&self, open: &OpenCall) -> (Status, Vec<String>) {
        let engine = self.engine(open.live.as_deref());
        let room = engine.policy.caps().filter_map(|cap| cap.bytes).min().unwrap_or(usize::MAX);
        let (status, texts) = self
            .look_up(open)
            .await
            .map_or_else(|(status, cause)| (status, vec![ask::within(&cause, room)]), |texts| (Status::Ok, texts));
        if !status.is_fault() {
            self.judge(open, self.step(open, None, status != Status::Ok)).await;
        }
        self.record(open, engine.read_back_record(&open.call, status, &texts, now()));
        (status, texts)
    }

    /// Keeps what a cap cut in this process, for `keep` and within the newest policy's budget.
    pub(super) fn shelve(
        &self,
        open: &OpenCall,
        handle: String,
        call: String,
        remainder: Arc<Remainder>,
        keep: Duration,
    ) {
        let budget = self.policy().remainders.bytes.max(remainder.text.len());
        let until = now().saturating_add(micros(keep));
        self.remainders.put(handle, open.call.run.as_ref().map(|run| &*run.id), call, remainder, until, budget);
    }

    /// From this process's own shelf or, if the handle is one that some replica gave, from the shared store.
    async fn find_remainder(&self, open: &OpenCall, handle: &str) -> Result<Found, Failure> {
        let (live, run) = (open.live.as_deref(), open.call.run.as_ref().map(|run| &*run.id));
        let (found, engine) = (self.remainders.get(handle, run, now()), self.engine(live));
        let Some(store) =
            self.store().filter(|_| !matches!(found, Found::Live(_)) && engine.gave_remainder(run, handle))
        else {
            return Ok(found);
        };
        let Some(Cut { call, kept }) = store.remainder(self.owner(live, &engine.policy), handle).await? else {
            return Ok(found);
        };
        let Some((remainder, left)) = kept else { return Ok(Found::Expired(call)) };
        let remainder = Arc::new(remainder);
        self.shelve(open, handle.into(), call, remainder.clone(), left);
        Ok(Found::Live(remainder))
    }

    async fn look_up(&self, open: &OpenCall) -> Result<Vec<String>, (Status, String)> {
        let (agents, ours) = (|cause| (Status::ToolError, cause), |cause| (Status::ProxyError, cause));
        let ReadBack { remainder_id: handle, page, wanted } = ReadBack::read(&open.call).map_err(agents)?;
        let run = open.call.run.as_ref().map(|run| &*run.id);
        let remainder = match self
            .find_remainder(open, &handle)
            .await
            .map_err(|failure| ours(format!("tooltap: {failure}")))?
        {
            Found::Live(remainder) => remainder,
            Found::Expired(call) => return Err(ours(format!("This handle has expired. For a new one, call {call}"))),
            Found::Unknown if self.engine(open.live.as_deref()).gave_remainder(run, &handle) => {
                return Err(ours("This handle has expired. Make the call that was cut again, for a new one.".into()));
            }
            Found::Unknown => {
                return Err(agents(
                    "This run has no such handle. Make the call that was cut again, for a new one.".into(),
                ));
            }
        };
        let from = remainder.start_of(page).ok_or_else(|| agents(remainder.no_such_page()))?;
        let room = remainder.page_size;
        let edition = open.live.as_ref().map_or_else(|| self.editions.current().clone(), |live| live.edition.clone());
        let text = match (wanted, self.editions.model(&edition)) {
            (Wanted::Search { query, is_pattern }, _) => {
                let searched =
                    tokio::task::spawn_blocking(move || search::search(&remainder, &query, is_pattern, page));
                searched.await.map_err(|error| ours(error.to_string()))?.map_err(agents)?
            }
            (Wanted::Ask { question }, Some(model)) => {
                model.answer(&remainder, &question, from).await.map_err(|it| ours(format!("tooltap: {it:#}")))?
            }
            (Wanted::Ask { .. }, None) => return Err(ours("tooltap: this replica has no model to ask".into())),
            (Wanted::Read, _) => return Ok(remainder.page(page).into_iter().flatten().collect()),
        };
        Ok(vec![ask::within(&text, room)])
    }
}
