//! Prometheus metrics. A label holds only names from a policy or from this code, so that no client can add a series.

use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::base::limits::Limit;
use crate::engine::LiveRun;
use crate::record::{Record, Status};
use crate::session::Runs;
use crate::store::valkey::Valkey;
use crate::store::write::Writer;

type Counters<Value, const LABELS: usize> = Family<[(&'static str, Value); LABELS], Counter>;

pub struct Metrics {
    calls: Counters<String, 3>,
    seconds: Histogram,
    reloads: Counters<&'static str, 1>,
}

impl Default for Metrics {
    fn default() -> Self {
        let (calls, reloads): (_, Counters<_, 1>) = Default::default();
        // A series that first appears at 1 shows no increase.
        ["ok", "failed"].iter().for_each(|outcome| drop(reloads.get_or_create(&[("outcome", *outcome)])));
        Self { calls, seconds: Histogram::new(exponential_buckets(0.001, 4.0, 10)), reloads }
    }
}

/// A label's value, as the text format needs it.
fn label(name: &str) -> String {
    match name.contains(['\\', '"', '\n']) {
        true => name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"),
        false => name.into(),
    }
}

impl Metrics {
    /// A call in no run has an empty arm and attack.
    pub(super) fn count(&self, record: &Record, live: Option<&LiveRun>) {
        let Record::Call(call) = record else { return };
        let (arm, attack) = live.map_or(("", ""), |live| live.loaded.engine(false).cell_names(&live.run));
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
    }

    pub fn reloaded(&self, ok: bool) {
        self.reloads.get_or_create(&[("outcome", if ok { "ok" } else { "failed" })]).inc();
    }

    /// In the OpenMetrics text format.
    pub(super) fn render(&self, runs: &Runs, trace: &Writer, store: Option<&Valkey>, connections: usize) -> String {
        let mut registry = Registry::with_prefix("tooltap");
        registry.register("calls", "Calls that have ended", self.calls.clone());
        let help = "From a call's arrival to its record, the upstream included";
        registry.register("call_seconds", help, self.seconds.clone());
        let faults = ConstCounter::new(runs.faults.load(Relaxed));
        registry.register("faults", "Treatments that fell short, and faults outside any call", faults);
        let (refused, usage) = (Counters::<_, 1>::default(), &runs.limits.usage);
        for (limit, count) in Limit::NAMES.into_iter().zip(&usage.refused) {
            refused.get_or_create(&[("limit", limit)]).inc_by(count.load(Relaxed));
        }
        registry.register("refused", "Input that was past a limit", refused);
        registry.register("reloads", "Attempts to load the policy again", self.reloads.clone());
        registry.register("trace_lost", "Records that could not be written", ConstCounter::new(trace.lost()));
        let policies = Family::<[(&str, String); 2], Gauge>::default();
        let policy = runs.loaded(None).policy().clone();
        policies.get_or_create(&[("experiment", label(&policy.name)), ("hash", policy.hash.clone())]).set(1);
        registry.register("policy", "The policy that new runs get", policies);
        let mut gauges = vec![
            ("paused", "Whether treatment is switched off", runs.is_paused().into()),
            ("runs", "Runs that are not yet idle", runs.live.count()),
            ("connections", "Open connections from clients, and calls that go on without one", connections),
            ("stored_bytes", "What runs remember", usage.stored.load(Relaxed)),
            ("buffered_bytes", "Messages being held", usage.buffered.load(Relaxed)),
            ("trace_backlog_bytes", "Records that have yet to reach PostgreSQL", trace.backlog() as usize),
        ];
        if let Some(store) = store {
            gauges.push(("state_up", "Whether the state store is connected", store.is_up().into()));
            let errors = ConstCounter::new(store.errors());
            registry.register("state_errors", "Requests to the state store that failed", errors);
        }
        gauges.into_iter().for_each(|(name, help, value)| registry.register(name, help, ConstGauge::new(value as i64)));
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}
