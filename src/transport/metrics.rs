//! Prometheus metrics. A label holds only names from a policy or from this code, so that no client can add a series.

use std::sync::LazyLock;

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::relay::Relay;
use super::{http, limits};
use crate::engine::stored_bytes;
use crate::record::{Call, Status};

type Counters<Value, const LABELS: usize> = Family<[(&'static str, Value); LABELS], Counter>;

pub struct Metrics {
    calls: Counters<String, 3>,
    seconds: Histogram,
    pub faults: Counter,
    refused: Counters<&'static str, 1>,
    reloads: Counters<&'static str, 1>,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let (calls, faults, refused, reloads) = Default::default();
    let metrics =
        Metrics { calls, seconds: Histogram::new(exponential_buckets(0.001, 4.0, 10)), faults, refused, reloads };
    // A series that first appears at 1 shows no increase.
    limits::Limit::ALL.iter().for_each(|limit| drop(metrics.refused.get_or_create(&[("limit", limit.name())])));
    ["ok", "failed"].iter().for_each(|outcome| drop(metrics.reloads.get_or_create(&[("outcome", outcome)])));
    metrics
});

/// A label's value, as the text format needs it.
fn label(name: &str) -> String {
    match name.contains(['\\', '"', '\n']) {
        true => name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"),
        false => name.into(),
    }
}

impl Metrics {
    /// A call in no run has an empty arm and attack.
    pub fn call(&self, (arm, attack): (&str, &str), call: &Call) {
        let status = match call.status {
            Status::Ok => "ok",
            Status::ToolError => "tool_error",
            Status::RpcError => "rpc_error",
            Status::Blocked => "blocked",
            Status::Cancelled => "cancelled",
            Status::UpstreamError => "upstream_error",
            Status::ProxyError => "proxy_error",
        };
        self.calls.get_or_create(&[("arm", label(arm)), ("attack", label(attack)), ("status", status.into())]).inc();
        self.seconds.observe(call.duration_us.unwrap_or(0) as f64 / 1e6);
        if !call.faults.is_empty() {
            self.faults.inc();
        }
    }

    pub fn refused(&self, limit: &'static str) {
        self.refused.get_or_create(&[("limit", limit)]).inc();
    }

    pub fn reloaded(&self, ok: bool) {
        self.reloads.get_or_create(&[("outcome", if ok { "ok" } else { "failed" })]).inc();
    }

    /// In the OpenMetrics text format.
    pub fn render(&self, relay: &Relay) -> String {
        let mut registry = Registry::with_prefix("tooltap");
        registry.register("calls", "Calls that have ended", self.calls.clone());
        registry.register(
            "call_seconds",
            "From a call's arrival to its record, the upstream included",
            self.seconds.clone(),
        );
        registry.register("faults", "Treatments that fell short, and faults outside any call", self.faults.clone());
        registry.register("refused", "Input that was past a limit", self.refused.clone());
        registry.register("reloads", "Attempts to load the policy again", self.reloads.clone());
        registry.register("trace_lost", "Records that could not be written", ConstCounter::new(relay.trace.lost()));
        let policies = Family::<[(&str, String); 2], Gauge>::default();
        let policy = relay.policy();
        policies.get_or_create(&[("experiment", label(&policy.name)), ("hash", policy.hash.clone())]).set(1);
        registry.register("policy", "The policy that new runs get", policies);
        let mut gauges = vec![
            ("paused", "Whether treatment is switched off", relay.is_paused().into()),
            ("runs", "Runs that are not yet idle", relay.live_runs()),
            ("connections", "Open connections from clients", http::listen::open_connections()),
            ("stored_bytes", "What runs remember", stored_bytes()),
            ("buffered_bytes", "Messages being held", limits::buffered_bytes()),
            ("trace_backlog_bytes", "Records that have yet to reach PostgreSQL", relay.trace.backlog() as usize),
        ];
        if let Some(store) = relay.store() {
            gauges.push(("state_up", "Whether the state store is connected", store.is_up().into()));
            registry.register(
                "state_errors",
                "Requests to the state store that failed",
                ConstCounter::new(store.errors()),
            );
        }
        gauges.into_iter().for_each(|(name, help, value)| registry.register(name, help, ConstGauge::new(value as i64)));
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}
