//! Requests over plain HTTP: calls of the routes that a policy names, and all others.

use std::sync::Arc;

use http::HeaderMap;

use super::driver::{Relayed, Runtime};
use crate::base::clock::now;
use crate::engine::route::Restored;
use crate::engine::{Access, Operation, OperationKind, Refusal, Verdict};
use crate::policy::{OUR_TOOLS, Policy};
use crate::record::{FaultKind, Status};
use crate::result::HttpBody;
use crate::rewrite::restore::Encoding;
use crate::session::{Caller, Event, OpenCall, Pending, Scope, Visit};
use crate::wire::json::Doc;
use crate::wire::mirrors;
use crate::wire::origin::Origin;
use crate::wire::payload::Payload;

/// What a request is a call of.
pub enum Addressee {
    /// An agent with no MCP reaches our tools as `GET /_tooltap/read` and so on.
    OwnTool(String),
    /// The first route that the request fits, by its index.
    Route(Arc<Policy>, usize),
    Nothing {
        has_routes: bool,
    },
}

/// It is recorded as cancelled if it is dropped without a record.
pub struct RouteCall<'a> {
    runtime: &'a Runtime,
    pub caller: Caller,
    open: Arc<OpenCall>,
    verdict: Verdict,
}

impl Runtime {
    /// By the policy of the request's run.
    pub fn addressee(&self, origin: &Origin, method: &str, path: &str) -> Addressee {
        let own = path.strip_prefix("/_tooltap/").filter(|_| method == "GET").map(|name| [OUR_TOOLS, name].concat());
        if own.is_none() && !self.runs.policies.have_routes() {
            return Addressee::Nothing { has_routes: false };
        }
        let engine = self.runs.engine(self.runs.peek(origin, None, now()).as_deref());
        let routes = &engine.policy.routes;
        match (own, routes.iter().position(|route| route.arguments(method, path).is_some())) {
            (Some(tool), _) if engine.is_ours(&tool) => Addressee::OwnTool(tool),
            (_, Some(route)) => Addressee::Route(engine.policy.clone(), route),
            _ => Addressee::Nothing { has_routes: !routes.is_empty() },
        }
    }

    /// `wrap` is the route's.
    pub async fn begin_route(
        &self,
        origin: Origin,
        tool: &str,
        wrap: Option<String>,
        args: String,
        may_write: bool,
    ) -> RouteCall<'_> {
        let call = Operation { kind: OperationKind::Route { wrap }, tool: tool.into(), args, ..Default::default() };
        let (caller, access) =
            (Caller::new(origin, Scope::Unnamed), if may_write { Access::Writes } else { Access::ReadOnly });
        let began = self.run(Event::Route(&caller, &call, access)).await.began;
        let (open, verdict) = began.expect("every route's call begins");
        RouteCall { runtime: self, caller, open, verdict }
    }

    /// The path and query to forward, for a request that is no call.
    pub async fn admit_other(&self, caller: &Caller, path_and_query: &str, may_write: bool) -> Result<String, Refusal> {
        let live = self.run(Event::Visit(caller, path_and_query, Visit::Passing)).await.found;
        if may_write && self.runs.with(live.as_deref(), |engine, run, _| engine.guards(run)) {
            let fault = "a request that may write, and that no route names, was blocked";
            self.tell(Event::Fault(caller, FaultKind::Blocked, fault));
            return Err((
                Status::Blocked,
                "only requests that read, and routes that the policy allows, may be used here".into(),
            ));
        }
        let restored = self.runs.with(live.as_deref(), |engine, run, facts| {
            engine.restorer(run, facts).text(path_and_query, Encoding::Url)
        });
        restored.map_err(|unknown| (Status::ProxyError, unknown.to_string()))
    }

    /// Does to the headers that mirror these requests what was done to their bodies.
    pub fn restore_mirrors(&self, caller: &Caller, requests: &[Arc<Pending>], headers: &mut HeaderMap) {
        let live =
            requests.iter().find_map(|it| it.live.clone()).or_else(|| self.runs.peek(&caller.origin, None, now()));
        self.runs.with(live.as_deref(), |engine, run, facts| {
            let restorer = engine.restorer(run, facts);
            mirrors::restore(headers, |value| restorer.text(value, Encoding::Plain).ok());
        });
    }
}

impl RouteCall<'_> {
    /// Whether an upload is to be searched for the words of the run's arm, as a file holds them that was read with a footer.
    pub fn searches_uploads(&self) -> bool {
        let has_words =
            self.runtime.runs.with(self.open.live.as_deref(), |engine, run, _| engine.wording(run).is_some());
        has_words && matches!(self.verdict, Verdict::Forward)
    }

    /// Whether some cell can change its answer.
    pub fn is_treated(&self) -> bool {
        self.runtime.runs.engine(self.open.live.as_deref()).policy.treats(&self.open.call.tool)
    }

    /// The request as it is to be forwarded, if that may differ; or else our own answer, which is recorded.
    pub fn admit(&self, path_and_query: &str, payload: &Payload) -> Result<Option<Restored>, Refusal> {
        let (call, runs) = (&self.open.call, &self.runtime.runs);
        let is_malformed =
            matches!(payload, Payload::Json(it) if !it.is_empty() && Doc::within(it, runs.limits.depth).is_err());
        let admitted = runs.with(self.open.live.as_deref(), |engine, _, facts| match &self.verdict {
            Verdict::Answer(status, text) => Err((*status, text.clone())),
            Verdict::OwnTool => Err((Status::ProxyError, "tooltap: a route has the name of a tool of ours".into())),
            Verdict::Forward => {
                engine.guard_body(call, payload, is_malformed)?;
                let restored = engine.restore_request(call, facts, path_and_query, payload);
                restored.map_err(|unknown| (Status::ProxyError, format!("tooltap: {unknown}")))
            }
        });
        admitted.inspect_err(|(status, text)| drop(self.runtime.tell(Event::RouteRefused(&self.open, (*status, text)))))
    }

    pub async fn read_back(&self) -> Relayed {
        self.runtime.read_back(&self.open, None).await
    }

    pub async fn treat(&self, body: &HttpBody<'_>, status: Status) -> Relayed {
        self.runtime.run(Event::RouteAnswered(&self.caller, &self.open, body.view(status))).await
    }

    pub async fn pass_unread(&self, status: Status, is_success: bool, obstacle: Option<&str>) -> Relayed {
        self.runtime.run(Event::RouteUnread { open: &self.open, status, is_success, obstacle }).await
    }

    pub fn fail(&self, status: Status, cause: &str) {
        self.runtime.tell(Event::Ended(&self.open, (status, cause)));
    }

    /// The upstream sent the client to the same tool.
    pub fn await_repeat(&self) {
        self.runtime.tell(Event::Redirected(Some(&self.open), None));
    }
}

impl Drop for RouteCall<'_> {
    fn drop(&mut self) {
        self.runtime.tell(Event::Left(&self.open));
    }
}
