//! `tooltap serve`: an HTTP listener in front of one upstream.

mod api;
pub mod body;
pub mod client;
mod exchange;
mod guard;
mod mcp;
pub mod model_tap;
mod target;
pub mod tls;
mod upstream;
mod watch;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use body::Body;
use dashmap::DashMap;
pub use guard::Guard;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use target::Target;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
pub use upstream::{Upstream, is_failure};

use super::relay::Relay;
use crate::wire::rpc;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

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

    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let (mut head, body) = request.into_parts();
        let body = body::boxed(body);
        if let Err(cause) = self.guard.admit(&head) {
            return refusal(StatusCode::FORBIDDEN, &cause);
        }
        let target = match Target::take(&mut head, &self.relay.engine.policy) {
            Ok(target) => target,
            Err(cause) => return refusal(StatusCode::BAD_REQUEST, cause),
        };
        if let Some(tool) = api::find_ours(&self.relay, &head.method, target.path()) {
            return api::recall(&self.relay, &tool, target).await;
        }
        if let Some(route) = api::find(&self.relay.engine.policy, &head.method, target.path()) {
            return api::call(self, route, target, head, body).await;
        }
        match head.method {
            Method::POST if mcp::may_be_mcp(&self, &target, &head) => mcp::post(self, target, head, body).await,
            _ => mcp::pass(self, target, head, body).await,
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

    pub async fn serve(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        listen(listener, tls, move |request| self.clone().handle(request)).await;
    }
}

/// Serves HTTP/1.1 and HTTP/2 until the future is dropped.
pub async fn listen<F>(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    handle: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
) where
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().auto_date_header(false).timer(TokioTimer::new()).header_read_timeout(None);
    server.http2().auto_date_header(false).timer(TokioTimer::new());
    loop {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                // Usually we are out of file descriptors, and another attempt at once would only spin.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let _ = socket.set_nodelay(true);
        let (server, tls, handle) = (server.clone(), tls.clone(), handle.clone());
        let service = hyper::service::service_fn(move |request| {
            futures_util::FutureExt::map(handle(request), Ok::<_, Infallible>)
        });
        // A connection's errors are its client's: it left, or did not speak HTTP.
        tokio::spawn(async move {
            let _ = match tls {
                None => server.serve_connection(TokioIo::new(socket), service).await,
                Some(tls) => match tokio::time::timeout(HANDSHAKE_TIME, tls.accept(socket)).await {
                    Ok(Ok(socket)) => server.serve_connection(TokioIo::new(socket), service).await,
                    _ => return,
                },
            };
        });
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
