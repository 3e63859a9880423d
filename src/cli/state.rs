//! Where a proxy keeps the state of its runs, as its flags say.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::log::note;
use crate::record::redact::Redactor;
use crate::runtime::Fleet;
use crate::store::key;
use crate::store::valkey::Valkey;

#[derive(Default, clap::Args)]
pub struct StateOptions {
    /// Share runs with other processes through Valkey or Redis. The password may be in TOOLTAP_STATE_PASSWORD
    #[arg(long, value_name = "URL")]
    state: Option<String>,
    /// Trust the certificates in this PEM file for a rediss:// URL, in place of the system's
    #[arg(long, value_name = "FILE", requires = "state")]
    state_ca: Option<PathBuf>,
}

impl StateOptions {
    pub async fn connect(&self) -> Result<Option<Valkey>> {
        let Some(url) = &self.state else { return Ok(None) };
        Valkey::connect(url, self.state_ca.as_deref()).await.map(Some)
    }
}

/// The key of a process that keeps its files in `folder`. Replicas must mint the same aliases and tokens, and should make
/// the same digests, so unless the environment gives them a key, they take the store's.
pub async fn join(store: Option<Valkey>, folder: &Path) -> Result<(Redactor, Option<Fleet>)> {
    let ours = || key::read_or_make(folder).with_context(|| format!("cannot keep a key in {}", folder.display()));
    let Some(store) = store else { return Ok((ours()?, None)) };
    let offer = key::from_environment().is_none().then(|| key::secret(folder).unwrap_or_else(|_| key::new_secret()));
    let Some(secret) = store.join(offer.as_deref()).await? else { return Ok((ours()?, Some(Fleet::new(store, None)))) };
    key::keep(folder, &secret).with_context(|| format!("cannot keep a key in {}", folder.display()))?;
    let (ours, shared) = (ours()?, Redactor::new(secret.as_bytes()));
    if ours != shared {
        note(&format!(
            "warning: {} has another key than the other replicas, so equal secrets get unequal digests; give all the same TOOLTAP_TRACE_KEY",
            folder.display()
        ));
    }
    Ok((ours.minting_as(&shared), Some(Fleet::new(store, Some(secret)))))
}
