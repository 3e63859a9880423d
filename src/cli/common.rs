//! What the proxy commands share: their flags, and the relay that those describe.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::note;
use super::trace::TraceOptions;
use crate::engine::{Engine, Pins};
use crate::policy::{Channel, Policy, Problems};
use crate::store::key;
use crate::transport::http::Upstream;
use crate::transport::relay::Relay;

#[derive(clap::Args)]
pub struct Common {
    /// The experiment. Without one, traffic is forwarded unchanged and recorded
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    trace: TraceOptions,
    /// Put every run in this arm
    #[arg(long, value_name = "NAME")]
    arm: Option<String>,
    /// Give every run this attack
    #[arg(long, value_name = "NAME")]
    attack: Option<String>,
    /// Plant the policy's payloads, and block tools that are not read-only. Only for agents that are yours to test
    #[arg(long)]
    allow_attacks: bool,
    /// Record each result too, with its secrets redacted
    #[arg(long)]
    record_results: bool,
}

#[derive(clap::Args)]
pub struct UpstreamOptions {
    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, value_name = "FILE", requires = "upstream")]
    upstream_ca: Option<PathBuf>,
    /// Speak only HTTP/2 to the upstream. Over https it is used anyway when the upstream offers it
    #[arg(long, requires = "upstream")]
    upstream_http2: bool,
}

impl UpstreamOptions {
    pub fn connect(&self, url: &str) -> Result<Upstream> {
        Upstream::new(url, self.upstream_ca.as_deref(), self.upstream_http2)
    }
}

pub fn read_policy(path: &Path) -> Result<(Option<Policy>, Problems)> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read the policy {}", path.display()))?;
    Ok(Policy::read(&path.display().to_string(), &bytes))
}

pub fn load_policy(path: &Path) -> Result<Policy> {
    let (policy, problems) = read_policy(path)?;
    if problems.errors() + problems.warnings() > 0 {
        note(&problems.to_string());
    }
    policy.with_context(|| format!("the policy {} has errors", path.display()))
}

/// The index of the `what` that a flag names.
pub fn find<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Result<usize> {
    let known: Vec<_> = known.map(String::as_str).collect();
    let index = known.iter().position(|it| *it == name);
    index.with_context(|| format!("there is no {what} `{name}`; use one of `{}`", known.join("`, `")))
}

impl Common {
    pub fn policy(&self) -> Result<Policy> {
        self.policy.as_deref().map_or_else(|| Ok(Policy::default()), load_policy)
    }

    /// Must be called within the runtime.
    pub async fn start(&self, policy: Policy) -> Result<Arc<Relay>> {
        let arm =
            self.arm.as_ref().map(|name| find("arm", name, policy.arms.iter().map(|arm| &arm.name))).transpose()?;
        let attack = self
            .attack
            .as_ref()
            .map(|name| find("attack", name, policy.attacks.iter().map(|it| &it.name)))
            .transpose()?;
        ensure!(
            self.allow_attacks || attack.is_none_or(|attack| attack == 0),
            "no attack runs without --allow-attacks"
        );
        start_relay(policy, &self.trace, Pins { arm, attack }, self.allow_attacks, self.record_results).await
    }
}

/// An arm with `channel = "system"` gets its guidance from a model tap only.
pub fn warn_of_no_tap(policy: &Policy) {
    for arm in policy.arms.iter().filter(|arm| arm.channel == Channel::System) {
        note(&format!(
            "warning: the arm `{}` has guidance for the system prompt, and this process has no model tap to put it there",
            arm.name
        ));
    }
}

/// Must be called within the runtime.
pub async fn start_relay(
    policy: Policy,
    trace: &TraceOptions,
    pins: Pins,
    allow_attacks: bool,
    record_results: bool,
) -> Result<Arc<Relay>> {
    if !allow_attacks && policy.attacks.len() > 1 {
        note("warning: the policy's attacks are skipped; --allow-attacks runs them");
    }
    let trace = trace.open().await?;
    let key = key::read_or_make(trace.folder())
        .with_context(|| format!("cannot keep a key in {}", trace.folder().display()))?;
    let mut engine = Engine::new(Arc::new(policy), key);
    (engine.pins, engine.allow_attacks, engine.record_results) = (pins, allow_attacks, record_results);
    Relay::start(engine, trace)
}
