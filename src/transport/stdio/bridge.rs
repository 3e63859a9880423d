//! A server at a URL, for a client that speaks only stdio: here we are the HTTP client that the protocol describes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use http::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use url::Url;

use super::client::{Admitted, Client, Forward, GRACE};
use super::incoming::Incoming;
use super::resumption::Resumption;
use crate::base::large::movable;
use crate::record::Status;
use crate::session::{Event, Pending};
use crate::transport::http::body::{self, Body};
use crate::transport::http::{Upstream, is_failure, name_run};
use crate::transport::signals::stop_signal;
use crate::wire::chain::Inner;
use crate::wire::json::{Doc, ParseError};
use crate::wire::mcp;
use crate::wire::rpc::{self, Id, IdKey, Message};

const MOST_REDIRECTS: usize = 5;
/// How often a resumed stream is checked for whether it is still wanted.
const LOOK_EVERY: Duration = Duration::from_secs(1);

struct Bridge {
    client: Arc<Client>,
    upstream: Upstream,
    /// The user's, and those that the session adds.
    headers: Mutex<HeaderMap>,
    /// Where messages go if the server speaks the older HTTP+SSE.
    endpoint: watch::Sender<Option<Url>>,
}

/// The exchanges under way. Each says at its end whether the session is over.
struct Exchanges {
    bridge: Arc<Bridge>,
    posts: JoinSet<bool>,
    listeners: JoinSet<bool>,
    cancellable: HashMap<IdKey, AbortHandle>,
    has_begun: bool,
}

impl Forward for Exchanges {
    async fn forward(&mut self, admitted: Admitted) {
        self.bridge.clone().forward(admitted, self).await;
    }
}

pub async fn run(client: Arc<Client>, upstream: Upstream, headers: HeaderMap) -> std::io::Result<u8> {
    let bridge =
        Arc::new(Bridge { client, upstream, headers: Mutex::new(headers), endpoint: watch::Sender::new(None) });
    let stop = stop_signal()?;
    let ended = tokio::select! {
        () = stop => false,
        ended = movable(bridge.clone().relay()) => ended,
    };
    if bridge.headers.lock().contains_key(mcp::SESSION_HEADER) && !ended {
        let _ = tokio::time::timeout(GRACE, bridge.send(Method::DELETE, HeaderMap::new(), Bytes::new())).await;
    }
    bridge.client.finish().await;
    Ok(ended.into())
}

impl Bridge {
    /// Says whether it was the server that ended the session. We then end too, which makes the client start a new one.
    async fn relay(self: Arc<Self>) -> bool {
        let (posts, listeners, cancellable, has_begun) = Default::default();
        let mut open = Exchanges { bridge: self.clone(), posts, listeners, cancellable, has_begun };
        let mut input = Incoming::new(self.client.limits());
        loop {
            let received = tokio::select! {
                received = self.client.next_line(&mut input) => received,
                Some(done) = open.posts.join_next() => if matches!(done, Ok(true)) { break } else { continue },
                Some(done) = open.listeners.join_next() => if matches!(done, Ok(true)) { break } else { continue },
            };
            let Some(line) = received else {
                self.client.within(GRACE, async { while open.posts.join_next().await.is_some() {} }).await;
                return false;
            };
            let bridge = &self;
            let ask =
                |pending, request: String| async move { _ = bridge.post(request.into(), &[pending]).await }.boxed();
            self.client.admit_in_turn(line, &mut input, &ask, &mut open).await;
        }
        self.client.fail_all(&format!("the upstream {} ended the session", self.upstream)).await;
        true
    }

