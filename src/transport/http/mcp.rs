//! MCP over HTTP: Streamable HTTP in both eras, and the older HTTP+SSE.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::ACCEPT;
use http::request::Parts;
use http::{Method, Response, StatusCode};
use tokio::sync::mpsc;

use super::body::{self, Body, BodyError, LAST_EVENT_ID};
use super::exchange::{Exchange, Lasting};
use super::target::Target;
use super::upstream::ask_uncompressed;
use super::{Gateway, json, refusal};
use crate::engine::Origin;
use crate::policy::route::segments;
use crate::record::Status;
use crate::transport::relay::{Forward, Link, Outbound, Purpose};
use crate::wire::json::{Doc, Json};
use crate::wire::sse::{self, Event};
use crate::wire::{mcp, rpc};

/// JSON up to this size is looked at on any path, in case it is JSON-RPC. Larger bodies there are uploads.
const SMALL: u64 = 1 << 20;

/// An open HTTP+SSE stream, on which the answers to its client's posts arrive.
pub struct Endpoint {
    origin: Origin,
    scope: Arc<str>,
    /// For answers of our own.
    sender: mpsc::Sender<Bytes>,
}

impl Endpoint {
    /// Puts answers of our own on the stream, and returns what to answer the post with.
    async fn answer(&self, answers: &[String]) -> Response<Body> {
        for answer in answers {
            // If the stream has closed, nobody is waiting.
            let _ = self.sender.send(sse::event(answer)).await;
        }
        let mut response = Response::new(body::full(""));
        *response.status_mut() = StatusCode::ACCEPTED;
        response
    }
}

fn accepts_events(head: &Parts) -> bool {
    head.headers.get_all(ACCEPT).iter().any(|value| memchr::memmem::find(value.as_bytes(), b"event-stream").is_some())
}

/// Whether the path or the headers say that this is MCP.
fn is_mcp(gateway: &Gateway, target: &Target, head: &Parts) -> bool {
    segments(target.path()).eq(segments(gateway.upstream.url.path()))
        || gateway.endpoints.contains_key(&target.path_and_query)
        || head.headers.keys().any(|name| name.as_str().starts_with("mcp-"))
}

pub fn may_be_mcp(gateway: &Gateway, target: &Target, head: &Parts) -> bool {
    let small = || {
        head.headers.get(http::header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse::<u64>().ok())
            <= Some(SMALL)
    };
    let sized = head.headers.contains_key(http::header::CONTENT_LENGTH);
    let upload =
        !body::is_json(&head.headers) && !gateway.relay.engine.policy.routes.is_empty() && !accepts_events(head);
    (is_mcp(gateway, target, head) && !upload)
        || (body::is_json(&head.headers) && (accepts_events(head) || (sized && small())))
}

fn link(gateway: &Gateway, target: &Target) -> Link {
    let scope = match (&target.origin.session, gateway.relay.engine.name(&target.origin, None)) {
        (Some(session), _) => session_scope(session),
        (None, Some(name)) => format!("run {}", name.key),
        (None, None) => String::new(),
    };
    Link::new(target.origin.clone(), &scope)
}

fn session_scope(session: &str) -> String {
    format!("session {session}")
}

pub async fn post(gateway: Arc<Gateway>, target: Target, mut head: Parts, body: Body) -> Response<Body> {
    let endpoint = gateway.endpoints.get(&target.path_and_query).map(|endpoint| endpoint.clone());
    let link = endpoint.as_ref().map_or_else(|| link(&gateway, &target), |it| Link::new(it.origin.clone(), &it.scope));
    let (sent, plain) = match body::read_request(&head.headers, body).await {
        Ok(read) => read,
        Err(error) => {
            gateway.relay.flag(&link, &format!("a request was refused: {error}"));
            return refusal(error.request_status(), &error.to_string());
        }
    };
    let says_rpc = |message: Json| message.get("jsonrpc").is_some();
    if !is_mcp(&gateway, &target, &head)
        && !accepts_events(&head)
        && !Doc::from_bytes(&plain).is_ok_and(|doc| rpc::messages(doc.root()).any(says_rpc))
    {
        return pass(gateway, target, head, body::full(sent)).await;
    }
    let inbound = gateway.relay.inbound(&link, &plain);
    let body = match inbound.forward {
        Forward::Same => sent,
        Forward::Refused => return json(StatusCode::BAD_REQUEST, rpc::join(&inbound.answers, inbound.batch)),
    };
    let exchange = Exchange::new(gateway.relay.clone(), link, inbound.pending);
    ask_uncompressed(&mut head.headers);
    let answer = {
        let exchange = exchange.clone();
        async move {
            match gateway.forward(&target, head, body::full(body)).await {
                Ok(response) => answer(gateway, target, exchange, response, inbound.batch).await,
                Err(error) => match endpoint {
                    Some(endpoint) => endpoint.answer(&exchange.fail(Status::UpstreamError, &error.to_string())).await,
                    None => failure(&exchange, Status::UpstreamError, &error.to_string(), inbound.batch),
                },
            }
        }
    };
    let mut lasting = Lasting::new(exchange, stream::once(answer));
    let response = lasting.next().await;
    lasting.done();
    response.unwrap_or_default()
}

