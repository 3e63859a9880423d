//! A stdio server behind a URL, so that a trial can give every agent the same kind of address.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::{Method, Request, Response, StatusCode};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;

use super::lines::{Line, Lines};
use crate::base::limits::Limits;
use crate::transport::http::body::{self, Body};
use crate::transport::http::{Connections, Respond, json, listen, response};
use crate::wire::json::Doc;
use crate::wire::rpc::{self, IdKey, Message};
use crate::wire::sse;

/// A message from the server, and whether it answers the post that it is sent to.
type Sender = mpsc::Sender<(String, bool)>;

struct Front {
    /// Only the proxy knows it, so nothing else can reach the server.
    path: String,
    to: tokio::sync::Mutex<ChildStdin>,
    /// `None` once the server has ended.
    waiting: Mutex<Option<HashMap<IdKey, Sender>>>,
    limits: Arc<Limits>,
}

/// Serves `path` until the future is dropped.
pub async fn serve(listener: TcpListener, path: String, to: ChildStdin, from: ChildStdout, limits: Arc<Limits>) {
    let connections = Connections::new(limits.clone(), limits.connections);
    let front = Arc::new(Front { path, to: to.into(), waiting: Mutex::new(Some(HashMap::new())), limits });
    tokio::join!(front.read(from), listen(listener, None, connections, front.clone()));
}

impl Respond for Front {
    fn respond(self: Arc<Self>, request: Request<Body>) -> BoxFuture<'static, Response<Body>> {
        Box::pin(self.post(request))
    }
}

impl Front {
    /// What is not an answer goes out on the stream of any open request. With none open there is no place for it.
    async fn read(&self, from: ChildStdout) {
        let mut lines = Lines::new(from, &self.limits);
        while let Some(Line::Whole(line)) = lines.next().await {
            let Ok(doc) = Doc::from_bytes(&line) else { continue };
            for message in rpc::messages(doc.root()) {
                let answers = if let Message::Response { id, .. } = Message::read(message) { id } else { None };
                let sender = self.waiting.lock().as_mut().and_then(|waiting| match &answers {
                    Some(id) => waiting.remove(&id.key),
                    None => waiting.values().find(|sender| !sender.is_closed()).cloned(),
                });
                if let Some(sender) = sender {
                    let _ = sender.send((message.raw().into(), answers.is_some())).await;
                }
            }
        }
        self.waiting.lock().take();
    }

    async fn post(self: Arc<Self>, request: Request<Body>) -> Response<Body> {
        let failed =
            |status, cause: &str| json(status, rpc::error(None, rpc::INTERNAL_ERROR, &format!("tooltap: {cause}")));
        if request.uri().path() != self.path {
            return failed(StatusCode::NOT_FOUND, "there is nothing at this path");
        } else if request.method() != Method::POST {
            return failed(StatusCode::METHOD_NOT_ALLOWED, "this server takes posts only");
        }
        let bytes = body::read(request.into_body(), "the request", &self.limits).await.unwrap_or_default();
        let Ok(doc) = Doc::from_bytes(&bytes) else {
            return failed(StatusCode::BAD_REQUEST, "the request is not valid JSON");
        };
        let (sender, mut receiver) = mpsc::channel(16);
        let requests = rpc::messages(doc.root())
            .filter_map(|it| if let Message::Request { id, .. } = Message::read(it) { id } else { None });
        let requests: Vec<_> = requests.map(|id| (id.key, sender.clone())).collect();
        let count = requests.len();
        drop(sender);
        self.waiting.lock().iter_mut().for_each(|waiting| waiting.extend(requests.iter().cloned()));
        drop(requests);
        let _ = self.to.lock().await.write_all(format!("{}\n", doc.root().compact()).as_bytes()).await;
        match receiver.recv().await {
            None if count == 0 => json(StatusCode::ACCEPTED, String::new()),
            None => failed(StatusCode::BAD_GATEWAY, "the server command ended"),
            Some((answer, true)) if doc.root().is_object() => json(StatusCode::OK, answer),
            Some(first) => {
                let messages = stream::iter([first]).chain(stream::poll_fn(move |context| receiver.poll_recv(context)));
                let events = body::streamed(messages.map(|(message, _)| Ok(sse::event(&message))));
                response(StatusCode::OK, "text/event-stream", events)
            }
        }
    }
}
