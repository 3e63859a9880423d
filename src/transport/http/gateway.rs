//! The proxy in front of one HTTP upstream.

use std::sync::Arc;

use bytes::Bytes;
use dashmap::DashMap;
use http::request::Parts;
use http::{Response, StatusCode};
use tokio::sync::mpsc;

use super::body::{self, Body, BodyError};
use super::connections::Connections;
use super::hosts::HostCheck;
use super::responses::refusal;
use super::target::Target;
use super::upstream::Upstream;
use crate::base::limits::Limits;
use crate::runtime::Runtime;
use crate::session::{Caller, Event, Scope};
use crate::wire::origin::Origin;
use crate::wire::sse;

pub struct Gateway {
    pub(super) runtime: Arc<Runtime>,
    pub(super) upstream: Upstream,
    pub(super) hosts: HostCheck,
    pub(super) connections: Arc<Connections>,
    /// The open streams of the older HTTP+SSE, by the path that each has its client post to.
    pub(super) endpoints: DashMap<String, Arc<Endpoint>>,
}

impl Gateway {
    pub fn new(
        runtime: Arc<Runtime>,
        upstream: Upstream,
        hosts: HostCheck,
        connections: Arc<Connections>,
    ) -> Arc<Self> {
        Arc::new(Self { runtime, upstream, hosts, connections, endpoints: DashMap::new() })
    }

    pub(super) fn limits(&self) -> &Arc<Limits> {
        &self.runtime.runs.limits
    }

    /// Sends the request on. A redirect within the upstream is turned into one within the proxy and the run.
    pub(super) async fn forward(&self, target: &Target, head: Parts, body: Body) -> anyhow::Result<Response<Body>> {
        let mut response = self.upstream.send(head.method, &target.path_and_query, head.headers, body).await?;
        if let Some(location) = response.headers_mut().get_mut(http::header::LOCATION)
            && let Some((ours, _)) = location.to_str().ok().and_then(|it| target.through_proxy(&self.upstream, it))
            && let Ok(ours) = ours.try_into()
        {
            *location = ours;
        }
        Ok(response)
    }

    /// Turns away a request whose body could not be read.
    pub(super) fn refuse(&self, caller: &Caller, error: &BodyError) -> Response<Body> {
        self.runtime.tell(Event::RefusedRequest(caller, b"", &error.to_string()));
        refusal(error.request_status(), &error.to_string())
    }
}

/// An open HTTP+SSE stream, on which the answers to its client's posts arrive.
pub struct Endpoint {
    pub origin: Origin,
    pub scope: Scope,
    /// For answers of our own.
    pub sender: mpsc::Sender<Bytes>,
}

impl Endpoint {
    /// Puts answers of our own on the stream, and returns what to answer the post with.
    pub async fn answer(&self, answers: &[String]) -> Response<Body> {
        for answer in answers {
            // If the stream has closed, nobody is waiting.
            let _ = self.sender.send(sse::event(answer)).await;
        }
        let mut response = Response::new(body::full(""));
        *response.status_mut() = StatusCode::ACCEPTED;
        response
    }
}