    async fn forward(self: &Arc<Self>, (line, pending): Admitted, open: &mut Exchanges) {
        let line = Bytes::from(line);
        let doc = Doc::from_bytes(&line).ok();
        let (method, params) = match doc.as_ref().map(|doc| Message::read(doc.root())) {
            _ if line.trim_ascii().is_empty() => return,
            Some(Message::Request { method, params, .. }) => (method, params),
            _ => Default::default(),
        };
        // A modern request is cancelled by closing its stream.
        let cancelled = params.filter(|_| method == mcp::CANCELLED).and_then(|it| Id::read(it.get("requestId")?));
        if let Some(post) = cancelled.and_then(|id| open.cancellable.remove(&id.key)) {
            return post.abort();
        }
        let post = {
            let (bridge, line, pending) = (self.clone(), line.clone(), pending.clone());
            async move { bridge.post(line, &pending).await }
        };
        let is_streamable = || self.endpoint.borrow().is_none();
        // Nothing may overtake the handshake. A modern client may open with a list.
        let opens_with_list = !std::mem::replace(&mut open.has_begun, true) && method.ends_with("/list");
        if method == "initialize" || method == "server/discover" || opens_with_list {
            match is_streamable() {
                true => self.greet(line.clone(), &pending, method == "initialize", &mut open.listeners).await,
                false => _ = post.await,
            }
        } else if method == "notifications/initialized" {
            if !post.await && is_streamable() {
                let bridge = self.clone();
                open.listeners
                    .spawn(movable(async move { bridge.follow(Resumption::default(), None).map(|_| false).await }));
            }
        } else {
            let post = open.posts.spawn(movable(post));
            open.cancellable.retain(|_, post| !post.is_finished());
            let cancellable = pending.iter().filter(|it| it.modern && is_streamable());
            open.cancellable.extend(cancellable.map(|it| (it.id.key.clone(), post.clone())));
        }
    }

    /// A server that turns the first request away may speak HTTP+SSE, whose stream names the URL to post to. Any legacy
    /// server answers 400 to a modern greeting, so that says nothing.
    async fn greet(
        self: &Arc<Self>,
        line: Bytes,
        pending: &[Arc<Pending>],
        legacy: bool,
        listeners: &mut JoinSet<bool>,
    ) {
        if legacy {
            listeners.abort_all();
            self.headers.lock().remove(mcp::SESSION_HEADER);
        }
        let response = self.send_message(line.clone()).await;
        let status = response.as_ref().map_or(0, |response| response.status().as_u16());
        if (status == 404 || status == 405 || (status == 400 && legacy))
            && let Ok(stream) = self.send(Method::GET, HeaderMap::new(), Bytes::new()).await
            && body::is_event_stream(stream.headers())
        {
            let (bridge, mut endpoint) = (self.clone(), self.endpoint.subscribe());
            listeners.spawn(movable(async move {
                let _ = bridge.read(stream, &mut Resumption::default(), None).await;
                true
            }));
            if tokio::time::timeout(GRACE, endpoint.changed()).await.is_ok() {
                self.post(line, pending).await;
                return;
            }
        }
        let session = response.as_ref().ok().and_then(|response| response.headers().get(mcp::SESSION_HEADER).cloned());
        session.into_iter().for_each(|session| drop(self.headers.lock().insert(mcp::SESSION_HEADER, session)));
        self.settle(response, pending).await;
    }

    async fn send_message(&self, line: Bytes) -> Result<Response<Body>> {
        let aside = self.client.runtime.step_aside(line.len()).await;
        let headers = self.client.runtime.session.catalog.headers(&line);
        drop(aside);
        self.send(Method::POST, headers, line).await
    }

    /// Says whether the session is over.
    async fn post(&self, line: Bytes, pending: &[Arc<Pending>]) -> bool {
        let response = self.send_message(line.clone()).await;
        let over = response.as_ref().is_ok_and(|it| it.status() == StatusCode::NOT_FOUND)
            && self.headers.lock().contains_key(mcp::SESSION_HEADER);
        self.settle(response, pending).await;
        over
    }

