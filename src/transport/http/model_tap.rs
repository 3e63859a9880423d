//! The model tap: a second listener, in front of a model's API, that sees what the tool side cannot.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::CONTENT_ENCODING;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::body::{self, Body};
use super::guard::Guard;
use super::json;
use super::listen::{Purpose, listen};
use super::target::Target;
use super::upstream::{Upstream, ask_uncompressed};
use crate::base::clock::micros;
use crate::base::clock::now;
use crate::record::{Record, Turn};
use crate::store::runs::LiveRun;
use crate::transport::relay::{LINGERS_AFTER, Link, Relay};
use crate::wire::json::Doc;
use crate::wire::model::{Api, UNANSWERED};
use crate::wire::reply::Reply;

pub struct ModelTap {
    relay: Arc<Relay>,
    upstream: Upstream,
    guard: Guard,
}

/// A turn under way. It is recorded once: before the end of its answer is released, or else when it is dropped.
struct OpenTurn {
    relay: Arc<Relay>,
    live: Option<Arc<LiveRun>>,
    turn: Option<Turn>,
    reply: Reply,
    /// Some event of the answer has come.
    begun: bool,
}

/// In the form that both SDKs read.
fn error(status: StatusCode, cause: &str) -> Response<Body> {
    json(
        status,
        json!({"type": "error", "error": {"type": "api_error", "message": format!("tooltap: {cause}")}}).to_string(),
    )
}

impl ModelTap {
    pub fn new(relay: Arc<Relay>, upstream: Upstream, guard: Guard) -> Arc<Self> {
        Arc::new(Self { relay, upstream, guard })
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        listen(listener, tls, Purpose::Traffic(Some(self.relay.clone())), move |request| self.clone().handle(request))
            .await;
    }

    async fn handle(self: Arc<Self>, request: Request<Body>) -> Response<Body> {
        let (mut head, body) = request.into_parts();
        if let Err(cause) = self.guard.admit(&head) {
            return error(StatusCode::FORBIDDEN, &cause);
        }
        let target = match Target::take(&mut head, self.relay.reads_headers()) {
            Ok(target) => target,
            Err(cause) => return error(StatusCode::BAD_REQUEST, cause),
        };
        let Some(api) = Api::at(target.path()).filter(|_| head.method == Method::POST) else {
            return self
                .forward(&target, head, body)
                .await
                .unwrap_or_else(|it| error(StatusCode::BAD_GATEWAY, &it.to_string()));
        };
        let (sent, plain) = match body::read_request(&head.headers, body).await {
            Ok(read) => read,
            Err(cause) => {
                self.relay.flag_refusal(&Link::new(target.origin, ""), &cause);
                return error(cause.request_status(), &cause.to_string());
            }
        };
        let (mut open, changed) = self.begin(api, &target, &plain).await;
        if changed.is_some() {
            body::forget_body(&mut head.headers);
            head.headers.remove(CONTENT_ENCODING);
        }
        ask_uncompressed(&mut head.headers);
        match self.forward(&target, head, body::full(changed.map_or(sent, Bytes::from))).await {
            Ok(response) => self.answer(open, response).await,
            Err(cause) => {
                open.finish(Some(cause.to_string()), true);
                error(StatusCode::BAD_GATEWAY, &cause.to_string())
            }
        }
    }

    /// Clients add `/v1` themselves; any other path of the upstream's goes before that.
    async fn forward(&self, target: &Target, head: Parts, body: Body) -> anyhow::Result<Response<Body>> {
        let base = self.upstream.url.path().trim_end_matches('/').trim_end_matches("/v1");
        self.upstream.send(head.method, &[base, &target.path_and_query].concat(), head.headers, body).await
    }

    /// Also returns the request's body, if static guidance changes it.
    async fn begin(&self, api: Api, target: &Target, request: &[u8]) -> (OpenTurn, Option<String>) {
        let live = self.relay.open_run(&Link::new(target.origin.clone(), "")).await;
        let engine = self.relay.engine(live.as_deref());
        self.relay.note_pause(live.as_deref(), engine.is_paused());
        let (doc, run) = (Doc::from_bytes(request).ok(), live.as_ref().map(|live| &*live.run));
        let guided = |doc: &Doc| {
            let (text, edit) = engine.system_guidance(run, api, doc.root())?;
            Some((text, doc.edited(vec![edit])))
        };
        let (shown, changed) = doc.as_ref().and_then(guided).unzip();
        let mut turn = Turn {
            run: run.map(|run| run.id.clone()),
            experiment: Some(engine.policy.name.clone()),
            api: Some(api.name().into()),
            model: doc.as_ref().and_then(|doc| doc.root().str_at(&["model"])).map(String::from),
            shown,
            at_us: Some(now()),
            ..Default::default()
        };
        if let Some(live) = &live {
            live.call_began();
            let results = doc.as_ref().map(|doc| api.tool_results(doc.root())).unwrap_or_default();
            let held = live.state.delivery.lock().observe(request, results, &mut turn);
            self.relay.note_delivery(live, held);
        }
        turn.delivered.extend(changed.is_some().then_some(0));
        (OpenTurn { relay: self.relay.clone(), live, turn: Some(turn), reply: Reply::default(), begun: false }, changed)
    }

