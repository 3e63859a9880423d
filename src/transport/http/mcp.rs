//! MCP over HTTP: Streamable HTTP in both eras, and the older HTTP+SSE.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_LENGTH};
use http::request::Parts;
use http::{Method, Response, StatusCode};
use http_body_util::BodyExt;

use super::body::{self, Body, LAST_EVENT_ID};
use super::exchange::{Exchange, Lasting};
use super::target::{SESSION_HEADER, Target};
use super::upstream::{ask_uncompressed, is_failure};
use super::watch::watch;
use super::{Gateway, json, refusal};
use crate::policy::route::segments;
use crate::record::{FaultKind, Status};
use crate::rewrite::restore::Encoding;
use crate::transport::mirror::{self, Mirrors};
use crate::transport::relay::{Forward, Inbound, Link, Outbound, Pending, Purpose};
use crate::wire::json::{Doc, Json, splice_shared};
use crate::wire::{rpc, sse};

/// JSON up to this size is looked at on any path, in case it is JSON-RPC. Larger bodies there are uploads.
const SMALL: u64 = 1 << 20;
const UNANSWERED: &str = "the upstream accepted the call and never answered";

fn accepts_events(head: &Parts) -> bool {
    head.headers.get_all(ACCEPT).iter().any(|value| memchr::memmem::find(value.as_bytes(), b"event-stream").is_some())
}

fn is_endpoint(gateway: &Gateway, target: &Target) -> bool {
    let (path, endpoint) = (target.path(), gateway.upstream.url.path());
    path == endpoint || segments(path).eq(segments(endpoint))
}

/// Whether the path or the headers say that this is MCP.
fn is_mcp(gateway: &Gateway, target: &Target) -> bool {
    is_endpoint(gateway, target) || gateway.endpoints.contains_key(&target.path_and_query) || target.has_mcp_header
}

pub fn may_be_mcp(gateway: &Gateway, target: &Target, head: &Parts, has_routes: bool) -> bool {
    let small = || head.headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse::<u64>().ok()) <= Some(SMALL);
    let sized = || head.headers.contains_key(CONTENT_LENGTH);
    let upload = has_routes && !body::is_json(&head.headers) && !accepts_events(head);
    (!upload && is_mcp(gateway, target))
        || (body::is_json(&head.headers) && (accepts_events(head) || (sized() && small())))
}

fn link(gateway: &Gateway, target: &Target) -> Link {
    let scope = match (&target.origin.session, &target.origin.given) {
        (Some(session), _) => session_scope(session),
        (None, Some((key, _))) => ["run ", key].concat(),
        (None, None) => {
            gateway.relay.engine(None).name(&target.origin, None).map_or(String::new(), |it| ["run ", &it.key].concat())
        }
    };
    Link::new(target.origin.clone(), &scope)
}

pub fn session_scope(session: &str) -> String {
    format!("session {session}")
}

