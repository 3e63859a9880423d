//! The jobs of `serve` that a signal or the admin listener asks for.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use tokio::sync::Mutex;

use super::analysis::Analysis;
use super::common::Common;
use super::log::note;
use crate::transport::http::admin::Job;
use crate::transport::metrics::METRICS;
use crate::transport::relay::Relay;

/// Two reloads take turns, so that the file that was read last is the one that stands.
pub fn reload(common: Arc<Common>, relay: Arc<Relay>, tapped: bool) -> Job {
    let turn = Arc::new(Mutex::new(()));
    Arc::new(move || {
        let (common, relay, turn) = (common.clone(), relay.clone(), turn.clone());
        async move {
            let _turn = turn.lock().await;
            let reloaded = load(common, &relay, tapped).await.context("the old policy stays");
            METRICS.reloaded(reloaded.is_ok());
            note(
                &reloaded.as_ref().map_or_else(|error| format!("error: {error:#}"), |line| format!("tooltap: {line}")),
            );
            reloaded
        }
        .boxed()
    })
}

async fn load(common: Arc<Common>, relay: &Relay, tapped: bool) -> Result<String> {
    let (policy, pins) = tokio::task::spawn_blocking(move || common.reread(tapped)).await??;
    let line = format!("new runs get the policy {} of the experiment {}", policy.hash, policy.name);
    relay.reload(policy, pins).await.map(|()| line)
}

/// One report is made at a time, since each reads the whole trace. It is scored by the policy in force, not by whatever
/// the file now holds.
pub fn report(common: Arc<Common>, relay: Arc<Relay>) -> Job {
    let turn = Arc::new(Mutex::new(()));
    Arc::new(move || {
        let (common, policy, turn) = (common.clone(), relay.policy(), turn.clone());
        async move {
            let turn = turn.lock_owned().await;
            let analysis = Analysis { traces: vec![common.trace.source()?], ..Default::default() };
            let policy = Some(policy).filter(|policy| !policy.hash.is_empty());
            tokio::task::spawn_blocking(move || (super::report::live(&analysis, policy.as_deref()), drop(turn)).0)
                .await?
        }
        .boxed()
    })
}