    async fn answer(&self, mut open: OpenTurn, response: Response<Body>) -> Response<Body> {
        let (mut head, body) = response.into_parts();
        let body = body::decoded(&mut head.headers, body);
        let read = match body {
            Ok(body) if body::is_event_stream(&head.headers) && head.status.is_success() => {
                // With a length, the stream would be dropped after its last byte, before we learn how it ended.
                body::forget_body(&mut head.headers);
                return Response::from_parts(head, stream(open, body));
            }
            Ok(body) => body::read(body, "the model's answer").await,
            Err(cause) => Err(cause),
        };
        let bytes = match read {
            Ok(bytes) => bytes,
            Err(cause) => {
                open.finish(Some(cause.to_string()), false);
                return error(StatusCode::BAD_GATEWAY, &cause.to_string());
            }
        };
        let doc = Doc::from_bytes(&bytes);
        doc.iter().for_each(|doc| open.reply.take(doc.root()));
        let hint = match head.status.as_u16() {
            code if code == 402 || open.reply.spent => "; is there credit left?",
            401 | 403 => "; is the key right?",
            404 => "; are the model's name and the URL right?",
            400 | 422 if !self.relay.model_answered.load(Relaxed) && open.reply.stop_reason().is_none() => {
                "; is the model's name right?"
            }
            _ => "",
        };
        let failed = ((!head.status.is_success() || doc.is_err()) && open.reply.stop_reason().is_none()).then(|| {
            let code = open.reply.error.take().or(doc.is_err().then(|| "not JSON".into()));
            let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
            format!("the model at {} answered HTTP {}{code}{hint}", self.upstream, head.status)
        });
        open.finish(failed, !hint.is_empty());
        Response::from_parts(head, body::full(bytes))
    }
}

fn stream(mut open: OpenTurn, body: Body) -> Body {
    body::streamed(async_stream::stream! {
        let mut events = std::pin::pin!(body::events(body));
        while let Some(event) = events.next().await {
            let event = event.inspect_err(|cause| open.finish(Some(cause.to_string()), false)).map_err(std::io::Error::other)?;
            Doc::from_bytes(&event.data()).iter().for_each(|doc| open.reply.take(doc.root()));
            open.begun |= !event.data().is_empty();
            if open.reply.ended || *event.data() == *b"[DONE]" {
                open.finish(None, open.reply.spent);
            }
            yield Ok(event.bytes);
        }
        open.finish(open.reply.stop_reason().is_none().then(|| "the stream broke off before its end".into()), false);
    })
}

impl OpenTurn {
    /// `fatal` says that `failed` will happen to every request.
    fn finish(&mut self, failed: Option<String>, fatal: bool) {
        let Some(turn) = self.turn.take() else { return };
        let reply = &self.reply;
        let turn = Turn {
            model: reply.model.clone().or(turn.model),
            stop_reason: reply.stop_reason().map(String::from),
            input_tokens: reply.input_tokens(),
            output_tokens: reply.output_tokens,
            error: reply.error.clone().or(failed),
            duration_us: turn.at_us.map(|at| now().saturating_sub(at)),
            ..turn
        };
        self.relay.model_answered.fetch_or(turn.stop_reason.is_some(), Relaxed);
        if let Some(live) = &self.live {
            let mut delivery = live.state.delivery.lock();
            delivery.tokens = [turn.input_tokens, turn.output_tokens]
                .into_iter()
                .flatten()
                .fold(delivery.tokens, u64::saturating_add);
            delivery.turns += 1;
            delivery.unusable = turn.error.clone().filter(|_| fatal);
            live.call_ended(now());
        }
        self.relay.trace.write(&Record::Turn(Box::new(turn)));
    }
}

/// A client that leaves is not the model's fault, unless it has waited and been sent nothing.
impl Drop for OpenTurn {
    fn drop(&mut self) {
        let began = self.turn.as_ref().and_then(|turn| turn.at_us);
        let waited = !self.begun && began.is_some_and(|at| now().saturating_sub(at) >= micros(LINGERS_AFTER));
        self.reply.stop_unless_stopped(if waited { UNANSWERED } else { "client_left" });
        self.finish(None, false);
    }
}