/// Some clients show the agent a JSON-RPC error only under a 200.
fn failure(exchange: &Exchange, status: Status, cause: &str, batch: bool) -> Response<Body> {
    tracing::warn!("{cause}");
    match exchange.fail(status, cause) {
        errors if errors.is_empty() => refusal(StatusCode::BAD_GATEWAY, cause),
        errors => json(StatusCode::OK, rpc::join(&errors, batch)),
    }
}

async fn answer(
    gateway: Arc<Gateway>,
    target: Target,
    exchange: Arc<Exchange>,
    response: Response<Body>,
    batch: bool,
) -> Response<Body> {
    let (mut head, body) = response.into_parts();
    if let Some(session) = head.headers.get(mcp::SESSION_HEADER).and_then(|session| session.to_str().ok())
        && let Some(Purpose::Hello(client)) = exchange.pending.first().map(|pending| &pending.purpose)
    {
        gateway.relay.introduce(&session_scope(session), client.clone());
    }
    if head.status.is_redirection() {
        exchange.awaited().for_each(|pending| gateway.relay.await_repeat(&exchange.link, pending));
    } else if head.status == StatusCode::ACCEPTED {
        exchange.keep(Status::UpstreamError, "the upstream accepted the call and never answered");
    } else if body::is_event_stream(&head.headers) {
        return watch(gateway, target, exchange, Response::from_parts(head, body));
    } else if exchange.awaited().next().is_some() {
        let read = async { body::read(body::decoded(&mut head.headers, body)?, "the upstream's answer").await };
        let mut bytes = match read.await {
            Ok(bytes) => bytes,
            Err(error) => return failure(&exchange, error.status(), &error.to_string(), batch),
        };
        if head.status.is_server_error() || matches!(head.status.as_u16(), 401 | 403 | 404 | 408 | 429) {
            exchange.fail(Status::UpstreamError, &format!("the upstream answered HTTP {}", head.status));
        }
        if let Outbound::Changed(text) = gateway.relay.outbound(&exchange.link, &bytes, false) {
            body::forget_body(&mut head.headers);
            bytes = text.into();
        }
        exchange.fail(Status::UpstreamError, &format!("the upstream answered HTTP {} without a result", head.status));
        return Response::from_parts(head, body::full(bytes));
    }
    Response::from_parts(head, body)
}

/// Any other request streams through, though an event stream in answer to a GET is watched for results.
pub async fn pass(gateway: Arc<Gateway>, target: Target, mut head: Parts, body: Body) -> Response<Body> {
    let mut link = link(&gateway, &target);
    let method = head.method.clone();
    let resumed = head.headers.get(LAST_EVENT_ID).and_then(|id| gateway.relay.resumed(&link.scope, id.to_str().ok()?));
    (link.number, link.shared) = (resumed.unwrap_or(link.number), target.origin.session.is_some());
    if accepts_events(&head) {
        ask_uncompressed(&mut head.headers);
    }
    let response = match gateway.forward(&target, head, body).await {
        Ok(response) => response,
        Err(error) => return refusal(StatusCode::BAD_GATEWAY, &error.to_string()),
    };
    if method == Method::DELETE && link.shared && response.status().is_success() {
        gateway.relay.close(&link.scope, Status::Cancelled, "the client ended the session during the call");
    }
    if method == Method::GET && body::is_event_stream(response.headers()) {
        let exchange = Exchange::new(gateway.relay.clone(), link, Vec::new());
        return watch(gateway, target, exchange, response);
    }
    response
}

