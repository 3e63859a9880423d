//! `tooltap stdio`: a client on our standard streams, and a server that is a command or a URL.

pub mod bridge;
pub mod child;
pub mod front;
mod lines;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use lines::{Line, Lines};
use streams::{Input, Output};
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;

use super::limits::Limit;
use super::relay::{Forward, LEFT, Link, Outbound, Pending, Relay};
use crate::record::Status;
use crate::wire::json::splice_shared;
use crate::wire::origin::Origin;
use crate::wire::rpc;

/// How long the server has to finish once the client has closed its end.
const GRACE: Duration = Duration::from_secs(3);

/// The client's side of the proxy.
pub struct Client {
    relay: Arc<Relay>,
    link: Link,
    output: Mutex<Output>,
    /// The calls of our own tools that are under way.
    answering: Mutex<tokio::task::JoinSet<()>>,
}

impl Client {
    pub fn new(relay: Arc<Relay>, origin: Origin) -> Arc<Self> {
        let link = Link { shared: true, ..Link::new(origin, "stdio") };
        Arc::new(Self { relay, link, output: Mutex::new(streams::output()), answering: Mutex::default() })
    }

    /// The next line, with its line end. One that is over the limit is refused on the way.
    async fn next_line(&self, input: &mut Lines<Input>) -> Option<Vec<u8>> {
        loop {
            match input.next().await? {
                Line::Whole(line) => return Some(line),
                Line::Ends(ends) => {
                    self.say(
                        &self
                            .relay
                            .refuse(&self.link, &ends, &Limit::Message.refuses("the request").to_string())
                            .answers,
                        false,
                    )
                    .await
                }
            }
        }
    }

    /// What of a line is to go to the server, and the requests in that. The rest is answered here.
    async fn admit(self: &Arc<Self>, line: Vec<u8>) -> Option<(Vec<u8>, Vec<Arc<Pending>>)> {
        let inbound = self.relay.inbound(&self.link, &line).await;
        let (client, mut answers, recalls) = (self.clone(), inbound.answers, inbound.recalls);
        let slow = !recalls.is_empty();
        let answer = async move {
            for pending in recalls {
                answers.push(client.relay.recall_rpc(&pending).await);
            }
            client.say(&answers, inbound.batch).await;
        };
        // A model may take minutes, and the client's next message does not wait for that.
        if slow {
            let mut answering = self.answering.lock().await;
            while answering.try_join_next().is_some() {}
            answering.spawn(answer);
        } else {
            answer.await;
        }
        match inbound.forward {
            Forward::Same => Some((line, inbound.pending)),
            Forward::Changed(text) => Some((text.into_bytes(), inbound.pending)),
            Forward::Answered | Forward::Refused => None,
        }
    }

    /// Passes on a line from the server.
    async fn pass(&self, line: Vec<u8>) {
        match self.relay.outbound(&self.link, &line, false).await {
            Outbound::Same => self.write(&[line]).await,
            Outbound::Edited(edits) => self.write(&splice_shared(&line.into(), edits)).await,
            Outbound::Replaced(text) => self.say(&[text], false).await,
            Outbound::Dropped => {}
        }
    }

    /// Sends messages of our own.
    async fn say(&self, messages: &[String], batch: bool) {
        if !messages.is_empty() {
            let text = if batch { rpc::join(messages, true) } else { messages.join("\n") };
            self.write(&[text + "\n"]).await;
        }
    }

    /// Answers every open request with an error.
    async fn fail_all(&self, cause: &str) {
        self.say(&self.relay.close(&self.link.scope, Status::UpstreamError, cause), false).await;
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
            self.link.gone.store(true, std::sync::atomic::Ordering::Relaxed);
        }
    }

    /// Records what the client left unanswered.
    async fn finish(&self) {
        let answered = std::mem::take(&mut *self.answering.lock().await).join_all();
        let _ = tokio::time::timeout(GRACE, answered).await;
        self.relay.close(&self.link.scope, Status::Cancelled, LEFT);
        self.relay.stop(true).await;
        streams::release();
    }
}
