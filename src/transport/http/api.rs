//! Plain HTTP endpoints that a policy maps to tools.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, IF_MODIFIED_SINCE, IF_NONE_MATCH};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use http_body_util::BodyExt;

use super::body::{self, Body, BodyError};
use super::target::Target;
use super::upstream::ask_uncompressed;
use super::{Gateway, refusal};
use crate::engine::route::{self, Answer, Payload};
use crate::policy::Policy;
use crate::record::Status;
use crate::store::now;
use crate::transport::relay::{Link, OpenCall, Relay};
use crate::wire::json::Doc;

/// The index of the first route that the request fits.
pub fn find(policy: &Policy, method: &Method, path: &str) -> Option<usize> {
    policy.routes.iter().position(|route| route.arguments(method.as_str(), path).is_some())
}

/// A call that is recorded as cancelled if it is dropped without a record.
struct Begun(Arc<Relay>, Arc<OpenCall>);

impl Drop for Begun {
    fn drop(&mut self) {
        self.0.end(&self.1, Status::Cancelled, "the client left during the call");
    }
}

pub async fn call(gateway: Arc<Gateway>, route: usize, target: Target, mut head: Parts, body: Body) -> Response<Body> {
    let relay = &gateway.relay;
    let route = &relay.engine.policy.routes[route];
    let is_form = body::media_type(&head.headers) == "application/x-www-form-urlencoded";
    let (body, plain) = if is_form || body::is_json(&head.headers) {
        match body::read_request(&head.headers, body).await {
            Ok((sent, plain)) => (body::full(sent), Some(plain)),
            Err(error) => return refusal(error.request_status(), &error.to_string()),
        }
    } else {
        (body, None)
    };
    let payload =
        plain.as_deref().map_or(Payload::Other, |it| if is_form { Payload::Form(it) } else { Payload::Json(it) });
    let from_path = route.arguments(head.method.as_str(), target.path()).unwrap_or_default();
    let query = target.path_and_query.split_once('?').map_or("", |(_, query)| query);
    let link = Link::new(target.origin.clone(), "");
    let begun = Begun(relay.clone(), relay.begin(&link, &route.tool, route::arguments(&from_path, query, &payload)));
    let open = &begun.1;

    ask_uncompressed(&mut head.headers);
    if relay.engine.policy.treats(&route.tool) && head.method == Method::GET {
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
    let untreated = |head: http::response::Parts, body, why: Option<&str>| {
        relay.record(open, relay.engine.untreated(&open.call, route::status(head.status), why, now()));
        Response::from_parts(head, body)
    };
    let is_text = body::media_type(&head.headers).starts_with("text/") && !body::is_event_stream(&head.headers);
    let download = head.headers.get(CONTENT_DISPOSITION).is_some_and(|it| it.as_bytes().starts_with(b"attachment"));
    if !(is_text || body::is_json(&head.headers))
        || download
        || !matches!(head.status.as_u16(), 200..=203 | 207 | 400..)
    {
        return untreated(head, body, None);
    }
    let read = async {
        body::read_within_limit(body::decoded(&mut head.headers, body)?)
            .await
            .map_err(|error| BodyError::Broken("the upstream's answer", error))
    };
    let bytes = match read.await {
        Ok((bytes, None)) => bytes,
        Ok((start, Some(rest))) => {
            let whole = body::streamed(stream::iter([Ok(start)]).chain(rest.into_data_stream()));
            return untreated(head, whole, Some(&BodyError::TooLarge("it").to_string()));
        }
        Err(error) => return failure(error.status(), error.to_string()),
    };
    let doc = Doc::from_bytes(&bytes);
    let answer = match (&doc, std::str::from_utf8(&bytes)) {
        (_, Ok(text)) if is_text => Answer::Text(text),
        (Ok(doc), _) => Answer::Json(doc),
        _ if bytes.is_empty() => return untreated(head, body::full(""), None),
        _ => return untreated(head, body::full(bytes.clone()), Some("it is not valid JSON, or not UTF-8")),
    };
    let (changed, record) = relay.engine.treat_answer(&open.call, route, head.status, &answer, now());
    relay.record(open, record);
    if changed.is_some() {
        body::forget_body(&mut head.headers);
        head.headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    }
    Response::from_parts(head, body::full(changed.map_or_else(|| bytes.clone(), Bytes::from)))
}