pub async fn post(gateway: Arc<Gateway>, target: Target, mut head: Parts, body: Body) -> Response<Body> {
    let endpoint = gateway.endpoints.get(&target.path_and_query).map(|endpoint| endpoint.clone());
    let mut link =
        endpoint.as_ref().map_or_else(|| link(&gateway, &target), |it| Link::new(it.origin.clone(), &it.scope));
    let (sent, plain) = match body::read_request(&head.headers, body).await {
        Ok(read) => read,
        Err(error) => return gateway.refuse(&link, &error),
    };
    let says_rpc = |message: Json| message.get("jsonrpc").is_some();
    if !is_mcp(&gateway, &target) && !Doc::from_bytes(&plain).is_ok_and(|doc| rpc::messages(doc.root()).any(says_rpc)) {
        return Box::pin(pass(gateway, target, head, body::full(sent))).await;
    }
    ask_uncompressed(&mut head.headers);
    gateway
        .relay
        .learn_tools(&link, &plain, false, |pending, request| ask(&gateway, &target, &head, &link, pending, request))
        .await;
    link.mirrors = Some(Mirrors::of(&head.headers));
    let Inbound { forward, pending, mut answers, recalls, batch } = gateway.relay.inbound(&link, &plain).await;
    if !recalls.is_empty() {
        // It records the calls as cancelled if the client leaves.
        let ours =
            Exchange::new(gateway.relay.clone(), Link::new(Default::default(), ""), [&recalls[..], &pending].concat());
        for pending in &recalls {
            answers.push(Box::pin(gateway.relay.recall_rpc(pending)).await);
        }
        ours.hand_over();
    }
    let body = match (forward, &endpoint) {
        (Forward::Same, _) => sent,
        (Forward::Changed(text), _) => {
            body::forget_body(&mut head.headers);
            head.headers.remove(CONTENT_ENCODING);
            let live =
                pending.iter().find_map(|pending| pending.live.clone()).or_else(|| gateway.relay.peek(&link, None));
            gateway.relay.with_run(live.as_deref(), |engine, run, facts| {
                let restorer = engine.restorer(run, facts);
                mirror::restore(&mut head.headers, |value| restorer.text(value, Encoding::Plain).ok());
            });
            text.into()
        }
        (Forward::Refused, _) if answers.is_empty() => {
            return refusal(StatusCode::BAD_REQUEST, "this message cannot be checked, and was not forwarded");
        }
        (Forward::Refused, _) => return json(StatusCode::BAD_REQUEST, rpc::join(&answers, batch)),
        (Forward::Answered, Some(endpoint)) => return endpoint.answer(&answers).await,
        (Forward::Answered, None) => return json(StatusCode::OK, rpc::join(&answers, batch)),
    };
    let exchange = Exchange::new(gateway.relay.clone(), link, pending);
    let answer = {
        let exchange = exchange.clone();
        async move {
            let response = match (gateway.forward(&target, head, body::full(body)).await, &endpoint) {
                (Ok(response), Some(_)) if response.status().is_success() => {
                    exchange.keep(Status::UpstreamError, UNANSWERED);
                    response
                }
                (Ok(response), _) => answer(gateway, target, exchange, response, batch).await,
                (Err(error), Some(endpoint)) => {
                    endpoint.answer(&exchange.fail(Status::UpstreamError, &error.to_string())).await
                }
                (Err(error), None) => failure(&exchange, Status::UpstreamError, &error.to_string(), batch),
            };
            match endpoint {
                _ if answers.is_empty() => response,
                Some(endpoint) => endpoint.answer(&answers).await,
                None => Box::pin(with_ours(response, answers)).await,
            }
        }
    };
    let mut lasting = Lasting::new(exchange, stream::once(answer));
    let response = lasting.next().await;
    lasting.done();
    response.unwrap_or_default()
}

/// Sends a request of our own, as the client's, and reads the answer until that has come.
async fn ask(
    gateway: &Arc<Gateway>,
    target: &Target,
    like: &Parts,
    link: &Link,
    pending: Arc<Pending>,
    request: String,
) {
    let mut head = like.clone();
    let stale = |name: &&http::HeaderName| {
        name.as_str() == "mcp-name" || name.as_str().starts_with("mcp-param-") || *name == CONTENT_ENCODING
    };
    like.headers.keys().filter(stale).for_each(|name| drop(head.headers.remove(name)));
    body::forget_body(&mut head.headers);
    head.headers.extend(
        Doc::parse(request.as_str()).map(|it| mirror::headers(it.root(), &gateway.relay.catalog)).unwrap_or_default(),
    );
    let link = Link { number: link.number, ..Link::new(link.origin.clone(), &link.scope) };
    let exchange = Exchange::new(gateway.relay.clone(), link, vec![pending.clone()]);
    if let Ok(response) = gateway.forward(target, head, body::full(request)).await {
        // Under HTTP+SSE the answer comes on the client's stream.
        if response.status().is_success() && gateway.endpoints.contains_key(&target.path_and_query) {
            return;
        }
        let mut body = answer(gateway.clone(), target.clone(), exchange.clone(), response, false).await.into_body();
        while !pending.is_answered() && body.frame().await.is_some() {}
    }
    exchange.fail(Status::UpstreamError, "the upstream did not list its tools");
}

/// Joins our answers to part of a batch with the upstream's to the rest.
async fn with_ours(response: Response<Body>, mut answers: Vec<String>) -> Response<Body> {
    let (mut head, body) = response.into_parts();
    body::forget_body(&mut head.headers);
    if body::is_event_stream(&head.headers) {
        let ours = stream::iter(answers).map(|answer| Ok(sse::event(&answer)));
        return Response::from_parts(head, body::streamed(ours.chain(body.into_data_stream())));
    }
    if !head.status.is_success() {
        return Response::from_parts(head, body);
    }
    let read = async { body::read(body::decoded(&mut head.headers, body)?, "the upstream's answer").await };
    let theirs: Bytes = read.await.unwrap_or_default();
    answers.extend(
        Doc::from_bytes(&theirs).iter().flat_map(|doc| rpc::messages(doc.root())).map(|it| it.raw().to_owned()),
    );
    let (ours, body) = json(StatusCode::OK, rpc::join(&answers, true)).into_parts();
    head.headers.extend(ours.headers);
    head.status = ours.status;
    Response::from_parts(head, body)
}