    /// Passes a response on, and sees to it that each request gets an answer.
    async fn settle(&self, response: Result<Response<Body>>, pending: &[Arc<Pending>]) {
        let Client { runtime, .. } = &*self.client;
        let (mut resumption, mut status) = (Resumption::default(), Status::UpstreamError);
        let mut cause = match response {
            // The answer is to come on a stream.
            Ok(it)
                if it.status() == StatusCode::ACCEPTED
                    || (it.status().is_success() && self.endpoint.borrow().is_some()) =>
            {
                return;
            }
            Ok(it) if it.status() == StatusCode::UNAUTHORIZED => format!(
                "the upstream {} answered HTTP 401. Give its token with --header-env or, if it signs in with OAuth, put \
                 `-- npx -y mcp-remote URL` in place of `--upstream URL`",
                self.upstream
            ),
            Ok(response) => {
                let silent = format!("the upstream {} gave no answer (HTTP {})", self.upstream, response.status());
                let failed = format!("the upstream answered HTTP {}", response.status());
                let calls =
                    pending.iter().filter_map(|pending| pending.call()).filter(|_| is_failure(response.status()));
                calls.for_each(|open| drop(runtime.tell(Event::Ended(open, (status, &failed)))));
                self.read(response, &mut resumption, None).await.err().map_or(silent, |error| {
                    status = blame(&error);
                    format!("{error:#}")
                })
            }
            Err(error) => format!("{error:#}"),
        };
        if resumption.last_event.is_some()
            && status == Status::UpstreamError
            && pending.iter().any(|pending| pending.is_awaited())
            && let Err(error) = self.follow(resumption, Some(pending)).await
        {
            (status, cause) =
                (blame(&error), format!("the stream from {} could not be resumed: {error:#}", self.upstream));
        }
        for pending in pending.iter().filter(|pending| !pending.is_answered()) {
            let (is_awaited, failed) = (pending.is_awaited(), Event::Failed(pending, (status, &cause)));
            if is_awaited { self.client.tell(failed).await } else { drop(runtime.tell(failed)) }
        }
    }

    /// Holds a GET stream open, and takes it up again where it broke. That of some `requests` lasts while one is awaited. The
    /// session's own has none, and lasts until the server says that it has no such stream.
    async fn follow(&self, mut resumption: Resumption, requests: Option<&[Arc<Pending>]>) -> Result<()> {
        let mut wait = if requests.is_some() { resumption.attempt() } else { Duration::ZERO };
        loop {
            let headers = resumption.last_event.iter().map(|id| (body::LAST_EVENT_ID, id.clone())).collect();
            let opening = tokio::time::sleep(wait).then(|()| self.send(Method::GET, headers, Bytes::new()));
            let Some(opened) = while_awaited(requests, opening).await else { return Ok(()) };
            let (failure, is_final) = match opened {
                Ok(stream) if stream.status().is_success() && body::is_event_stream(stream.headers()) => {
                    let (began, read) = (Instant::now(), self.read(stream, &mut resumption, requests).await);
                    resumption.ended(began.elapsed(), matches!(read, Ok(1..)));
                    let failure = read.err().unwrap_or_else(|| anyhow!("it ended with no event"));
                    // An event that is past a limit would come again each time.
                    let is_final = blame(&failure) != Status::UpstreamError && resumption.last_event.is_some();
                    (failure, is_final)
                }
                Ok(refusal) => {
                    let may_pass = resumption.refused(refusal.status(), refusal.headers());
                    (anyhow!("the upstream answered HTTP {} with no stream", refusal.status()), !may_pass)
                }
                Err(error) => (error, false),
            };
            let gives_up = match requests {
                Some(_) => is_final || resumption.is_hopeless(),
                // What cannot be resumed may still be begun afresh.
                None => is_final && resumption.last_event.take().is_none(),
            };
            if gives_up {
                return Err(failure);
            }
            wait = resumption.attempt();
        }
    }

    /// Passes on the messages of a response, and says how many events it had. A server may hold a resumed stream open after its
    /// answers to the `requests`.
    async fn read(
        &self,
        response: Response<Body>,
        resumption: &mut Resumption,
        requests: Option<&[Arc<Pending>]>,
    ) -> Result<usize> {
        let (mut head, body) = response.into_parts();
        let (body, inner) = (body::decoded(&mut head.headers, body)?, Inner::of_response(&head.headers));
        if !body::is_event_stream(&head.headers) {
            self.deliver(&body::read(body, "the answer", self.client.limits()).await?, inner).await;
            return Ok(0);
        }
        let (mut events, mut count) = (std::pin::pin!(body::events(body, self.client.limits().clone())), 0);
        while let Some(event) = while_awaited(requests, events.next()).await.flatten() {
            let event = event?;
            // What the end of the connection cut short comes again, whole, after the event before it.
            if event.is_unfinished && resumption.last_event.is_some() && Doc::from_bytes(&event.data()).is_err() {
                break;
            }
            count += 1;
            match event.field("event") {
                Some("endpoint") => {
                    let endpoint = self.upstream.url.join(&String::from_utf8_lossy(&event.data()))?;
                    self.endpoint.send_replace(Some(endpoint).filter(|endpoint| self.upstream.owns(endpoint)));
                }
                None | Some("message" | "") => self.deliver(&event.data(), inner).await,
                Some(_) => {}
            }
            resumption.note(&event);
        }
        Ok(count)
    }

