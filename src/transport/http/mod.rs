//! `tooltap serve`: an HTTP listener in front of one upstream.

pub mod admin;
mod api;
pub mod body;
pub mod client;
mod exchange;
mod guard;
pub mod listen;
mod mcp;
pub mod model_tap;
mod pool;
mod slow;
mod target;
pub mod tls;
mod upstream;
mod watch;
mod window;
pub mod workers;

use std::sync::Arc;

use body::{Body, BodyError};
use dashmap::DashMap;
pub use guard::Guard;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use listen::{Purpose, listen};
use target::Target;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
pub use upstream::{Upstream, is_failure};

use super::relay::{Link, Relay};
use crate::wire::rpc;

pub struct Gateway {
    relay: Arc<Relay>,
    upstream: Upstream,
    guard: Guard,
    /// The open streams of the older HTTP+SSE, by the path that each has its client post to.
    endpoints: DashMap<String, Arc<watch::Endpoint>>,
}

impl Gateway {
    pub fn new(relay: Arc<Relay>, upstream: Upstream, guard: Guard) -> Arc<Self> {
        Arc::new(Self { relay, upstream, guard, endpoints: DashMap::new() })
    }

    async fn handle(self: Arc<Self>, request: Request<Body>) -> Response<Body> {
        let (mut head, body) = request.into_parts();
        if let Err(cause) = self.guard.admit(&head) {
            return refusal(StatusCode::FORBIDDEN, &cause);
        }
        let target = match Target::take(&mut head, self.relay.reads_headers()) {
            Ok(target) => target,
            Err(cause) => return refusal(StatusCode::BAD_REQUEST, cause),
        };
        // The rarer kinds are boxed, since a future is as large as its largest branch, and is moved for each request.
        let has_routes = match api::find(&self.relay, &head.method, &target) {
            api::Found::Ours(tool) => return Box::pin(api::recall(&self.relay, &tool, target)).await,
            api::Found::Route(policy, route) => {
                return Box::pin(api::call(self, &policy.routes[route], target, head, body)).await;
            }
            api::Found::Nothing { has_routes } => has_routes,
        };
        match head.method {
            Method::POST if mcp::may_be_mcp(&self, &target, &head, has_routes) => {
                mcp::post(self, target, head, body).await
            }
            _ => Box::pin(mcp::pass(self, target, head, body)).await,
        }
    }

    /// Sends the request on. A redirect within the upstream is turned into one within the proxy and the run.
    async fn forward(&self, target: &Target, head: Parts, body: Body) -> anyhow::Result<Response<Body>> {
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
    fn refuse(&self, link: &Link, error: &BodyError) -> Response<Body> {
        self.relay.flag_refusal(link, error);
        refusal(error.request_status(), &error.to_string())
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        listen(listener, tls, Purpose::Traffic(Some(self.relay.clone())), move |request| self.clone().handle(request))
            .await;
    }
}

pub fn json(status: StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(body::full(text));
    *response.status_mut() = status;
    response.headers_mut().insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
    response
}

/// An error of ours that answers no particular request.
fn refusal(status: StatusCode, cause: &str) -> Response<Body> {
    let code = if status.is_server_error() { rpc::INTERNAL_ERROR } else { rpc::INVALID_REQUEST };
    json(status, rpc::error(None, code, &format!("tooltap: {cause}")))
}