/// Some clients show the agent a JSON-RPC error only under a 200.
pub fn failure(exchange: &Exchange, status: Status, cause: &str, batch: bool) -> Response<Body> {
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
    if let Some(Purpose::Hello(client)) = exchange.pending.first().map(|pending| &pending.purpose)
        && let Some(session) = head.headers.get(SESSION_HEADER).and_then(|session| session.to_str().ok())
    {
        gateway.relay.introduce(&session_scope(session), client.clone());
    }
    if head.status.is_redirection() {
        exchange.awaited().for_each(|pending| gateway.relay.await_repeat(&exchange.link, pending));
    } else if head.status == StatusCode::ACCEPTED {
        exchange.keep(Status::UpstreamError, UNANSWERED);
    } else if body::is_event_stream(&head.headers) {
        return watch(gateway, target, exchange, Response::from_parts(head, body));
    } else if exchange.awaited().next().is_some() {
        let read = async { body::read(body::decoded(&mut head.headers, body)?, "the upstream's answer").await };
        let bytes = match read.await {
            Ok(bytes) => bytes,
            Err(error) => return failure(&exchange, error.status(), &error.to_string(), batch),
        };
        if is_failure(head.status) {
            exchange.fail(Status::UpstreamError, &format!("the upstream answered HTTP {}", head.status));
        }
        let parts = match gateway.relay.outbound(&exchange.link, &bytes, false).await {
            Outbound::Same => None,
            Outbound::Edited(edits) => Some(splice_shared(&bytes, edits)),
            Outbound::Replaced(text) => Some(vec![text.into()]),
            Outbound::Dropped if exchange.awaited().next().is_none() => return Response::default(),
            Outbound::Dropped => {
                return failure(&exchange, Status::UpstreamError, "the answer was held back: it cannot be read", batch);
            }
        };
        if parts.is_some() {
            body::forget_body(&mut head.headers);
        }
        if exchange.pending.iter().any(|pending| !pending.is_answered()) {
            exchange
                .fail(Status::UpstreamError, &format!("the upstream answered HTTP {} without a result", head.status));
        }
        return Response::from_parts(head, parts.map_or_else(|| body::full(bytes), body::joined));
    }
    Response::from_parts(head, body)
}

/// Any other request streams through, though an event stream in answer to a GET is watched for results.
pub async fn pass(gateway: Arc<Gateway>, mut target: Target, mut head: Parts, body: Body) -> Response<Body> {
    let mut link = link(&gateway, &target);
    let method = head.method.clone();
    let live = gateway.relay.pass_through(&link, &target.path_and_query).await;
    let ends_session = method == Method::DELETE && target.origin.session.is_some() && is_endpoint(&gateway, &target);
    if gateway.relay.with_run(live.as_deref(), |engine, run, _| engine.guards(run))
        && !method.is_safe()
        && !ends_session
    {
        gateway.relay.flag(&link, FaultKind::Blocked, "a request that may write, and that no route names, was blocked");
        return refusal(
            StatusCode::FORBIDDEN,
            "only requests that read, and routes that the policy allows, may be used here",
        );
    }
    match gateway.relay.with_run(live.as_deref(), |engine, run, facts| {
        engine.restorer(run, facts).text(&target.path_and_query, Encoding::Url)
    }) {
        Ok(restored) => target.path_and_query = restored,
        Err(unknown) => return refusal(StatusCode::BAD_REQUEST, &unknown.to_string()),
    }
    let resumed = head.headers.get(LAST_EVENT_ID).and_then(|id| gateway.relay.resumed(&link.scope, id.to_str().ok()?));
    (link.number, link.shared) = (resumed.unwrap_or(link.number), target.origin.session.is_some());
    if accepts_events(&head) {
        ask_uncompressed(&mut head.headers);
    }
    let response = match gateway.forward(&target, head, body).await {
        Ok(response) => response,
        Err(error) => return refusal(StatusCode::BAD_GATEWAY, &error.to_string()),
    };
    if ends_session && response.status().is_success() {
        gateway.relay.close(&link.scope, Status::Cancelled, "the client ended the session during the call");
    }
    if method == Method::GET && body::is_event_stream(response.headers()) {
        let exchange = Exchange::new(gateway.relay.clone(), link, Vec::new());
        return watch(gateway, target, exchange, response);
    }
    response
}