    /// A stdio client takes JSON-RPC only, on one line, and cannot place an error that has no id.
    async fn deliver(&self, bytes: &[u8], inner: Inner) {
        let aside = self.client.runtime.step_aside(bytes.len()).await;
        let doc = match self.client.runtime.parse(bytes) {
            Ok(doc) => doc,
            Err(ParseError::Syntax(_)) if !bytes.trim_ascii_start().starts_with(b"{") => return,
            Err(error) => {
                let (status, cause) =
                    (Status::of_unread(error.is_limit()), format!("the upstream's answer was held back: {error}"));
                return self.client.tell(Event::HeldBack(&self.client.caller, bytes, (status, &cause))).await;
            }
        };
        let placed =
            |message| matches!(Message::read(message), Message::Request { .. } | Message::Response { id: Some(_), .. });
        if !rpc::messages(doc.root()).any(placed) {
            return;
        }
        if let Some(version) =
            doc.root().str_at(&["result", "protocolVersion"]).and_then(|it| HeaderValue::try_from(&*it).ok())
        {
            self.headers.lock().insert(mcp::VERSION_HEADER, version);
        }
        let mut line = doc.root().raw().as_bytes().to_vec();
        line.retain(|byte| !matches!(byte, b'\r' | b'\n'));
        line.push(b'\n');
        drop(aside);
        self.client.runtime.session.note_inner(&self.client.caller, inner);
        self.client.pass(line).await;
    }

    /// Follows redirects within the upstream's origin only, since the headers may hold credentials.
    async fn send(&self, method: Method, mut headers: HeaderMap, message: Bytes) -> Result<Response<Body>> {
        let mut all = self.headers.lock().clone();
        all.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        if method == Method::POST {
            all.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        all.extend(headers.drain());
        if self.client.runtime.session.is_chained.load(Relaxed) && !self.upstream.url.path().starts_with("/_tooltap/") {
            name_run(&self.client.caller.origin, &mut all);
        }
        let mut url = self.endpoint.borrow().clone().unwrap_or_else(|| self.upstream.url.clone());
        for _ in 0..MOST_REDIRECTS {
            let asked = url[url::Position::BeforePath..url::Position::AfterQuery].to_owned();
            let response = self.upstream.send(method.clone(), &asked, all.clone(), body::full(message.clone())).await?;
            if !matches!(response.status().as_u16(), 307 | 308) {
                return Ok(response);
            }
            let location = response.headers().get(LOCATION).and_then(|location| url.join(location.to_str().ok()?).ok());
            url = location
                .filter(|it| self.upstream.owns(it))
                .with_context(|| format!("the upstream {} redirects to another origin", self.upstream))?;
            // We would only ask by the old scheme again.
            if url.scheme() != self.upstream.url.scheme()
                && url[url::Position::BeforePath..url::Position::AfterQuery] == asked
            {
                bail!(
                    "the upstream {} redirects to {scheme}; give --upstream its {scheme} URL",
                    self.upstream,
                    scheme = url.scheme()
                );
            }
        }
        bail!("the upstream {} redirects more than {MOST_REDIRECTS} times", self.upstream)
    }
}

/// Whose fault it is that an answer could not be read.
fn blame(error: &anyhow::Error) -> Status {
    error.downcast_ref().map_or(Status::UpstreamError, body::BodyError::status)
}

/// `None` if there are `requests`, and none of them is awaited any longer.
async fn while_awaited<T>(requests: Option<&[Arc<Pending>]>, work: impl Future<Output = T>) -> Option<T> {
    let Some(requests) = requests else { return Some(work.await) };
    let unwanted = async {
        while requests.iter().any(|request| request.is_awaited()) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    };
    tokio::select! {
        biased;
        () = unwanted => None,
        done = work => Some(done),
    }
}
