//! One process of a stdio server, as HTTP requests reach it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{FutureExt, StreamExt, stream};
use http::{Method, Response, StatusCode};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::mpsc;

use super::lines::{Line, Lines};
use crate::base::large::{movable, step_aside};
use crate::base::limits::{Limit, Limits};
use crate::transport::http::body::{self, Body};
use crate::transport::http::{Upstream, json, refusal, response};
use crate::wire::json::{Doc, Edit, Json, quote};
use crate::wire::rpc::{self, Id, IdKey, Message};
use crate::wire::{mcp, sse};

const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

/// A message from the server, and whether it answers the post that it is sent to.
type Sender = mpsc::Sender<(String, bool)>;

pub struct Front {
    to: tokio::sync::Mutex<ChildStdin>,
    /// By the id that the server got; `None` once the server has ended.
    waiting: Mutex<Option<HashMap<IdKey, Waiter>>>,
    /// The stream of a GET, for what the server says by itself.
    listener: Mutex<Option<Sender>>,
    /// Where clients share the process, a count. Each request then gets an id of ours, which is its progress token too.
    shared_ids: Option<AtomicU64>,
    limits: Arc<Limits>,
}

#[derive(Clone)]
struct Waiter {
    sender: Sender,
    /// As the client spelled them.
    id: String,
    token: Option<String>,
}

/// The requests of one post. When their client leaves, they are forgotten, and modern ones are cancelled.
struct Posted(Arc<Front>, Vec<(Id, bool)>);

impl Drop for Posted {
    fn drop(&mut self) {
        for (id, is_modern) in self.1.drain(..) {
            let was_open = self.0.waiting.lock().as_mut().and_then(|waiting| waiting.remove(&id.key)).is_some();
            if let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| was_open && is_modern) {
                let front = self.0.clone();
                runtime.spawn(async move { front.write(as_line(&mcp::cancelled(&id))).await });
            }
        }
    }
}

impl Front {
    /// It reads the server's output until that ends.
    pub fn start(server: &mut Child, is_shared: bool, limits: Arc<Limits>) -> std::io::Result<Arc<Self>> {
        let (to, from) = server.stdin.take().zip(server.stdout.take()).ok_or(std::io::ErrorKind::BrokenPipe)?;
        let (waiting, shared_ids) = (Mutex::new(Some(HashMap::new())), is_shared.then(AtomicU64::default));
        let front = Arc::new(Self { to: to.into(), waiting, listener: Mutex::default(), shared_ids, limits });
        tokio::spawn(movable(front.clone().read(from)));
        Ok(front)
    }

    /// For one client, which needs no session.
    pub fn upstream(self: Arc<Self>, path: &str) -> Upstream {
        let (endpoint, front) = (path.to_owned(), self);
        Upstream::within(path, move |request| {
            let (front, is_endpoint) = (front.clone(), request.uri().path() == endpoint);
            async move {
                match *request.method() {
                    _ if !is_endpoint => refusal(StatusCode::NOT_FOUND, "there is nothing at this path"),
                    Method::POST => match read_message(request.into_body(), &front.limits).await {
                        Ok(doc) => front.post(doc).await,
                        Err(cause) => refusal(StatusCode::BAD_REQUEST, &cause),
                    },
                    _ => refusal(StatusCode::METHOD_NOT_ALLOWED, "this server takes posts only"),
                }
            }
            .boxed()
        })
    }

    pub fn has_ended(&self) -> bool {
        self.waiting.lock().is_none()
    }

    /// Whether some client waits for something from it.
    pub fn is_in_use(&self) -> bool {
        self.waiting.lock().as_ref().is_some_and(|waiting| !waiting.is_empty())
            || self.listener.lock().as_ref().is_some_and(|sender| !sender.is_closed())
    }

    async fn read(self: Arc<Self>, from: ChildStdout) {
        let mut lines = Lines::new(from, &self.limits);
        while let Some(line) = lines.next().await {
            let line = match line {
                Line::Whole(line) => line,
                Line::Ends(ends) => {
                    let cause = format!("tooltap: {}", self.limits.refuse(Limit::Message, "the answer").cause);
                    rpc::error(rpc::salvage_id(&ends).as_ref(), rpc::INTERNAL_ERROR, &cause).into()
                }
            };
            let _aside = step_aside(line.len()).await;
            let routed: Vec<_> = match Doc::from_bytes(&line) {
                Ok(doc) => rpc::messages(doc.root()).filter_map(|message| self.route(message)).collect(),
                Err(_) => self.route_unread(&line).into_iter().collect(),
            };
            for (sender, message) in routed {
                let _ = sender.send(message).await;
            }
        }
        self.waiting.lock().take();
        self.listener.lock().take();
    }

