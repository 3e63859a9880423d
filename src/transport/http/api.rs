//! Plain HTTP endpoints that a policy maps to tools.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, IF_MODIFIED_SINCE, IF_NONE_MATCH};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body as _;

use super::body::{self, Body};
use super::target::Target;
use super::upstream::ask_uncompressed;
use super::{Gateway, json, refusal};
use crate::base::clock::now;
use crate::engine::route::{self, Payload};
use crate::engine::{Access, Known, OperationKind, Verdict};
use crate::policy::route::Route;
use crate::policy::{OUR_TOOLS, Policy};
use crate::record::Status;
use crate::result::HttpBody;
use crate::transport::limits;
use crate::transport::relay::{Link, OpenCall, Relay, Unkept};

pub enum Found {
    /// An agent with no MCP reaches our tools as `GET /_tooltap/read` and so on.
    Ours(String),
    /// The first route that the request fits, by its index.
    Route(Arc<Policy>, usize),
    Nothing {
        has_routes: bool,
    },
}

/// What the request is a call of, by the policy of its run.
pub fn find(relay: &Relay, method: &Method, target: &Target) -> Found {
    let ours = target.path().strip_prefix("/_tooltap/").filter(|_| method == Method::GET);
    if ours.is_none() && !relay.has_routes() {
        return Found::Nothing { has_routes: false };
    }
    let engine = relay.engine(relay.peek(&Link::new(target.origin.clone(), ""), None).as_deref());
    let routes = &engine.policy.routes;
    let route = routes.iter().position(|route| route.arguments(method.as_str(), target.path()).is_some());
    let ours = ours.map(|name| [OUR_TOOLS, name].concat()).filter(|tool| engine.is_ours(tool));
    (ours.map(Found::Ours).or(route.map(|route| Found::Route(engine.policy.clone(), route))))
        .unwrap_or(Found::Nothing { has_routes: !routes.is_empty() })
}

/// A call that is recorded as cancelled if it is dropped without a record.
struct Begun(Arc<Relay>, Arc<OpenCall>);

impl Drop for Begun {
    fn drop(&mut self) {
        self.0.finish(&self.1);
    }
}

