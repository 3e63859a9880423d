//! Tells MCP, the routes of a policy and all other requests apart.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::body::Body;
use super::gateway::Gateway;
use super::listener::{Respond, listen};
use super::responses::refusal;
use super::target::Target;
use super::{api, mcp};
use crate::runtime::{Addressee, Runtime};

impl Respond for Gateway {
    fn respond(self: Arc<Self>, request: Request<Body>) -> BoxFuture<'static, Response<Body>> {
        let (mut head, body) = request.into_parts();
        let target = match Target::admit(&mut head, &self.hosts, &self.runtime) {
            Ok(target) => target,
            Err((status, cause)) => return std::future::ready(refusal(status, &cause)).boxed(),
        };
        match self.runtime.addressee(&target.origin, head.method.as_str(), target.path()) {
            Addressee::OwnTool(tool) => api::read_back(self, tool, target).boxed(),
            Addressee::Route(policy, route) => {
                async move { api::call(&self, &policy.routes[route], target, head, body).await }.boxed()
            }
            Addressee::Nothing { has_routes } if mcp::may_be_mcp(&self, &target, &head, has_routes) => {
                mcp::post(self, target, head, body).boxed()
            }
            Addressee::Nothing { .. } => mcp::pass(self, target, head, body).boxed(),
        }
    }

    fn runtime(&self) -> Option<&Runtime> {
        Some(&self.runtime)
    }
}

impl Gateway {
    pub async fn serve(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        listen(listener, tls, self.connections.clone(), self).await;
    }
}