/// Passes a stream on event by event, treating the results among them.
fn watch(gateway: Arc<Gateway>, target: Target, exchange: Arc<Exchange>, response: Response<Body>) -> Response<Body> {
    let (mut head, body) = response.into_parts();
    let body = match body::decoded(&mut head.headers, body) {
        Ok(body) => body,
        Err(error) => return failure(&exchange, error.status(), &error.to_string(), exchange.pending.len() > 1),
    };
    body::forget_body(&mut head.headers);
    let mut watcher = Watcher { gateway, target, exchange: exchange.clone(), endpoint: None };
    let chunks = async_stream::stream! {
        let mut events = std::pin::pin!(body::events(body));
        let broken = loop {
            let event = tokio::select! {
                event = events.next() => event,
                Some(ours) = watcher.ours() => { yield Ok(ours); continue }
            };
            match event {
                Some(Ok(event)) => yield Ok(watcher.treat(event)),
                Some(Err(error)) => break Some(error),
                None => break None,
            }
        };
        if let Some(last) = watcher.end(broken) {
            yield last;
        }
    };
    Response::from_parts(head, body::streamed(Lasting::new(exchange, chunks)))
}

struct Watcher {
    gateway: Arc<Gateway>,
    target: Target,
    exchange: Arc<Exchange>,
    /// Once the stream has shown itself to be HTTP+SSE: the path of its posts, its link, and our own answers.
    endpoint: Option<(String, Link, mpsc::Receiver<Bytes>)>,
}

impl Watcher {
    async fn ours(&mut self) -> Option<Bytes> {
        self.endpoint.as_mut()?.2.recv().await
    }

    fn treat(&mut self, event: Event) -> Bytes {
        let relay = &self.gateway.relay;
        let link = self.endpoint.as_ref().map_or(&self.exchange.link, |(_, link, _)| link);
        let id = event.field("id").filter(|id| !id.is_empty());
        if let Some(id) = id {
            self.exchange.resumable.store(true, Relaxed);
            relay.resumable(link, id);
        }
        match event.field("event") {
            Some("endpoint") if self.exchange.pending.is_empty() && self.endpoint.is_none() => {
                self.open_endpoint(event)
            }
            _ if event.data().is_empty() => event.bytes,
            _ => match relay.outbound(link, &event.data(), id.is_some()) {
                Outbound::Same => event.bytes,
                Outbound::Changed(text) => event.with_data(&text),
                Outbound::Dropped => Bytes::new(),
            },
        }
    }

    fn open_endpoint(&mut self, event: Event) -> Bytes {
        let Some((ours, path)) =
            self.target.through_proxy(&self.gateway.upstream, &String::from_utf8_lossy(&event.data()))
        else {
            let fault = "the upstream sent its client to an endpoint on another origin, past the proxy";
            self.gateway.relay.flag(&self.exchange.link, fault);
            return event.bytes;
        };
        let origin = Origin { session: Some(path.clone()), ..self.target.origin.clone() };
        let link = Link { shared: true, ..Link::new(origin.clone(), &session_scope(&path)) };
        let (sender, receiver) = mpsc::channel(16);
        self.gateway.endpoints.insert(path.clone(), Arc::new(Endpoint { origin, scope: link.scope.clone(), sender }));
        self.endpoint = Some((path, link, receiver));
        event.with_data(&ours)
    }

    /// What to end the stream with: errors for the requests that it can no longer answer, or the upstream's own break.
    fn end(&mut self, broken: Option<BodyError>) -> Option<std::io::Result<Bytes>> {
        let (status, cause) = match &broken {
            Some(error) => (error.status(), error.to_string()),
            None => (Status::UpstreamError, "the upstream ended its stream without a result".into()),
        };
        let mut errors = Vec::new();
        if let Some((_, link, _)) = &self.endpoint {
            errors = self.gateway.relay.close(&link.scope, status, &cause);
        } else if self.exchange.resumable.load(Relaxed) && status == Status::UpstreamError {
            self.exchange.keep(status, "the upstream ended its stream, and it was not resumed");
        } else {
            errors = self.exchange.fail(status, &cause);
        }
        let broken = broken?;
        if errors.is_empty() {
            return Some(Err(std::io::Error::other(broken)));
        }
        Some(Ok(errors.iter().map(|error| sse::event(error)).collect::<Vec<_>>().concat().into()))
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if let Some((path, link, _)) = &self.endpoint {
            self.gateway.endpoints.remove(path);
            self.gateway.relay.close(&link.scope, Status::Cancelled, "the client left during the call");
        }
    }
}
