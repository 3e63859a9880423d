//! The client's side of the standard streams.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;
use tokio_util::task::TaskTracker;

use super::lines::{Line, Lines};
use super::streams::{self, Input, Output};
use crate::base::limits::{Limit, Limits};
use crate::record::Status;
use crate::runtime::{Relayed, Runtime, SendRequest};
use crate::session::{Caller, Event, Fate, Pending, Scope};
use crate::wire::json::splice_shared;
use crate::wire::origin::Origin;
use crate::wire::rpc;

/// How long the server has to finish once the client has closed its end.
pub const GRACE: Duration = Duration::from_secs(3);

pub struct Client {
    pub(super) runtime: Arc<Runtime>,
    pub(super) caller: Caller,
    output: Mutex<Output>,
    /// The calls of our own tools that are under way.
    answering: TaskTracker,
}

impl Client {
    /// `is_bridged` says that the server is at a URL.
    pub fn new(runtime: Arc<Runtime>, origin: Origin, is_bridged: bool) -> Arc<Self> {
        let caller = Caller { shared: true, lacks_mirrors: is_bridged, ..Caller::new(origin, Scope::Stdio) };
        Arc::new(Self { runtime, caller, output: Mutex::new(streams::output()), answering: TaskTracker::new() })
    }

    pub(super) fn limits(&self) -> &Arc<Limits> {
        &self.runtime.runs.limits
    }

    /// The next line, with its line end. One that is over the limit is refused on the way.
    pub(super) async fn next_line(&self, input: &mut Lines<Input>) -> Option<Vec<u8>> {
        loop {
            let ends = match input.next().await? {
                Line::Whole(line) => return Some(line),
                Line::Ends(ends) => ends,
            };
            let cause = self.limits().refuse(Limit::Message, "the request").cause;
            self.tell(Event::RefusedRequest(&self.caller, &ends, &cause)).await;
        }
    }

    /// What of a line is to go to the server, and the requests in that. The rest is answered here.
    pub(super) async fn admit(
        self: &Arc<Self>,
        line: Vec<u8>,
        send: &SendRequest<'_>,
    ) -> Option<(Vec<u8>, Vec<Arc<Pending>>)> {
        let Relayed { edits, withheld, mut replies, pending, read_backs, batch, .. } =
            self.runtime.request(&self.caller, &line, send).await;
        if read_backs.is_empty() {
            self.say(&replies, batch).await;
        } else {
            // A model may take minutes, and the client's next message does not wait for that.
            let client = self.clone();
            self.answering.spawn(async move {
                replies.extend(client.runtime.read_back_all(&read_backs).await);
                client.say(&replies, batch).await;
            });
        }
        let line = if edits.is_empty() { line } else { splice_shared(&line.into(), edits).concat() };
        (!withheld).then_some((line, pending))
    }

    /// Passes on a line from the server.
    pub(super) async fn pass(&self, line: Vec<u8>) {
        match self.runtime.answer(&self.caller, &line, false).await {
            Relayed { withheld: true, replies, .. } => self.say(&replies, false).await,
            Relayed { edits, .. } if edits.is_empty() => self.write(&[line]).await,
            Relayed { edits, .. } => self.write(&splice_shared(&line.into(), edits)).await,
        }
    }

    /// Tells the session of an event, and the client of the errors that follow from it.
    pub(super) async fn tell<'a>(&'a self, event: Event<'a>) {
        self.say(&self.runtime.tell(event).replies, false).await;
    }

    /// Answers every open request with an error.
    pub(super) async fn fail_all(&self, cause: &str) {
        self.tell(Event::Closed(&Scope::Stdio, (Status::UpstreamError, cause))).await;
    }

    /// Sends messages of our own.
    async fn say(&self, messages: &[String], batch: bool) {
        if !messages.is_empty() {
            let text = if batch { rpc::join(messages, true) } else { messages.join("\n") };
            self.write(&[text + "\n"]).await;
        }
    }

    /// A client that has gone also closes our input, which is where that is noticed.
    async fn write(&self, parts: &[impl AsRef<[u8]>]) {
        let mut output = self.output.lock().await;
        let written = async {
            for part in parts {
                output.write_all(part.as_ref()).await?;
            }
            output.flush().await
        };
        if written.await.is_err() {
            self.caller.gone.store(true, Relaxed);
        }
    }

    /// Records what the client left unanswered.
    pub(super) async fn finish(&self) {
        self.answering.close();
        let _ = tokio::time::timeout(GRACE, self.answering.wait()).await;
        self.runtime.tell(Event::Closed(&Scope::Stdio, Fate::Left.ending()));
        self.runtime.stop(true).await;
        streams::release();
    }
}