pub async fn recall(relay: &Arc<Relay>, tool: &str, target: Target) -> Response<Body> {
    let args = route::arguments(&[], target.query(), &Payload::Empty);
    let begun = Begun(
        relay.clone(),
        relay
            .begin(&Link::new(target.origin, ""), OperationKind::Route { wrap: None }, tool, args, Access::ReadOnly)
            .await
            .0,
    );
    let (status, texts) = relay.recall(&begun.1).await;
    let mut response =
        json(if status == Status::Ok { StatusCode::OK } else { StatusCode::BAD_REQUEST }, texts.join("\n"));
    response.headers_mut().insert(http::header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

/// A body of which the start has been read.
fn rejoined(start: Bytes, rest: Body) -> Body {
    body::streamed(stream::iter([Ok(start)]).chain(rest.into_data_stream()))
}

pub async fn call(
    gateway: Arc<Gateway>,
    route: &Route,
    mut target: Target,
    mut head: Parts,
    body: Body,
) -> Response<Body> {
    let relay = &gateway.relay;
    let is_form = body::media_type(&head.headers) == "application/x-www-form-urlencoded";
    let (mut body, plain) = if is_form || body::is_json(&head.headers) {
        match body::read_request(&head.headers, body).await {
            Ok((sent, plain)) => (body::full(sent), Some(plain)),
            Err(error) => return gateway.refuse(&Link::new(target.origin, ""), &error),
        }
    } else {
        (body, None)
    };
    let payload =
        plain.as_deref().map_or(Payload::Empty, |it| if is_form { Payload::Form(it) } else { Payload::Json(it) });
    let from_path = route.arguments(head.method.as_str(), target.path()).unwrap_or_default();
    let query = target.query();
    let link = Link::new(target.origin.clone(), "");
    let access = if head.method.is_safe() { Access::ReadOnly } else { Access::Writes };
    let (open, verdict) = relay
        .begin(
            &link,
            OperationKind::Route { wrap: route.wrap.clone() },
            &route.tool,
            route::arguments(&from_path, query, &payload),
            access,
        )
        .await;
    let begun = Begun(relay.clone(), open);
    let open = &begun.1;
    let engine = || relay.engine(open.live.as_deref());
    let malformed = !is_form && plain.as_ref().is_some_and(|plain| !plain.is_empty() && limits::parse(plain).is_err());
    let upload = plain.is_none() && !body.is_end_stream();
    let mut start = Bytes::new();
    if upload
        && access != Access::ReadOnly
        && matches!(verdict, Verdict::Forward)
        && engine().wording(open.call.run.as_deref()).is_some()
    {
        let (read, rest) = match body::read_within_limit(body, "the request").await {
            Ok(read) => read,
            Err(error) => return gateway.refuse(&link, &error),
        };
        body = rest.map_or_else(|| body::full(read.clone()), |(_, rest)| rejoined(read.clone(), rest));
        start = body::read_request(&head.headers, body::full(read.clone())).await.map_or(read, |(_, plain)| plain);
    }
    let payload = if upload { Payload::Upload(&start) } else { payload };
    let restored = relay.with_run(open.live.as_deref(), |engine, _, facts| match verdict {
        Verdict::Answer(status, text) => Err((status, text)),
        Verdict::OwnTool => Err((Status::ProxyError, "tooltap: a route has the name of a tool of ours".into())),
        Verdict::Forward => {
            engine.guard_body(&open.call, &payload, malformed)?;
            engine
                .restore_request(&open.call, facts, &target.path_and_query, &payload)
                .map_err(|unknown| (Status::ProxyError, format!("tooltap: {unknown}")))
        }
    });
    match restored {
        Ok(None) => {}
        Ok(Some(route::Restored { path_and_query, body: changed })) => {
            target.path_and_query = path_and_query;
            if let Some(changed) = changed.filter(|changed| plain.as_deref() != Some(changed.as_bytes())) {
                body::forget_body(&mut head.headers);
                head.headers.remove(http::header::CONTENT_ENCODING);
                body = body::full(changed);
            }
        }
        Err((status, text)) => {
            relay.record(open, engine().answered(&open.call, status, &text, now()));
            let (code, key) = match status {
                Status::Ok => (StatusCode::OK, "message"),
                Status::Blocked => (StatusCode::FORBIDDEN, "error"),
                _ => (StatusCode::BAD_REQUEST, "error"),
            };
            return json(code, serde_json::json!({key: text}).to_string());
        }
    }

    ask_uncompressed(&mut head.headers);
    if engine().policy.treats(&route.tool) && head.method == Method::GET {
        // A 304 would send the agent to a cached copy, untreated or from another cell.
        head.headers.remove(IF_NONE_MATCH);
        head.headers.remove(IF_MODIFIED_SINCE);
    }
    let failure = |status, cause: String| {
        relay.end(open, status, &cause);
        refusal(StatusCode::BAD_GATEWAY, &cause)
    };
    let (mut head, body) = match gateway.forward(&target, head, body).await {
        Ok(response) => response.into_parts(),
        Err(error) => return failure(Status::UpstreamError, error.to_string()),
    };
    let to_same_tool = |location: &str| {
        let path = location.split(['?', '#']).next().unwrap_or_default();
        route.arguments(&route.method, path.strip_prefix(&target.prefix).unwrap_or(path)).is_some()
    };
    let repeated = matches!(head.status.as_u16(), 307 | 308)
        || (matches!(head.status.as_u16(), 301 | 302) && route.method == "GET");
    if repeated && head.headers.get(http::header::LOCATION).and_then(|it| it.to_str().ok()).is_some_and(to_same_tool) {
        relay.await_redirected(open);
        return Response::from_parts(head, body);
    }
    let status = super::upstream::route_status(&head);
    let untreated = async |head: http::response::Parts, body, why: Option<&str>| {
        if let Some(why) = why.filter(|_| engine().protects_results(open.call.run.as_deref())) {
            return failure(
                Status::ProxyError,
                format!("the answer was held back, since it could not be treated: {why}"),
            );
        }
        relay.judge(open, relay.step(open, None, status != Status::Ok)).await;
        let was_due = head.status.is_success() && engine().policy.guides_success_of(&route.tool);
        let why = why.or(was_due.then_some("guidance has no place in an answer that is neither JSON nor text"));
        relay.record(open, engine().untreated(&open.call, status, why, now()));
        Response::from_parts(head, body)
    };
    let is_text = body::media_type(&head.headers).starts_with("text/") && !body::is_event_stream(&head.headers);
    let download = head.headers.get(CONTENT_DISPOSITION).is_some_and(|it| it.as_bytes().starts_with(b"attachment"));
    if !(is_text || body::is_json(&head.headers))
        || download
        || !matches!(head.status.as_u16(), 200..=203 | 207 | 400..)
    {
        return untreated(head, body, None).await;
    }
    let read = async { body::read_within_limit(body::decoded(&mut head.headers, body)?, "the answer").await };
    let bytes = match read.await {
        Ok((bytes, None)) => bytes,
        Ok((start, Some((past, rest)))) => {
            return untreated(head, rejoined(start, rest), Some(&past.to_string())).await;
        }
        Err(error) => return failure(error.status(), error.to_string()),
    };
    let answer =
        match (limits::parse(&bytes), std::str::from_utf8(&bytes).ok().filter(|_| is_text).and_then(HttpBody::text)) {
            (_, Some(text)) => text,
            (Ok(doc), _) => HttpBody::json(doc),
            _ if bytes.is_empty() => return untreated(head, body::full(""), None).await,
            (Err(error), _) if limits::is_too_deep(&error) => {
                return untreated(head, body::full(bytes.clone()), Some(&error.to_string())).await;
            }
            _ => return untreated(head, body::full(bytes.clone()), Some("it is not valid JSON, or not UTF-8")).await,
        };
    let step = relay.step(open, Some(&answer.view(status)), status != Status::Ok);
    let fired = relay.judge(open, step).await;
    let treated = relay.with_run(open.live.as_deref(), |engine, _, facts| {
        engine.treat(&open.call, &answer.view(status), Known { facts, fired: &fired }, now())
    });
    if let Some(cause) = treated.record.error.clone().filter(|_| treated.record.status == Status::ProxyError) {
        return failure(Status::ProxyError, cause);
    }
    let changed = match relay.conclude(open, treated).await {
        Ok(edits) => (!edits.is_empty()).then(|| crate::wire::json::splice_shared(&bytes, edits).concat()),
        Err(Unkept { held_back: Some(cause) }) => return refusal(StatusCode::BAD_GATEWAY, &cause),
        Err(_) => None,
    };
    if let Some(changed) = &changed {
        // ASCII reads alike in the charset that the server named, and our words may not.
        if is_text
            && bytes.is_ascii()
            && !changed.is_ascii()
            && let Ok(label) = HeaderValue::try_from(format!("{}; charset=utf-8", body::media_type(&head.headers)))
        {
            head.headers.insert(http::header::CONTENT_TYPE, label);
        }
        body::forget_body(&mut head.headers);
        head.headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    }
    Response::from_parts(head, body::full(changed.map_or_else(|| bytes.clone(), Bytes::from)))
}
