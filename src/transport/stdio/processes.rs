//! A stdio server behind `tooltap serve`. Such a server expects one client, so each session gets a process of its own, and
//! the requests that have no session share one.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use http::{Method, Request, Response, StatusCode};
use parking_lot::Mutex;
use tokio::process::Command;

use super::child::Server;
use super::front::{Front, read_message};
use crate::base::limits::Limits;
use crate::base::random::random_hex;
use crate::record::Status;
use crate::transport::http::body::Body;
use crate::transport::http::{Blame, Upstream, json, refusal};
use crate::wire::mcp;

/// Where a server command has its endpoint.
pub const PATH: &str = "/mcp";
/// Past this, the process that has been unused for longest is ended. If all are in use, the session is refused.
const MOST_PROCESSES: usize = 64;
/// A session that is unused for this long is ended when another begins.
const LONGEST_UNUSED: Duration = Duration::from_secs(3600);

pub struct Processes {
    command: Box<dyn Fn() -> Command + Send + Sync>,
    by_session: Mutex<HashMap<Option<String>, Process>>,
    limits: Arc<Limits>,
}

struct Process {
    server: Server,
    front: Arc<Front>,
    used: Instant,
}

/// The status to refuse a request with, and what the trace says of it.
type Refused = (StatusCode, Blame);

/// What a server that spoke HTTP itself would have refused.
fn by_server(status: StatusCode, cause: impl Into<String>) -> Refused {
    (status, Blame { status: Status::UpstreamError, cause: cause.into() })
}

fn by_proxy(status: StatusCode, cause: impl Into<String>) -> Refused {
    (status, Blame { status: Status::ProxyError, cause: cause.into() })
}

fn answer_of((status, blame): Refused) -> Response<Body> {
    let mut response = refusal(status, &blame.cause);
    response.extensions_mut().insert(blame);
    response
}

impl Processes {
    pub fn new(command: impl Fn() -> Command + Send + Sync + 'static, limits: Arc<Limits>) -> Arc<Self> {
        Arc::new(Self { command: Box::new(command), by_session: Mutex::default(), limits })
    }

    pub fn upstream(self: Arc<Self>) -> Upstream {
        Upstream::within(PATH, move |request| {
            self.clone().answer(request).map(|it| it.unwrap_or_else(answer_of)).boxed()
        })
    }

    pub async fn end_all(&self) {
        let all = std::mem::take(&mut *self.by_session.lock());
        join_all(all.into_values().map(Process::end)).await;
    }

    async fn answer(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, Refused> {
        let (head, body) = request.into_parts();
        if ![PATH, "/"].contains(&head.uri.path()) {
            return Err(by_server(StatusCode::NOT_FOUND, format!("a server command has only the path {PATH}")));
        }
        let session =
            head.headers.get(mcp::SESSION_HEADER).map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned());
        match head.method {
            Method::GET if session.is_some() => return Ok(self.find(&session)?.listen()),
            Method::DELETE if session.is_some() => {
                self.find(&session)?;
                self.by_session.lock().remove(&session).map(|process| tokio::spawn(process.end()));
                return Ok(json(StatusCode::OK, String::new()));
            }
            Method::POST => {}
            _ => {
                return Err(by_server(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "without a session, this server takes posts only",
                ));
            }
        }
        let doc = read_message(body, &self.limits).await.map_err(|cause| by_server(StatusCode::BAD_REQUEST, cause))?;
        match doc.root().str_at(&["method"]).as_deref() {
            Some("initialize") => {}
            // Without a session, a request is cancelled by closing its stream. Its id may be another client's too.
            Some(mcp::CANCELLED) if session.is_none() => return Ok(json(StatusCode::ACCEPTED, String::new())),
            _ if session.is_none() => return Ok(self.find_or_start(None)?.post(doc).await),
            _ => return Ok(self.find(&session)?.post(doc).await),
        }
        let session = random_hex(32);
        let mut response = self.find_or_start(Some(session.clone()))?.post(doc).await;
        response
            .headers_mut()
            .extend(session.parse().ok().map(|id| (http::HeaderName::from_static(mcp::SESSION_HEADER), id)));
        Ok(response)
    }

    fn find(&self, session: &Option<String>) -> Result<Arc<Front>, Refused> {
        let front = self.by_session.lock().get_mut(session).map(Process::take_turn);
        let front = front.ok_or_else(|| by_proxy(StatusCode::NOT_FOUND, "the session has ended"))?;
        front.ok_or_else(|| by_server(StatusCode::NOT_FOUND, "the session's server command has ended"))
    }

    fn find_or_start(&self, session: Option<String>) -> Result<Arc<Front>, Refused> {
        let mut all = self.by_session.lock();
        if let Some(front) = all.get_mut(&session).and_then(Process::take_turn) {
            return Ok(front);
        }
        let unused = all.values().filter(|process| !process.front.is_in_use()).map(|process| process.used);
        let oldest = unused.min().filter(|_| all.len() >= MOST_PROCESSES);
        let is_old =
            |it: &Process| !it.front.is_in_use() && (Some(it.used) == oldest || it.used.elapsed() > LONGEST_UNUSED);
        all.extract_if(|_, it| it.front.has_ended() || is_old(it)).for_each(|(_, it)| drop(tokio::spawn(it.end())));
        if all.len() >= MOST_PROCESSES {
            let cause = format!("this server command has its limit of {MOST_PROCESSES} sessions in use");
            return Err(by_proxy(StatusCode::SERVICE_UNAVAILABLE, cause));
        }
        let started = Server::start((self.command)().stdin(Stdio::piped()).stdout(Stdio::piped()));
        let failed = |error| by_server(StatusCode::BAD_GATEWAY, format!("cannot start the server command: {error}"));
        let mut server = started.map_err(failed)?;
        let front = Front::start(&mut server.child, session.is_none(), self.limits.clone()).map_err(failed)?;
        all.insert(session, Process { server, front: front.clone(), used: Instant::now() });
        Ok(front)
    }
}

impl Process {
    fn take_turn(&mut self) -> Option<Arc<Front>> {
        self.used = Instant::now();
        (!self.front.has_ended()).then(|| self.front.clone())
    }

    async fn end(mut self) {
        self.server.end(Duration::ZERO).await;
    }
}