    /// The stream that a message of the server's is for, and the message as that is to get it.
    fn route(&self, message: Json) -> Option<(Sender, (String, bool))> {
        let as_spelled = |json: Json, theirs: &str| message.edited(vec![json.replace(theirs)]);
        if let Message::Response { id, .. } = Message::read(message) {
            let waiter = self.waiting.lock().as_mut()?.remove(&id?.key)?;
            return Some((waiter.sender, (as_spelled(message.get("id")?, &waiter.id), true)));
        }
        let waiting = self.waiting.lock();
        let waiting = waiting.as_ref()?;
        if self.shared_ids.is_none() {
            let senders = waiting.values().map(|waiter| waiter.sender.clone()).chain(self.listener.lock().clone());
            return senders
                .into_iter()
                .find(|it| !it.is_closed())
                .map(|sender| (sender, (message.raw().into(), false)));
        }
        // What names no request could be about any client's, and so goes to none.
        let token = message.at(&["params", "progressToken"]);
        let named = token.or_else(|| message.at(&["params", "_meta", SUBSCRIPTION]))?;
        let waiter = waiting.get(&Id::read(named)?.key)?;
        let theirs = if token.is_some() { waiter.token.as_ref()? } else { &waiter.id };
        Some((waiter.sender.clone(), (as_spelled(named, theirs), false)))
    }

    /// It is for the proxy to decide what becomes of an answer that is not JSON, such as one with Python's `NaN`.
    fn route_unread(&self, line: &[u8]) -> Option<(Sender, (String, bool))> {
        let id = rpc::salvage_id(line)?;
        let (waiter, line) =
            (self.waiting.lock().as_mut()?.remove(&id.key)?, String::from_utf8_lossy(line.trim_ascii()));
        let line = if self.shared_ids.is_some() { line.replace(&id.raw, &waiter.id) } else { line.into() };
        Some((waiter.sender, (line, true)))
    }

    /// Notes a request, and returns the id that the server is to get.
    fn expect(&self, request: Json, sender: &Sender, edits: &mut Vec<Edit>) -> Option<(Id, bool)> {
        let Message::Request { id: Some(theirs), params, .. } = Message::read(request) else { return None };
        let token = params.and_then(|params| params.at(&["_meta", "progressToken"]));
        let waiter = Waiter { sender: sender.clone(), id: theirs.raw.clone(), token: token.map(|it| it.raw().into()) };
        let id = self.shared_ids.as_ref().map_or(theirs, |count| {
            let name = format!("tooltap-{}", count.fetch_add(1, Relaxed));
            edits.extend(request.get("id").into_iter().chain(token).map(|json| json.replace(quote(&name))));
            Id { raw: quote(&name), key: IdKey::Text(name) }
        });
        self.waiting.lock().as_mut().map(|waiting| waiting.insert(id.key.clone(), waiter));
        Some((id, mcp::is_modern(params)))
    }

    /// A server that no longer reads is about to end, which answers the request.
    async fn write(&self, line: String) {
        let _ = self.to.lock().await.write_all(line.as_bytes()).await;
    }

    pub async fn post(self: Arc<Self>, doc: Doc<'static>) -> Response<Body> {
        let aside = step_aside(doc.text().len()).await;
        let ((sender, mut receiver), mut edits) = (mpsc::channel(16), Vec::new());
        let requests = rpc::messages(doc.root()).filter_map(|it| self.expect(it, &sender, &mut edits)).collect();
        let (posted, line) = (Posted(self.clone(), requests), as_line(&doc.edited(edits)));
        drop((sender, aside));
        // A client that left in the middle of the line would spoil the next one.
        let _ = tokio::spawn(async move { self.write(line).await }).await;
        match receiver.recv().await {
            None if posted.1.is_empty() => json(StatusCode::ACCEPTED, String::new()),
            None => refusal(StatusCode::BAD_GATEWAY, "the server command ended"),
            Some((answer, true)) if doc.root().is_object() => json(StatusCode::OK, answer),
            first => events(first, receiver, posted),
        }
    }

    /// The answer to a GET.
    pub fn listen(&self) -> Response<Body> {
        let (sender, receiver) = mpsc::channel(16);
        *self.listener.lock() = Some(sender);
        events(None, receiver, ())
    }
}

fn as_line(message: &str) -> String {
    message.replace(['\r', '\n'], "") + "\n"
}

/// An error is the cause.
pub async fn read_message(body: Body, limits: &Arc<Limits>) -> Result<Doc<'static>, String> {
    let bytes = body::read(body, "the request", limits).await.map_err(|error| error.to_string())?;
    let _aside = step_aside(bytes.len()).await;
    let doc = String::from_utf8(bytes.into()).ok().and_then(|text| Doc::parse(text).ok());
    doc.ok_or_else(|| "the request is not valid JSON".into())
}

/// The stream keeps what is `held`.
fn events(
    first: Option<(String, bool)>,
    mut rest: mpsc::Receiver<(String, bool)>,
    held: impl Send + 'static,
) -> Response<Body> {
    let rest = stream::poll_fn(move |context| {
        let _held = &held;
        rest.poll_recv(context)
    });
    let events = stream::iter(first).chain(rest).map(|(message, _)| Ok(sse::event(&message)));
    response(StatusCode::OK, "text/event-stream", body::streamed(events))
}
